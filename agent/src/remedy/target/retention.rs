//! One of the two limits on what a topic keeps. A goal is in milliseconds or in bytes.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{BatchRead, Cluster, KafkaTools, Observed, StepInput, TargetSetting, Value};
use crate::{
    config::Remedy,
    kafka::{Error, Offset, PartitionId, Result, SettingSource, Settings},
    model::text::{printable, quoted},
    series::WallTime,
};

/// Kafka writes it as -1.
pub(crate) const UNLIMITED: u64 = u64::MAX;
/// An extension begins only with this much more free space than ends it. In between, the agent warns.
const FREE_MARGIN: f64 = 0.05;
/// A consumer that has read a whole transaction stops this far behind, before the marker.
const MARKER: i64 = 1;
/// Kafka's error LEADER_NOT_AVAILABLE.
const NO_LEADER: Error = Error::Failed(5);
/// The broker's defaults for `retention.ms`, the strongest first, each with its unit in milliseconds.
const DEFAULT_TIMES: [(&str, u64); 3] = [
    ("log.retention.ms", 1),
    ("log.retention.minutes", 60_000),
    ("log.retention.hours", 3_600_000),
];
const DEFAULT_SIZES: [(&str, u64); 1] = [("log.retention.bytes", 1)];

#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{} of topic {}", limit.key(), printable(topic))]
pub(crate) struct Retention {
    pub topic: String,
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Limit {
    Time,
    Size,
}

impl Limit {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Time => "retention.ms",
            Self::Size => "retention.bytes",
        }
    }

    fn defaults(self) -> &'static [(&'static str, u64)] {
        match self {
            Self::Time => &DEFAULT_TIMES,
            Self::Size => &DEFAULT_SIZES,
        }
    }
}

/// Any negative number means that there is no limit.
pub(crate) fn number(settings: &Settings, key: &str) -> Option<u64> {
    let number: i64 = settings.get(key)?.value.as_ref()?.trim().parse().ok()?;
    Some(number.try_into().unwrap_or(UNLIMITED))
}

fn text(value: &Value) -> Option<String> {
    value.number().map(|number| i64::try_from(number).unwrap_or(-1).to_string())
}

impl Retention {
    /// Kafka does not list what a topic's override hides, so this asks a broker for its defaults.
    async fn default_value(&self, cluster: &impl Cluster) -> Option<u64> {
        let defaults = self.limit.defaults();
        let keys = Vec::from_iter(defaults.iter().map(|(key, _)| *key));
        for broker in cluster.live_brokers().await.ok()?.into_iter().take(3) {
            if let Ok(settings) = cluster.broker_settings(broker, &keys).await {
                let each =
                    |(key, unit): &(&str, u64)| Some(number(&settings, key)?.saturating_mul(*unit));
                return defaults.iter().find_map(each);
            }
        }
        None
    }

