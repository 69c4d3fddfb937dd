//! Counts the copy lag exactly, by comparing each partition's uploaded offset with its folder.

mod disk;
mod folder;
mod partition_lag;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use disk::LogDirLister;
use partition_lag::PartitionLag;
pub(super) use partition_lag::{GRACE, UploadOffsets};
use tokio::time::timeout_at;

use super::{
    lag::{CopyLag, CopyLags},
    settings::{TieredTopics, UploadDue},
};
use crate::{
    collect::{KafkaRound, listener::Listener},
    kafka::{Broker, Client, Error, Offset, PartitionId},
    model::{Version, text::printable},
};

/// The partitions led here, each with its offsets if Kafka gave them.
type LedPartitions = BTreeMap<PartitionId, Option<UploadOffsets>>;

/// Why there is no exact count.
#[derive(Debug, thiserror::Error)]
pub(super) enum CountError {
    #[error("the config has no [kafka]; add it to get the exact value")]
    NoListener,
    #[error("Kafka before 3.9 does not report how much of a partition is uploaded")]
    KafkaTooOld,
    #[error(
        "the broker did not describe its log dirs and topics in time; check its disks and its load"
    )]
    NoLogDirs,
    #[error("the broker did not give its offsets in time; check its load, or raise interval")]
    TimedOut,
    #[error(transparent)]
    Kafka(#[from] Error),
    #[error("the agent cannot list {dir} ({error}); check that disk")]
    DiskFailed { dir: String, error: io::Error },
    #[error("the agent cannot list {dir} ({error}); run `brokerguard doctor` to see the fix")]
    NoAccess { dir: String, error: io::Error, led: LedPartitions },
}

impl CountError {
    pub(super) fn is_temporary(&self) -> bool {
        use Error::{Blocked, Failed, NoZooKeeper, Unreachable};
        match self {
            Self::Kafka(Unreachable { .. } | Blocked { .. } | NoZooKeeper(_) | Failed(_)) => true,
            Self::NoLogDirs | Self::TimedOut | Self::DiskFailed { .. } => true,
            Self::Kafka(_) | Self::NoListener | Self::KafkaTooOld | Self::NoAccess { .. } => false,
        }
    }
}

#[derive(Default)]
pub(super) struct ExactCounter {
    /// For each partition that this round listed, this is the age of its oldest rolled segment.
    pub oldest_segments: BTreeMap<PartitionId, Duration>,
    listers: BTreeMap<PathBuf, LogDirLister>,
    /// Each tiered replica here has one, with its topic's id.
    partitions: BTreeMap<PartitionId, (Option<u128>, PartitionLag)>,
}

impl ExactCounter {
    pub(super) async fn count(
        &mut self,
        round: &KafkaRound<'_>,
        listener: &Listener,
        topics: &TieredTopics,
        socket: Option<&Path>,
        task_interval: Duration,
    ) -> Result<CopyLags, CountError> {
        self.oldest_segments.clear();
        if round.node.release().is_some_and(|release| release < Version(3, 9)) {
            return Err(CountError::KafkaTooOld);
        }
        let topology = &listener.topology;
        let mut replica_dirs = BTreeMap::new();
        for dir in &topology.dirs {
            let current = dir.replicas.iter().filter(|it| !it.future).map(|it| &it.partition);
            let tiered = current.filter(|id| topics.tiered.contains_key(&id.topic));
            replica_dirs.extend(tiered.map(|id| (id.clone(), &dir.path)));
        }
        let paused = |id: &PartitionId| topics.tiered[&id.topic] == UploadDue::NEVER;
        self.partitions.retain(|id, _| replica_dirs.contains_key(id) && !paused(id));
        self.listers.retain(|path, _| topology.dirs.iter().any(|dir| dir.path == *path));

        let ids: Vec<_> = replica_dirs.keys().cloned().collect();
        let led = if topology.dirs.is_empty() {
            Err(listener.log_dirs.error.clone().map_or(CountError::NoLogDirs, CountError::Kafka))
        } else {
            let asked = timeout_at(round.deadline, offsets(round.client, &ids)).await;
            asked.unwrap_or(Err(CountError::TimedOut))
        };
        for (id, (_, partition)) in &mut self.partitions {
            if !led.as_ref().is_ok_and(|led| led.contains_key(id)) {
                partition.interrupt();
            }
        }

        let led = led?;
        // An outdated topology may lack new partitions.
        let mut lags = CopyLags { partial: topology.is_due(round), ..CopyLags::default() };
        let mut jobs = BTreeMap::<&PathBuf, Vec<_>>::new();
        for (id, offsets) in &led {
            match offsets {
                _ if paused(id) => lags.add(id, Some(CopyLag::default())),
                Some(known) => {
                    jobs.entry(replica_dirs[id]).or_default().push((id.clone(), known.next()))
                }
                None => lags.add(id, None),
            }
        }
        for (&path, job) in &jobs {
            self.listers.entry(path.clone()).or_default().begin(path, socket, job.clone());
        }
        let wall = round.at.to_wall();
        for (path, job) in jobs {
            let lister = self.listers.entry(path.clone()).or_default();
            let folders = match lister.finish(round.deadline.into()).await {
                Ok(folders) => Some(folders),
                Err(error) => {
                    let dir = printable(&path.to_string_lossy()).into_owned();
                    if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) {
                        return Err(CountError::NoAccess { dir, error, led });
                    }
                    lags.error = Some(CountError::DiskFailed { dir, error });
                    None
                }
            };
            for (id, _) in job {
                let topic_id = topology.topics.get(&id.topic).map(|topic| topic.id);
                let (known_id, partition) = self.partitions.entry(id.clone()).or_default();
                if std::mem::replace(known_id, topic_id) != topic_id {
                    *partition = PartitionLag::default();
                }
                let folder = folders.and_then(|folders| folders.get(&id));
                if let Some(folder) = folder {
                    let age = folder.first_written.map_or(Duration::ZERO, |at| wall.since(at));
                    self.oldest_segments.insert(id.clone(), age);
                }
                let lag = folder.zip(led[&id]).and_then(|(folder, offsets)| {
                    let due = topics.tiered[&id.topic];
                    partition.update(round.at, wall, offsets, folder, due, task_interval)
                });
                lags.add(&id, lag);
            }
        }
        Ok(lags)
    }
}

/// Asks about every replica, so that Kafka itself says which are led here at this moment.
async fn offsets(client: &Client, ids: &[PartitionId]) -> Result<LedPartitions, CountError> {
    let ask = |which, ids| client.offsets(Broker::Local, which, ids);
    let mut tiered = ask(Offset::LatestTiered, ids).await?;
    tiered.retain(|_, answer| !answer.as_ref().is_err_and(Error::is_not_led_here));
    let led: Vec<_> = tiered.keys().cloned().collect();
    let starts = ask(Offset::Earliest, &led).await?;
    let mut offsets = BTreeMap::new();
    for (id, tiered) in tiered {
        let known = match (tiered, &starts[&id]) {
            (Err(denied @ Error::Denied(_)), _) => return Err(denied.into()),
            (Ok(tiered), &Ok(Some(start))) => Some(UploadOffsets { tiered, start }),
            _ => None,
        };
        offsets.insert(id, known);
    }
    Ok(offsets)
}
