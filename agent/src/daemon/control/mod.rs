//! The control socket. A client writes one request as a line of JSON, and reads JSON to the end.

mod record;
mod reload;
mod server;

use std::{
    io::{self, BufReader, ErrorKind, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use record::Feed;
pub(super) use reload::{Receipt, Reloads};
pub use reload::{Reloaded, reload};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub(super) use server::Socket;

use super::Status;
use crate::{
    alert::maintenance::{Order, Report},
    remedy,
    restart::{Answer, Gate},
    series::Labels,
};

/// For one exchange, on either side.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
enum Request {
    Status,
    Check { gate: Gate },
    Metrics { glob: String },
    Maintenance { order: Order },
    Actions { order: remedy::Order },
    Record { series: Vec<Arc<str>> },
    Reload,
    Reloaded { ticket: u64 },
}

/// An entry of `metrics --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Current {
    pub name: Arc<str>,
    pub labels: Labels,
    pub value: f64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot ask the agent at {}: {}", socket.display(), explain(cause))]
pub struct Unanswered {
    socket: PathBuf,
    cause: io::Error,
}

impl Unanswered {
    pub fn is_not_running(&self) -> bool {
        matches!(self.cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
    }
}

/// The agent asks the broker afresh, with its own credentials.
pub fn check(socket: &Path, gate: &Gate) -> Result<Answer, Unanswered> {
    ask(socket, &Request::Check { gate: gate.clone() })
}

pub fn status(socket: &Path) -> Result<Status, Unanswered> {
    ask(socket, &Request::Status)
}

/// The series whose name matches `glob`, exported or not.
pub fn metrics(socket: &Path, glob: &str) -> Result<Vec<Current>, Unanswered> {
    ask(socket, &Request::Metrics { glob: glob.into() })
}

/// Returns once the disk and each Alertmanager have it, or have failed to take it.
pub fn maintenance(socket: &Path, order: Order) -> Result<Report, Unanswered> {
    ask(socket, &Request::Maintenance { order })
}

pub fn actions(socket: &Path, order: remedy::Order) -> Result<remedy::Overview, Unanswered> {
    ask(socket, &Request::Actions { order })
}

fn ask<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, Unanswered> {
    let exchange = || -> io::Result<T> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        serde_json::from_reader::<_, Result<T, String>>(BufReader::new(stream))?
            .map_err(io::Error::other)
    };
    exchange().map_err(|cause| Unanswered { socket: socket.into(), cause })
}

fn explain(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            "it is not running; start the service or `brokerguard run`, or name its config with --config"
                .into()
        }
        ErrorKind::PermissionDenied => {
            "permission denied; run this as the agent's user, or as a member of its group".into()
        }
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            "it does not answer in time; see its log".into()
        }
        _ => cause.to_string(),
    }
}
