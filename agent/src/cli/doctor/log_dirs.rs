//! Whether each log dir is online, and whether the agent can list it.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use super::report::{CheckResult, Component};
use crate::{
    cli::host::{Account, Permission},
    files::listing::Reader,
};

const LOG_DIRS: Component = Component::LogDirs;
const TIMEOUT: Duration = Duration::from_secs(10);

/// `is_offline` is what the broker says, if it does.
pub(super) fn state(dir: &Path, is_offline: Option<bool>) -> CheckResult {
    let shown = dir.display();
    match is_offline {
        Some(false) => LOG_DIRS.pass(format!("{shown} is online")),
        Some(true) => {
            LOG_DIRS.fail(format!("{shown} has failed; repair its disk, and restart the broker"))
        }
        None => LOG_DIRS.skip(format!("the broker does not say whether {shown} is online")),
    }
}

/// Checks the listing that exact copy lag needs. `socket` is the config's `log_dirs_socket`.
pub(super) fn listing(dir: &Path, socket: Option<&Path>, agent: &Account) -> CheckResult {
    let shown = dir.display();
    let closed = match socket {
        Some(socket) => agent.obstacle(socket, Permission::Read),
        None => agent.closed_log_folder(dir),
    };
    if let Some(closed) = closed {
        let closed = format!("{} is closed to {agent}", closed.display());
        if socket.is_some() {
            return LOG_DIRS.fail(format!("{closed}; give that user access to log_dirs_socket"));
        }
        return Component::Features.off(format!(
            "exact copy lag is off, because {closed}; set log_dirs_socket, and add the units that `brokerguard init --print --new-jmx` shows"
        ));
    }
    match list(dir, socket) {
        Ok(()) => LOG_DIRS.pass(format!("{agent} can list {shown}")),
        Err(error) if error.kind() == ErrorKind::NotFound => LOG_DIRS.warn(format!(
            "the agent cannot find the log dir {shown}, so copy lag is an estimate; mount it at that path"
        )),
        Err(error) if socket.is_some() => LOG_DIRS.fail(format!(
            "cannot list {shown} ({error}); check brokerguard-log-dirs.service, which starts with the agent"
        )),
        Err(error) => LOG_DIRS.skip(format!("cannot list {shown}: {error}; run this as root")),
    }
}

fn list(dir: &Path, socket: Option<&Path>) -> io::Result<()> {
    let mut reader = Reader::open(socket)?.give_up_after(TIMEOUT)?;
    reader.stat(&dir.join("meta.properties"))?;
    reader.names(dir).map(drop)
}
