//! The bytes that reassignments have still to copy here: each source's size minus our copy's.

use std::collections::{BTreeMap, BTreeSet};

use super::sizes::{self, ReplicaCopy};
use crate::{
    collect::{KafkaRound, Round, SourceOutput},
    kafka::{Broker, Client, LogDir, PartitionId, Result},
    series::{Labels, Reading},
};

const NAME: &str = "kafka.reassignment.remaining";

/// The leader's size of each partition that is coming from another broker.
type LeaderSizes = BTreeMap<PartitionId, f64>;

#[derive(Default)]
pub(crate) struct Reassignments {
    /// A throttled reassignment copies nothing in some rounds, although it is not finished.
    in_progress: bool,
}

impl Reassignments {
    /// Asks Kafka nothing until JMX shows that a reassignment copies bytes.
    pub(crate) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        dirs: &[LogDir],
    ) -> Result<SourceOutput> {
        if !round.wanted.contains(NAME) {
            return Ok(SourceOutput::default());
        }
        let flows = round.readings.all("kafka.reassignment.io");
        let (Some(flows), Some(id)) = (flows, round.node.node_id) else {
            return Ok(SourceOutput::default());
        };
        self.in_progress |=
            flows.iter().any(|(way, bytes)| way.get("direction") == Some("in") && *bytes > 0.0);
        let mut sources = BTreeMap::new();
        if self.in_progress {
            let mut all = round.client.reassignments().await?;
            all.retain(|_, reassignment| reassignment.adding.contains(&id));
            let incoming = Vec::from_iter(all.into_keys());
            self.in_progress = !incoming.is_empty();
            sources = leaders_sizes(round.client, &incoming).await?;
            if sources.len() != incoming.len() {
                return Ok(SourceOutput::default());
            }
        }
        Ok(remaining(round, dirs, sources).into_iter().collect())
    }
}

async fn leaders_sizes(client: &Client, partitions: &[PartitionId]) -> Result<LeaderSizes> {
    let names: BTreeSet<_> = partitions.iter().map(|id| &*id.topic).collect();
    let topics = client.topics(Some(&Vec::from_iter(names))).await?;
    let leader =
        |id: &PartitionId| topics.get(&id.topic)?.as_ref().ok()?.partitions.get(&id.index)?.leader;
    let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
    for (leader, id) in partitions.iter().filter_map(|id| Some((leader(id)?, id))) {
        by_leader.entry(leader).or_default().push(id.clone());
    }
    let mut sizes = BTreeMap::new();
    for (leader, led) in by_leader {
        let dirs = client.log_dirs_of(Broker::Id(leader), &led).await?;
        let replicas = dirs.into_iter().flat_map(|dir| dir.replicas).filter(|each| !each.future);
        sizes.extend(replicas.map(|each| (each.partition, each.bytes as f64)));
    }
    Ok(sizes)
}

pub(super) fn remaining(round: &Round, dirs: &[LogDir], sources: LeaderSizes) -> Option<Reading> {
    let online = dirs.iter().filter(|dir| dir.error.is_none());
    let mut sums: BTreeMap<_, _> = online.map(|dir| (&dir.path, 0.0)).collect();
    let copies = dirs.iter().flat_map(|dir| &dir.replicas);
    if !sources.is_empty() || copies.clone().any(|each| each.future) {
        let sizes = copies.map(|each| ((each.partition.clone(), each.future), each.bytes as f64));
        let sizes = BTreeMap::from_iter(sizes);
        let places = sizes::dir_of_copies(dirs);
        let size = |copy: &ReplicaCopy| sizes.get(copy).copied().unwrap_or(0.0);
        let futures = sizes.keys().filter(|(_, future)| *future);
        let between_dirs = futures.map(|copy| (copy.clone(), size(&(copy.0.clone(), false))));
        let from_leaders = sources.into_iter().map(|(id, whole)| ((id, false), whole));
        for (copy, whole) in from_leaders.chain(between_dirs) {
            *sums.get_mut(&places.get(&copy)?.path)? += (whole - size(&copy)).max(0.0);
        }
    }
    let values = sums
        .into_iter()
        .map(|(dir, bytes)| (Labels::new([("log_dir", dir.to_string_lossy())]), bytes));
    (!dirs.is_empty()).then(|| round.complete(NAME, values))
}
