//! The exact count: how far Kafka says that a partition is uploaded, against its folder.

mod disk;
mod folder;
mod watch;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use disk::Disk;
use tokio::time::timeout_at;
use watch::{Offsets, Watch};

use super::{
    lag::{Lag, Lags},
    settings::{Due, Topics},
};
use crate::{
    collect::{Round, listener::Listener},
    kafka::{Broker, Client, Error, LogDir, Offset, PartitionId},
    model::text::printable,
};

/// Why there is no exact count, and the fix.
pub(super) enum Inexact {
    Passing(String),
    Lasting(String),
}

impl From<Error> for Inexact {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreachable { .. } | Error::Failed(_) => Self::Passing(error.to_string()),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

#[derive(Default)]
pub(super) struct Exact {
    disks: BTreeMap<PathBuf, Disk>,
    /// For each tiered replica here, with its topic's id.
    watches: BTreeMap<PartitionId, (Option<u128>, Watch)>,
}

impl Exact {
    pub(super) async fn count(
        &mut self,
        round: Round<'_>,
        listener: &Listener,
        topics: &Topics,
        task_interval: Duration,
        deadline: Instant,
    ) -> Result<Lags, Inexact> {
        let topology = &listener.topology;
        let homes = homes(&topology.dirs, topics);
        let paused = |id: &PartitionId| topics.tiered[&id.topic] == Due::NEVER;
        self.watches.retain(|id, _| homes.contains_key(id) && !paused(id));
        self.disks.retain(|path, _| topology.dirs.iter().any(|dir| dir.path == *path));

        let ids: Vec<_> = homes.keys().cloned().collect();
        let asked = timeout_at(deadline.into(), async {
            if topology.dirs.is_empty() {
                listener.log_dirs.error.clone().map_or(Ok(()), Err)?;
                return Err(Inexact::Passing(NO_DIRS.into()));
            }
            offsets(&listener.client, &ids).await
        });
        let led = asked.await.unwrap_or_else(|_| Err(Inexact::Passing(LATE.into())));
        for (id, (_, watch)) in &mut self.watches {
            if !led.as_ref().is_ok_and(|led| led.contains_key(id)) {
                watch.interrupt();
            }
        }

        // A topology that is overdue may lack partitions that have come since.
        let (led, mut lags) = (led?, Lags { partial: topology.is_due(round), ..Lags::default() });
        let mut jobs = BTreeMap::<&PathBuf, Vec<_>>::new();
        for (id, offsets) in &led {
            match offsets {
                _ if paused(id) => lags.add(id, Some(Lag::default())),
                Some(known) => jobs.entry(homes[id]).or_default().push((id.clone(), known.next())),
                None => lags.add(id, None),
            }
        }
        for (&path, job) in &jobs {
            self.disks.entry(path.clone()).or_default().begin(path, job.clone());
        }
        for (path, job) in jobs {
            let listed = self.disks.entry(path.clone()).or_default().finish(deadline).await;
            let folders = match listed.map_err(|error| unlisted(path, &error)) {
                Ok(folders) => Some(folders),
                Err(Inexact::Passing(reason)) => {
                    lags.warning = Some(format!("cannot read copy lag: {reason}"));
                    None
                }
                Err(lasting) => return Err(lasting),
            };
            for (id, _) in job {
                let topic_id = topology.topics.get(&id.topic).map(|topic| topic.id);
                let (known_id, watch) = self.watches.entry(id.clone()).or_default();
                if std::mem::replace(known_id, topic_id) != topic_id {
                    *watch = Watch::default();
                }
                let seen = folders.and_then(|folders| folders.get(&id)).zip(led[&id]);
                let lag = seen.and_then(|(folder, offsets)| {
                    watch.see(round.at, offsets, folder, topics.tiered[&id.topic], task_interval)
                });
                lags.add(&id, lag);
            }
        }
        Ok(lags)
    }
}

/// The log dir of each tiered replica.
fn homes<'d>(dirs: &'d [LogDir], topics: &Topics) -> BTreeMap<PartitionId, &'d PathBuf> {
    let all = dirs.iter().flat_map(|dir| dir.replicas.iter().map(|replica| (replica, &dir.path)));
    all.filter(|(replica, _)| {
        !replica.future && topics.tiered.contains_key(&replica.partition.topic)
    })
    .map(|(replica, path)| (replica.partition.clone(), path))
    .collect()
}

fn unlisted(dir: &Path, error: &io::Error) -> Inexact {
    let cannot = format!("the agent cannot list {} ({error})", printable(&dir.to_string_lossy()));
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => Inexact::Lasting(format!(
            "{cannot}; give its user leave to list that folder and those in it"
        )),
        _ => Inexact::Passing(format!("{cannot}; check that disk")),
    }
}

const NO_DIRS: &str = "the broker has not told its log dirs; allow the agent Describe on Cluster";
const LATE: &str =
    "the broker gives no offsets in time; it is overloaded, or the interval too short";

/// Asks about every replica, so that Kafka itself says which are led here at this moment.
async fn offsets(
    client: &Client,
    ids: &[PartitionId],
) -> Result<BTreeMap<PartitionId, Option<Offsets>>, Inexact> {
    let ask = |which, ids| client.offsets(Broker::Local, which, ids);
    let mut tiered = ask(Offset::LatestTiered, ids).await?;
    tiered.retain(|_, answer| !answer.as_ref().is_err_and(Error::is_not_led_here));
    let led: Vec<_> = tiered.keys().cloned().collect();
    let starts = ask(Offset::Earliest, &led).await?;
    let mut offsets = BTreeMap::new();
    for (id, tiered) in tiered {
        let known = match (tiered, &starts[&id]) {
            (Err(denied @ Error::Denied(_)), _) => return Err(denied.into()),
            (Ok(tiered), &Ok(Some(start))) => Some(Offsets { tiered, start }),
            _ => None,
        };
        offsets.insert(id, known);
    }
    Ok(offsets)
}
