//! Runs one of the operator's commands: no shell, a bare environment, and a timeout.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    task::JoinError,
    time::timeout,
};

use super::journal::FileOwner;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How many bytes from the end of its standard error are kept.
const STDERR_KEPT: usize = 500;

/// `stderr` is empty, or a colon and what the command printed last.
#[derive(Debug, thiserror::Error)]
pub(super) enum HookError {
    #[error("{program} cannot be run: {error}")]
    NotStarted { program: String, error: io::Error },
    #[error("{program} ended with {status}{stderr}")]
    Failed { program: String, status: ExitStatus, stderr: String },
    #[error("{program} was lost: {error}{stderr}")]
    Lost { program: String, error: io::Error, stderr: String },
    #[error("{program} was killed after {}{stderr}", humantime::format_duration(*limit))]
    TimedOut { program: String, limit: Duration, stderr: String },
    #[error(transparent)]
    Aborted(#[from] JoinError),
}

pub(super) async fn run(
    command: Vec<String>,
    input: String,
    limit: Duration,
    owner: Option<FileOwner>,
) -> Result<(), HookError> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let mut child = Command::new(program);
    if let Some(FileOwner { user, group }) = owner.filter(|it| it.user != geteuid().as_raw()) {
        child.uid(user).gid(group);
    }
    let mut child = child
        .args(arguments)
        .env_clear()
        .env("PATH", PATH)
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| HookError::NotStarted { program: program.clone(), error })?;
    let mut tail = Vec::new();
    let ended = timeout(limit, wait(&mut child, input, &mut tail)).await;
    let separator = if tail.is_empty() { "" } else { ": " };
    let stderr = format!("{separator}{}", String::from_utf8_lossy(&tail).trim());
    let program = program.clone();
    match ended {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(HookError::Failed { program, status, stderr }),
        Ok(Err(error)) => Err(HookError::Lost { program, error, stderr }),
        Err(_) => {
            // The child is not reaped yet, so its id is still its group's.
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            Err(HookError::TimedOut { program, limit, stderr })
        }
    }
}

/// A child of the hook may keep the pipes open, so only the hook's own end is awaited.
async fn wait(child: &mut Child, input: String, tail: &mut Vec<u8>) -> io::Result<ExitStatus> {
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    let feed = async {
        // A hook need not read it.
        let _ = stdin?.write_all(input.as_bytes()).await;
        Some(())
    };
    let listen = async {
        let mut stderr = stderr?;
        while stderr.read_buf(tail).await.ok()? > 0 {
            tail.drain(..tail.len().saturating_sub(STDERR_KEPT));
            tail.reserve(4096);
        }
        Some(())
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(feed, listen) } => child.wait().await,
        status = child.wait() => status,
    }
}
