//! A webhook receiver that remembers what it took.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;

use crate::{locked, wait_until};

#[derive(Clone, Debug)]
pub enum Answer {
    Status(u16),
    /// To another path of the same sink.
    Redirect(&'static str),
    /// It holds the connection open.
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

pub struct Sink {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answers: BTreeMap<String, Answer>,
    taken: Vec<Received>,
    closed: bool,
}

impl Sink {
    pub fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port for the sink");
        let address = listener.local_addr().expect("the sink's address");
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !locked(&shared).closed) {
                let state = shared.clone();
                thread::spawn(move || attend(&stream, &state));
            }
        });
        Self { address, state }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// From now on. At first, every path answers 200.
    pub fn answer(&self, path: &str, answer: Answer) {
        locked(&self.state).answers.insert(path.into(), answer);
    }

    /// The requests that were answered 200, oldest first.
    pub fn taken(&self, path: &str) -> Vec<Received> {
        locked(&self.state).taken.iter().filter(|each| each.path == path).cloned().collect()
    }

    /// All of [`Self::taken`], once there are at least `count`.
    #[track_caller]
    pub fn wait_for(&self, path: &str, count: usize) -> Vec<Received> {
        wait_until(
            &format!("{count} messages at {path}"),
            || self.taken(path),
            |all| all.len() >= count,
        )
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        locked(&self.state).closed = true;
        let _ = TcpStream::connect(self.address);
    }
}

fn attend(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned();
    let headers = head.iter().skip(1).filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body =
        vec![0; headers.get("content-length").and_then(|it| it.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let answer = locked(state).answers.get(&path).cloned().unwrap_or(Answer::Status(200));
    let (status, location) = match answer {
        Answer::Status(status) => (status, ""),
        Answer::Redirect(to) => (307, to),
        Answer::Nothing => return io::copy(&mut reader, &mut io::sink()).map(drop),
    };
    if status == 200 {
        let body = serde_json::from_slice(&body)?;
        locked(state).taken.push(Received { path: path.clone(), headers, body });
    }
    // Like many servers, it echoes the path, which may be a secret.
    write!(stream, "HTTP/1.1 {status} \r\nLocation: {location}\r\nConnection: close\r\n\r\n{path}")
}