    /// Whether a return to the `usual` limit would soon delete something that the group has not read.
    pub(crate) async fn endangers(
        &self,
        cluster: &impl Cluster,
        group: &str,
        usual: u64,
        now: WallTime,
    ) -> Result<bool> {
        if usual == UNLIMITED {
            return Ok(false);
        }
        let commits = cluster.commits(group).await?;
        let mut by_leader = BTreeMap::<i32, Vec<PartitionId>>::new();
        for (id, partition) in cluster.partitions(&[&self.topic]).await? {
            if commits.contains_key(&id) {
                by_leader.entry(partition.leader.ok_or(NO_LEADER)?).or_default().push(id);
            }
        }
        // The last quarter gives the group time to go on reading.
        let safe = usual / 4 * 3;
        for (leader, mut ids) in by_leader {
            let ends = offsets(cluster, leader, Offset::Latest, &ids).await?;
            let end = |id: &PartitionId| ends.get(id).copied().unwrap_or(i64::MAX);
            ids.retain(|id| commits[id].saturating_add(MARKER) < end(id));
            if ids.is_empty() {
                continue;
            }
            let kept_from = match self.limit {
                Limit::Time => {
                    let since = Offset::At(now - Duration::from_millis(safe));
                    offsets(cluster, leader, since, &ids).await?
                }
                Limit::Size => offsets_by_size(cluster, leader, &ids, &ends, safe).await?,
            };
            let starts = offsets(cluster, leader, Offset::Earliest, &ids).await?;
            let first_unread = |id| commits[id].max(starts.get(id).copied().unwrap_or(0));
            if ids.iter().any(|id| first_unread(id) < kept_from.get(id).copied().unwrap_or(end(id)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

type Found = BTreeMap<PartitionId, i64>;

/// A partition that has no such offset is left out.
async fn offsets(
    cluster: &impl Cluster,
    leader: i32,
    which: Offset,
    ids: &[PartitionId],
) -> Result<Found> {
    let mut found = Found::new();
    for (id, offset) in cluster.offsets(leader, which, ids).await? {
        found.extend(offset?.map(|offset| (id, offset)));
    }
    Ok(found)
}

/// Estimates where the last `bytes` of each log begin, from the mean size of its local records.
async fn offsets_by_size(
    cluster: &impl Cluster,
    leader: i32,
    ids: &[PartitionId],
    ends: &Found,
    bytes: u64,
) -> Result<Found> {
    let starts = offsets(cluster, leader, Offset::EarliestLocal, ids).await?;
    let replicas = cluster.log_dirs(leader, ids).await?.into_iter().flat_map(|dir| dir.replicas);
    let found = replicas.filter(|it| !it.future && it.bytes > 0).filter_map(|replica| {
        let (start, end) = (starts.get(&replica.partition)?, ends.get(&replica.partition)?);
        let kept = end.saturating_sub(*start) as f64 * bytes as f64 / replica.bytes as f64;
        Some((replica.partition, end.saturating_sub(kept as i64)))
    });
    Ok(found.collect())
}

impl TargetSetting for Retention {
    async fn read(&self, cluster: &impl Cluster, _: &BatchRead) -> Result<Observed> {
        let key = self.limit.key();
        let Some(settings) = cluster.topic_settings(&[&self.topic], &[key]).await?.pop_first()
        else {
            return Ok(Observed {
                source: "no such topic".into(),
                is_gone: true,
                ..Observed::default()
            });
        };
        let (_, settings) = settings;
        let found = number(&settings, key).ok_or(Error::Malformed("lacks a topic's retention"))?;
        if settings.get(key).is_some_and(|setting| setting.source == SettingSource::Topic) {
            return Ok(Observed {
                value: Value::Number(found),
                source: "the topic's own override".into(),
                inherited: self.default_value(cluster).await,
                ..Observed::default()
            });
        }
        let source = "the brokers' default".into();
        Ok(Observed { source, inherited: Some(found), ..Observed::default() })
    }

    async fn write(&self, cluster: &impl Cluster, value: &Value) -> Result<()> {
        let value = text(value);
        cluster.set_topic_settings(&[&self.topic], &[(self.limit.key(), value.as_deref())]).await
    }

    /// It never falls while any claim lasts, and never below what would apply without the action.
    fn next_value(
        &self,
        StepInput { lease, goals, observed, .. }: &StepInput<'_>,
    ) -> Option<Value> {
        let goal = goals.iter().map(|goal| goal.value).max()?;
        let usual = lease.original.number().or(observed.inherited);
        let applied = lease.applied().and_then(Value::number);
        let highest = [usual, applied].into_iter().flatten().fold(goal, u64::max);
        Some(Value::Number(if i64::try_from(highest).is_ok() { highest } else { UNLIMITED }))
    }

    fn command(&self, tools: &KafkaTools, value: &Value) -> String {
        let entity = format!(" --entity-type topics --entity-name {}", quoted(&self.topic));
        tools.alter_config(&entity, self.limit.key(), text(value))
    }

    fn change(&self, observed: &Observed, value: &Value) -> String {
        let usual = Value::from(observed.value.number().or(observed.inherited));
        let [usual, value] = [&usual, value].map(|it| text(it).unwrap_or("unset".into()));
        let source = &observed.source;
        format!("Raise {self} from {usual} ({source}) to {value}, and further as the backlog grows")
    }
}

/// The disks that hold a topic. A broker that is down writes nothing, so its disks are left out.
#[derive(Debug, Default)]
pub(crate) struct Disks {
    pub fullest: Option<Disk>,
    /// The size of the largest replica, in bytes.
    pub largest: u64,
    /// A live broker whose disks could not be read.
    pub unread: Option<(i32, Error)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Disk {
    broker: i32,
    path: PathBuf,
    /// A share, from 0 to 1.
    free: f64,
}

impl Disks {
    pub(crate) async fn of(cluster: &impl Cluster, topic: &str) -> Result<Self> {
        let mut by_broker = BTreeMap::<i32, Vec<PartitionId>>::new();
        for (id, partition) in cluster.partitions(&[topic]).await? {
            for broker in partition.replicas {
                by_broker.entry(broker).or_default().push(id.clone());
            }
        }
        let live = cluster.live_brokers().await?;
        let mut disks = Self::default();
        for (broker, ids) in by_broker.into_iter().filter(|(broker, _)| live.contains(broker)) {
            let dirs = cluster.log_dirs(broker, &ids).await.unwrap_or_else(|error| {
                disks.unread = Some((broker, error));
                Vec::new()
            });
            for dir in dirs {
                let Some(largest) = dir.replicas.iter().map(|it| it.bytes).max() else { continue };
                disks.largest = disks.largest.max(largest);
                let (Some(usable), Some(total @ 1..)) = (dir.usable_bytes, dir.total_bytes) else {
                    disks.unread = Some((broker, Error::Malformed("lacks the size of a disk")));
                    continue;
                };
                let free = usable as f64 / total as f64;
                if disks.fullest.as_ref().is_none_or(|fullest| free < fullest.free) {
                    disks.fullest = Some(Disk { broker, path: dir.path, free });
                }
            }
        }
        Ok(disks)
    }

    /// A disk that ends every extension.
    pub(crate) fn full(&self, config: &Remedy) -> Option<Disk> {
        self.fullest.clone().filter(|disk| disk.free < config.retention_free)
    }

    /// A disk that lets no extension begin.
    pub(crate) fn low(&self, config: &Remedy) -> Option<Disk> {
        self.fullest.clone().filter(|disk| disk.free < config.retention_free + FREE_MARGIN)
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, percent) = (self.path.to_string_lossy(), (self.free * 100.0).floor());
        write!(f, "{} on broker {} has only {percent}% free", printable(&path), self.broker)
    }
}
