//! The control socket. A client writes one request as a line of JSON, and reads JSON to the end.

mod maintenance;
mod peer;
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

pub use maintenance::{MaintenanceAnswer, RightAnswer, RightRequest, RightState, maintenance};
pub use peer::current_user;
pub use record::RecordingStream;
pub(super) use reload::{ReloadResult, ReloadTickets};
pub use reload::{Reloaded, reload};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub(super) use server::Socket;

use super::{Status, sinks::MAX_RECORDERS};
use crate::{
    alert::maintenance::MaintenanceRequest,
    cluster::ClusterStatus,
    remedy,
    restart::{Answer, Gate},
    series::Labels,
};

/// For one exchange, on either side.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST: u64 = 4096;

type Result<T, E = Unanswered> = std::result::Result<T, E>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
enum Request {
    Status,
    ClusterStatus,
    Check {
        gate: Gate,
    },
    Metrics {
        glob: String,
    },
    Maintenance {
        order: MaintenanceRequest,
        #[serde(default)]
        right: RightRequest,
    },
    Actions {
        order: remedy::ActionsCommand,
    },
    Record {
        series: Vec<Arc<str>>,
    },
    Reload,
    Reloaded {
        ticket: u64,
    },
}

/// Why the agent refuses a request. The client gets the text.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "it does not know this request, or the request is over {MAX_REQUEST} bytes; after an upgrade, restart it"
    )]
    UnknownRequest,
    #[error("it was restarted during the reload; see `brokerguard status`")]
    UnknownTicket,
    #[error("it is already being recorded {MAX_RECORDERS} times; end one of those recordings")]
    TooManyRecorders,
    #[error("it is stopping")]
    Stopping,
}

fn encode(answer: Result<impl Serialize, Refusal>) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&answer.map_err(|refusal| refusal.to_string()))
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

/// The agent asks the broker now, with its own credentials.
pub fn check(socket: &Path, gate: &Gate) -> Result<Answer> {
    ask(socket, &Request::Check { gate: gate.clone() })
}

pub fn status(socket: &Path) -> Result<Status> {
    ask(socket, &Request::Status)
}

pub fn cluster_status(socket: &Path) -> Result<ClusterStatus> {
    ask(socket, &Request::ClusterStatus)
}

/// The series whose name matches `glob`, exported or not.
pub fn metrics(socket: &Path, glob: &str) -> Result<Vec<Current>> {
    ask(socket, &Request::Metrics { glob: glob.into() })
}

pub fn actions(socket: &Path, order: remedy::ActionsCommand) -> Result<remedy::ActionsOverview> {
    ask(socket, &Request::Actions { order })
}

fn ask<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T> {
    ask_within(socket, request, TIMEOUT)
}

fn ask_within<T: DeserializeOwned>(socket: &Path, request: &Request, limit: Duration) -> Result<T> {
    let exchange = || -> io::Result<T> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(limit))?;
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
