//! Local bytes by partition, by topic, and by log dir.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::{
    collect::{Round, partition_of},
    kafka::{LogDir, PartitionId},
    series::{Coverage, Labels, Reading},
};

pub(crate) const REPLICA_SIZE: &str = "kafka.replica.size";
const BY_PARTITION: &str = "kafka.log.size";
const BY_DIR: &str = "kafka.log_dir.topic.size";

/// A replica, or with `true` its copy that is moving into another dir.
pub(super) type ReplicaCopy = (PartitionId, bool);

/// If any size is missing there are no sums, because a partial sum would look complete.
fn replicas<'a>(round: &'a Round) -> Option<impl Iterator<Item = &'a (Labels, f64)>> {
    Some(round.readings.all(REPLICA_SIZE)?.iter().filter(|(labels, _)| is_of_a_topic(labels)))
}

/// The metadata log has a bean like any other, but is no topic, and no log dir lists it.
fn is_of_a_topic(labels: &Labels) -> bool {
    labels.get("topic") != Some("__cluster_metadata")
}

pub(super) fn by_partition(round: &Round) -> Option<Reading> {
    if !round.wanted.contains(BY_PARTITION) {
        return None;
    }
    let copies = round.readings.get(REPLICA_SIZE)?;
    let admits = round.wanted.label_filter(BY_PARTITION);
    let all = copies.values.iter().filter(|(labels, _)| is_of_a_topic(labels) && admits(labels));
    let (moving, mut sizes): (Vec<_>, Vec<_>) =
        all.cloned().partition(|(labels, _)| labels.get("future").is_some());
    if !moving.is_empty() {
        let moving =
            moving.iter().map(|(labels, bytes)| (labels.only(&["topic", "partition"]), bytes));
        let moving = BTreeMap::from_iter(moving);
        for (labels, bytes) in &mut sizes {
            *bytes += moving.get(labels).map_or(0.0, |more| **more);
        }
    }
    Some(Reading::new(round.catalog.metric(BY_PARTITION), copies.coverage, sizes))
}

pub(super) fn dir_of_copies(dirs: &[LogDir]) -> BTreeMap<ReplicaCopy, &LogDir> {
    let copies = dirs.iter().flat_map(|dir| {
        dir.replicas.iter().map(move |each| ((each.partition.clone(), each.future), dir))
    });
    copies.collect()
}

pub(super) fn by_topic(round: &Round) -> Option<Reading> {
    let mut sums = HashMap::<&str, f64>::new();
    for (labels, bytes) in replicas(round)? {
        *sums.entry(labels.get("topic")?).or_default() += bytes;
    }
    let sums = sums.into_iter().sorted_unstable_by_key(|&(topic, _)| topic);
    let values = sums.map(|(topic, bytes)| (Labels::new([("topic", topic)]), bytes));
    Some(round.complete("kafka.topic.size", values))
}

pub(super) fn by_dir(round: &Round, dirs: &[LogDir]) -> Option<Reading> {
    if round.readings.all("kafka.log_dir.offline")?.len() < 2 {
        return Some(round.absent(BY_DIR));
    }
    let places = dir_of_copies(dirs);
    let mut coverage = Coverage::Complete;
    let mut sums = BTreeMap::<_, f64>::new();
    for (labels, bytes) in replicas(round)? {
        let Some(id) = partition_of(labels) else { continue };
        let copy = (id, labels.get("future").is_some());
        match places.get(&copy) {
            Some(dir) => *sums.entry((&dir.path, copy.0.topic)).or_default() += bytes,
            None => coverage = Coverage::Partial,
        }
    }
    let values = sums.into_iter().map(|((dir, topic), bytes)| {
        (Labels::new([("log_dir", dir.to_string_lossy().into()), ("topic", topic)]), bytes)
    });
    Some(Reading::new(round.catalog.metric(BY_DIR), coverage, values))
}
