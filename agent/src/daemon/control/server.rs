use std::{
    convert::Infallible,
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use super::{Current, Request, TIMEOUT};
use crate::{
    daemon::{Shared, Status, locked, reload::Nudge},
    model::Glob,
};

const MAX_CLIENTS: usize = 8;
const MAX_REQUEST: u64 = 4096;
/// A client has its request ready, so one that dawdles only keeps others out.
const REQUEST_WITHIN: Duration = Duration::from_secs(2);

/// Removes its file when dropped.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// Only the agent's user and group can connect.
    pub(in crate::daemon) fn bind(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                bail!("{shown} exists and is not a socket; set socket to another path")
            }
            Ok(_) if net::UnixStream::connect(path).is_ok() => {
                bail!("another agent is running at {shown}; stop it, or set socket to another path")
            }
            _ => {}
        }
        let bind = || -> io::Result<UnixListener> {
            if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
                fs::create_dir_all(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o750))?;
            }
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o660))?;
            Ok(listener)
        };
        let listener = bind().with_context(|| {
            format!(
                "cannot listen at {shown}; set socket to a path in a folder that the agent owns"
            )
        })?;
        Ok(Self { listener, path: path.into() })
    }

    pub(in crate::daemon) async fn serve(&self, shared: Arc<Shared>) -> Infallible {
        let mut clients = JoinSet::new();
        loop {
            if clients.len() >= MAX_CLIENTS {
                clients.join_next().await;
            }
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    drop(clients.spawn(timeout(TIMEOUT, attend(stream, shared.clone()))))
                }
                // Out of descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn attend(mut stream: UnixStream, shared: Arc<Shared>) -> io::Result<()> {
    let mut line = Vec::new();
    let mut bounded = BufReader::new((&mut stream).take(MAX_REQUEST));
    timeout(REQUEST_WITHIN, bounded.read_until(b'\n', &mut line)).await??;
    let answer = match serde_json::from_slice(&line) {
        Ok(Request::Status) => {
            let last = locked(&shared.status).clone();
            let now = shared.clock.now();
            let maintenance =
                locked(&shared.notifier).maintenance().filter(|it| now < it.silenced_until);
            encode(Status { maintenance, ..Status::clone(&last).seen_at(now) })
        }
        Ok(Request::Check { gate }) => {
            let config = locked(&shared.config).clone();
            spawn_blocking(move || encode(crate::restart::ask(&config, &gate))).await?
        }
        Ok(Request::Maintenance { order }) => {
            let report = locked(&shared.notifier).maintain(order, shared.clock.now());
            encode(report.await)
        }
        Ok(Request::Actions { order }) => serde_json::to_vec(&shared.desk.ask(order).await),
        // The engine is locked for as long as the policies run.
        Ok(Request::Metrics { glob }) => {
            spawn_blocking(move || encode(current(&shared, &glob.into()))).await?
        }
        // It outlasts the deadline of an exchange, and the taps bound how many there are.
        Ok(Request::Record { series }) => {
            tokio::spawn(super::record::serve(stream, shared, series));
            return Ok(());
        }
        Ok(Request::Reload) => {
            let ticket = shared.reloads.take_ticket();
            shared.nudges.send(Nudge::Look);
            encode(ticket)
        }
        Ok(Request::Reloaded { ticket }) => serde_json::to_vec(&shared.reloads.result(ticket)),
        Err(_) => serde_json::to_vec(&Err::<(), _>(format!(
            "it does not know this request, or the request is over {MAX_REQUEST} bytes; after an upgrade, restart it"
        ))),
    };
    stream.write_all(&answer?).await
}

fn encode(answer: impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Ok::<_, ()>(answer))
}

fn current(shared: &Shared, glob: &Glob) -> Vec<Current> {
    let engine = locked(&shared.engine);
    let matching = engine.store().samples().filter(|sample| glob.matches(&sample.metric.name));
    let current = matching.map(|sample| Current {
        name: sample.metric.name.clone(),
        labels: sample.labels.clone(),
        value: sample.value,
    });
    current.collect()
}
