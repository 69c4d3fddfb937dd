//! The names, sizes and times of the files in the broker's log dirs.
//!
//! No mode, group or ACL lets a user list the folders that Kafka will make and keeps it from
//! reading the segments in them. So where the log dirs are closed to the agent, a [`Server`] runs as
//! the broker's user and answers these two questions alone. It never opens a file.

mod server;

use std::{
    fs,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use server::Server;

type Stream = BufReader<UnixStream>;

/// Room for the names of a partition with 100,000 segments.
const MAX_REPLY: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub bytes: u64,
    pub modified: SystemTime,
}

pub enum Reader {
    Direct,
    Served(Stream),
}

/// One line of JSON. The reply is a line too, with a `Result<_, ListingError>`.
#[derive(Serialize, Deserialize)]
enum Request {
    Stat(PathBuf),
    Names(PathBuf),
}

#[derive(Serialize, Deserialize)]
enum ListingError {
    NotFound,
    Denied(String),
    Failed(String),
}

impl Reader {
    /// Connects to the server at `socket`. Without one, it reads the file system directly.
    pub fn open(socket: Option<&Path>) -> io::Result<Self> {
        let Some(socket) = socket else { return Ok(Self::Direct) };
        let stream = UnixStream::connect(socket).map_err(|error| {
            let socket = socket.display();
            let why = format!("`brokerguard serve-log-dirs` does not answer at {socket}: {error}");
            io::Error::new(ErrorKind::PermissionDenied, why)
        })?;
        Ok(Self::Served(BufReader::new(stream)))
    }

    /// Do not retry after a timeout: each request to a stalled disk holds a thread of the server.
    pub fn give_up_after(self, limit: Duration) -> io::Result<Self> {
        if let Self::Served(stream) = &self {
            stream.get_ref().set_read_timeout(Some(limit))?;
        }
        Ok(self)
    }

    pub fn stat(&mut self, path: &Path) -> io::Result<Stat> {
        if let Self::Served(stream) = self {
            return send_request(stream, &Request::Stat(path.into()));
        }
        let metadata = fs::metadata(path)?;
        Ok(Stat { bytes: metadata.len(), modified: metadata.modified()? })
    }

    /// The order is arbitrary. Names that are not UTF-8 are left out, since Kafka makes none.
    pub fn names(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        if let Self::Served(stream) = self {
            return send_request(stream, &Request::Names(folder.into()));
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            if let Ok(name) = entry?.file_name().into_string() {
                names.push(name);
            }
        }
        Ok(names)
    }
}

fn send_request<T: DeserializeOwned>(stream: &mut Stream, request: &Request) -> io::Result<T> {
    send(stream, request)?;
    match receive(stream, MAX_REPLY)? {
        Ok(answer) => Ok(answer),
        Err(ListingError::NotFound) => Err(ErrorKind::NotFound.into()),
        Err(ListingError::Denied(why)) => Err(io::Error::new(ErrorKind::PermissionDenied, why)),
        Err(ListingError::Failed(why)) => Err(io::Error::other(why)),
    }
}

fn send(stream: &mut Stream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.get_mut().write_all(&line)
}

fn receive<T: DeserializeOwned>(stream: &mut Stream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    if stream.take(limit).read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::other("the connection was closed"));
    }
    Ok(serde_json::from_slice(&line)?)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tempfile::TempDir;

    use super::*;

    /// A log dir `logs` with one segment, beside a file `secret` and the server's `socket`.
    fn served() -> (TempDir, Reader) {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        fs::create_dir_all(folder.path().join("logs/orders-0")).unwrap();
        fs::write(folder.path().join("logs/orders-0/0.log"), "records").unwrap();
        fs::write(folder.path().join("secret"), "").unwrap();
        let user = rustix::process::geteuid().as_raw();
        let server = Server::bind(&socket, user, vec![folder.path().join("logs")]).unwrap();
        thread::spawn(move || server.run());
        (folder, Reader::open(Some(&socket)).unwrap())
    }

    #[test]
    fn the_server_answers_as_the_file_system_does() {
        let (folder, mut reader) = served();
        let partition = folder.path().join("logs/orders-0");
        assert_eq!(reader.names(&partition).unwrap(), ["0.log"]);
        let segment = partition.join("0.log");
        assert_eq!(reader.stat(&segment).unwrap(), Reader::Direct.stat(&segment).unwrap());
        assert_eq!(reader.stat(&partition.join("1.log")).unwrap_err().kind(), ErrorKind::NotFound);
    }

    #[test]
    fn nothing_outside_the_log_dirs_is_shown() {
        let (folder, mut reader) = served();
        for outside in ["secret", "logs/../secret", "logs/orders-0/../..", "logs-2", ""] {
            let error = reader.stat(&folder.path().join(outside)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{outside}");
        }
    }

    #[test]
    fn a_second_server_does_not_take_the_socket() {
        let (folder, _) = served();
        for taken in ["socket", "secret"] {
            assert!(Server::bind(&folder.path().join(taken), 0, Vec::new()).is_err(), "{taken}");
        }
    }

    #[test]
    fn a_server_that_is_not_running_is_not_taken_for_a_deleted_partition() {
        let folder = tempfile::tempdir().unwrap();
        let error = Reader::open(Some(&folder.path().join("socket"))).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
}
