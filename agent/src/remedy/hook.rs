//! Runs one of the operator's commands: no shell, a bare environment, and a timeout.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

use super::journal::Owner;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How much of the end of its standard error is kept.
const WORDS: usize = 500;

pub(super) async fn run(
    command: Vec<String>,
    input: String,
    limit: Duration,
    owner: Option<Owner>,
) -> Result<(), String> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let mut child = Command::new(program);
    if let Some(Owner { user, group }) = owner.filter(|it| it.user != geteuid().as_raw()) {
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
        .map_err(|error| format!("{program} cannot be run: {error}"))?;
    let mut words = Vec::new();
    let fault = match timeout(limit, attend(&mut child, input, &mut words)).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("ended with {status}"),
        Ok(Err(error)) => format!("was lost: {error}"),
        Err(_) => {
            // The child is not reaped yet, so its id is still its group's.
            let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            let _ = group.map(|group| kill_process_group(group, Signal::KILL));
            format!("was killed after {}", humantime::format_duration(limit))
        }
    };
    let words = String::from_utf8_lossy(&words);
    Err(format!("{program} {fault}{}{}", if words.is_empty() { "" } else { ": " }, words.trim()))
}

/// A child of the hook may keep the pipes open, so only the hook's own end is awaited.
async fn attend(
    child: &mut Child,
    input: String,
    words: &mut Vec<u8>,
) -> std::io::Result<std::process::ExitStatus> {
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    let feed = async {
        // A hook need not read it.
        let _ = stdin?.write_all(input.as_bytes()).await;
        Some(())
    };
    let listen = async {
        let mut stderr = stderr?;
        while stderr.read_buf(words).await.ok()? > 0 {
            words.drain(..words.len().saturating_sub(WORDS));
            words.reserve(4096);
        }
        Some(())
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(feed, listen) } => child.wait().await,
        status = child.wait() => status,
    }
}
