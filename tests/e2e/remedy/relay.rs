//! Stands between an agent and its broker, and strikes at one chosen write.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// Produce, ElectLeaders, IncrementalAlterConfigs, AlterPartitionReassignments, AlterClientQuotas.
pub(super) const WRITES: [i16; 5] = [0, 43, 44, 45, 49];

type Blow = Box<dyn FnOnce() + Send>;

pub(super) struct Relay {
    pub address: SocketAddr,
    armed: Arc<Mutex<Option<Armed>>>,
}

struct Armed {
    keys: &'static [i16],
    spared: usize,
    blow: Blow,
}

impl Relay {
    pub(super) fn to(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), armed: Arc::default() };
        let armed = relay.armed.clone();
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let armed = armed.clone();
                thread::spawn(move || pass_on(agent, broker, &armed));
            }
        });
        relay
    }

    /// Each request with one of `keys` has two moments: before the broker gets it, and before the
    /// agent gets its reply. The blow falls once `spared` of them have passed.
    pub(super) fn strike(
        &self,
        keys: &'static [i16],
        spared: usize,
        blow: impl FnOnce() + Send + 'static,
    ) {
        *self.armed.lock().unwrap() = Some(Armed { keys, spared, blow: Box::new(blow) });
    }

    /// Returns whether the blow has fallen.
    pub(super) fn disarm(&self) -> bool {
        self.armed.lock().unwrap().take().is_none()
    }

    pub(super) fn has_struck(&self) -> bool {
        self.armed.lock().unwrap().is_none()
    }
}

/// The agent has one request at a time on a connection. One whose sender has died goes no further.
fn pass_on(
    mut agent: TcpStream,
    broker: SocketAddr,
    armed: &Mutex<Option<Armed>>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    loop {
        let request = frame(&mut agent)?;
        let moment = || {
            let mut armed = armed.lock().unwrap();
            let key = i16::from_be_bytes([request[4], request[5]]);
            let is_due = |it: &mut Armed| {
                it.keys.contains(&key)
                    && it.spared.checked_sub(1).map(|left| it.spared = left).is_none()
            };
            armed.take_if(is_due).map(|it| (it.blow)()).is_some()
        };
        if moment() {
            return Ok(());
        }
        broker.write_all(&request)?;
        let reply = frame(&mut broker)?;
        if moment() {
            return Ok(());
        }
        agent.write_all(&reply)?;
    }
}

fn frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}
