//! The server behind `serve-log-dirs`, which runs as the broker's user.

use std::{
    fs::{self, Permissions},
    io::{self, BufReader, ErrorKind},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
    thread,
};

use super::{ListingError, Reader, Request, receive, send};
use crate::runtime;

const MAX_REQUEST: u64 = 16 << 10;

pub struct Server {
    listener: UnixListener,
    agent_uid: u32,
    log_dirs: Arc<[PathBuf]>,
}

impl Server {
    /// Only `agent_uid` and root get answers.
    pub fn bind(socket: &Path, agent_uid: u32, log_dirs: Vec<PathBuf>) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(socket).is_ok_and(|it| it.file_type().is_socket());
        if is_socket && UnixStream::connect(socket).is_err() {
            fs::remove_file(socket)?;
        }
        let listener = UnixListener::bind(socket)?;
        // The two users share no group, so the peer is checked in place of the mode.
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, agent_uid, log_dirs: log_dirs.into() })
    }

    /// Each connection has a thread, so that a stalled disk holds up no other.
    pub fn run(self) -> io::Result<()> {
        runtime::block_on(async {
            let listener = tokio::net::UnixListener::from_std(self.listener)?;
            loop {
                let (stream, _) = listener.accept().await?;
                if !stream.peer_cred().is_ok_and(|peer| [0, self.agent_uid].contains(&peer.uid())) {
                    continue;
                }
                let stream = stream.into_std()?;
                let log_dirs = self.log_dirs.clone();
                // If the thread cannot start, the client sees its connection close.
                let _ = thread::Builder::new().spawn(move || serve(stream, &log_dirs));
            }
        })?
    }
}

fn serve(stream: UnixStream, log_dirs: &[PathBuf]) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    let mut stream = BufReader::new(stream);
    loop {
        match receive(&mut stream, MAX_REQUEST)? {
            Request::Stat(path) => send(&mut stream, &answer(&path, log_dirs, Reader::stat))?,
            Request::Names(path) => send(&mut stream, &answer(&path, log_dirs, Reader::names))?,
        }
    }
}

fn answer<T>(
    path: &Path,
    log_dirs: &[PathBuf],
    operation: fn(&mut Reader, &Path) -> io::Result<T>,
) -> Result<T, ListingError> {
    let mut inside = log_dirs.iter().filter_map(|dir| path.strip_prefix(dir).ok());
    if !inside.any(|rest| rest.components().all(|part| matches!(part, Component::Normal(_)))) {
        let why = "it is not among the folders that `brokerguard serve-log-dirs` was given";
        return Err(ListingError::Denied(why.into()));
    }
    operation(&mut Reader::Direct, path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => ListingError::NotFound,
        ErrorKind::PermissionDenied => ListingError::Denied(
            "`brokerguard serve-log-dirs` does not run as the broker's user".into(),
        ),
        _ => ListingError::Failed(error.to_string()),
    })
}
