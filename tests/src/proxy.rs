//! A TCP proxy, such as a load balancer in front of a listener, that can fail.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use crate::locked;

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    is_holding: bool,
    is_closed: bool,
    clients: Vec<TcpStream>,
}

impl Proxy {
    /// It closes each connection until it is given a target.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let proxy =
            Self { address: listener.local_addr().expect("its port"), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let _ = shared.clone().serve(client);
            }
        });
        proxy
    }

    pub fn lead_to(&self, target: SocketAddr) {
        locked(&self.shared.state).target = Some(target);
    }

    /// As when packets are dropped: nothing arrives, until TCP sends it again after the repair.
    pub fn hold_bytes(&self) {
        locked(&self.shared.state).is_holding = true;
    }

    /// Ends every connection, and each new one at once.
    pub fn close(&self) {
        let mut state = locked(&self.shared.state);
        state.is_closed = true;
        for client in state.clients.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn heal(&self) {
        let mut state = locked(&self.shared.state);
        (state.is_holding, state.is_closed) = (false, false);
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.heal();
        self.close();
    }
}

impl Shared {
    fn serve(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut state = locked(&self.state);
        let Some(target) = state.target.filter(|_| !state.is_closed) else { return Ok(()) };
        let server = TcpStream::connect(target)?;
        state.clients.push(client.try_clone()?);
        for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            let shared = self.clone();
            thread::spawn(move || {
                let _ = shared.copy(&from, &to);
                to.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer)?;
            drop(self.changed.wait_while(locked(&self.state), |state| state.is_holding));
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..length])?;
        }
    }
}
