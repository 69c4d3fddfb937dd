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
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use super::{Current, MAX_REQUEST, Refusal, Request, TIMEOUT, encode, peer};
use crate::{
    daemon::{Shared, Status, cluster, reload::Trigger},
    model::Glob,
    remedy, restart,
    series::Reading,
};

const MAX_CLIENTS: usize = 8;
/// A client has its request ready, so a slow one only keeps others out.
const REQUEST_WITHIN: Duration = Duration::from_secs(2);

/// Holds `None` until the agent has started.
type Started = watch::Receiver<Option<Arc<Shared>>>;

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
        let advice = "set socket to a path in a folder that the agent owns";
        let listener = bind().with_context(|| format!("cannot listen at {shown}; {advice}"))?;
        Ok(Self { listener, path: path.into() })
    }

    /// Until the agent has started, only `status` is answered. Other requests wait.
    pub(in crate::daemon) async fn serve(&self, shared: Started) -> Infallible {
        let mut clients = JoinSet::new();
        loop {
            if clients.len() >= MAX_CLIENTS {
                clients.join_next().await;
            }
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    clients.spawn(timeout(TIMEOUT, answer(stream, shared.clone())));
                }
                // The likely cause is a lack of file descriptors.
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

async fn answer(mut stream: UnixStream, mut started: Started) -> io::Result<()> {
    let mut line = Vec::new();
    let mut bounded = BufReader::new((&mut stream).take(MAX_REQUEST));
    timeout(REQUEST_WITHIN, bounded.read_until(b'\n', &mut line)).await??;
    let request = serde_json::from_slice(&line);
    if matches!(request, Ok(Request::Status)) && started.borrow().is_none() {
        return stream.write_all(&encode(Ok(Status::starting()))?).await;
    }
    let Some(shared) = started.wait_for(Option::is_some).await.ok().and_then(|it| it.clone())
    else {
        return Ok(());
    };
    let answer = match request {
        Ok(Request::Status) => {
            let now = shared.clock.now();
            let mut status = shared.last_round().status.clone().seen_at(now);
            status.maintenance = shared.alerts.maintenance().filter(|it| now < it.silenced_until);
            encode(Ok(status))
        }
        Ok(Request::ClusterStatus) => encode(Ok(cluster::status(&shared).await)),
        Ok(Request::Check { gate }) => {
            let (config, loads) = (shared.last_round().config.clone(), shared.loads());
            spawn_blocking(move || encode(Ok(restart::ask(&config, &gate, &loads)))).await?
        }
        // Taking the right to stop may outlast the deadline of a request, and has its own.
        Ok(Request::Maintenance { order, right }) => {
            tokio::spawn(super::maintenance::serve(stream, shared, order, right));
            return Ok(());
        }
        Ok(Request::Actions { mut order }) => {
            if let remedy::ActionsCommand::Change { by, .. } = &mut order {
                *by = peer::of(&stream).await?;
            }
            encode(shared.reconciler.execute(order).await.ok_or(Refusal::Stopping))
        }
        Ok(Request::Metrics { glob }) => {
            let round = shared.last_round();
            spawn_blocking(move || encode(Ok(matching(&round.series, &glob.into())))).await?
        }
        // A recording outlasts the deadline of a request, and has a limit of its own.
        Ok(Request::Record { series }) => {
            tokio::spawn(super::record::serve(stream, shared, series));
            return Ok(());
        }
        Ok(Request::Reload) => {
            let ticket = shared.reload_tickets.take();
            shared.reload_triggers.send(Trigger::Scan);
            encode(Ok(ticket))
        }
        Ok(Request::Reloaded { ticket }) => encode(shared.reload_tickets.result(ticket)),
        Err(_) => encode(Err::<(), _>(Refusal::UnknownRequest)),
    };
    stream.write_all(&answer?).await
}

fn matching(series: &[Reading], glob: &Glob) -> Vec<Current> {
    let mut matching = Vec::new();
    for reading in series.iter().filter(|each| glob.matches(&each.metric.name)) {
        for (labels, value) in reading.values.iter().cloned() {
            matching.push(Current { name: reading.metric.name.clone(), labels, value });
        }
    }
    matching
}
