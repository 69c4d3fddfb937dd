//! How much the moves under way have still to bring here: each source's size, less our copy's.

use std::collections::{BTreeMap, BTreeSet};

use super::sizes::{self, Copy};
use crate::{
    collect::{Found, Pause, Round},
    kafka::{Broker, Client, Error, LogDir, PartitionId},
    series::{Labels, Reading},
};

const NAME: &str = "kafka.reassignment.remaining";

const PAUSED: &str = "a broker that replicas are moving from gave no answer about its log dirs, so \
                      it is left alone for a while; check its disks";

#[derive(Default)]
pub(crate) struct Moves {
    /// A throttled move brings nothing in some rounds, and is not over for that.
    under_way: bool,
    /// Replicas are often moved off a broker because its disk is failing.
    pause: Pause,
}

impl Moves {
    /// Asks Kafka nothing until JMX shows that a move brings bytes.
    pub(crate) async fn read(
        &mut self,
        client: &Client,
        round: Round<'_>,
        dirs: &[LogDir],
    ) -> Result<Found, Error> {
        let flows =
            round.readings.all("kafka.reassignment.io").filter(|_| round.wanted.contains(NAME));
        let (Some(flows), Some(id)) = (flows, round.node.node_id) else {
            return Ok(Found::default());
        };
        self.under_way |=
            flows.iter().any(|(way, bytes)| way.get("direction") == Some("in") && *bytes > 0.0);
        let mut sources = BTreeMap::new();
        if self.under_way {
            let moves = client.reassignments().await?.into_iter();
            let incoming: Vec<_> =
                moves.filter(|(_, each)| each.adding.contains(&id)).map(|(id, _)| id).collect();
            self.under_way = !incoming.is_empty();
            if self.under_way && self.pause.lasts(round.at) {
                return Ok(Found::warning(PAUSED));
            }
            match self.pause.unless_answered(round.at, leaders_sizes(client, &incoming)).await? {
                sizes if sizes.len() == incoming.len() => sources = sizes,
                _ => return Ok(Found::default()),
            }
        }
        Ok(remaining(round, dirs, sources).into_iter().collect())
    }
}

async fn leaders_sizes(
    client: &Client,
    partitions: &[PartitionId],
) -> Result<BTreeMap<PartitionId, f64>, Error> {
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

/// `sources` has the leader's size of each partition that is coming from another broker.
pub(super) fn remaining(
    round: Round,
    dirs: &[LogDir],
    sources: BTreeMap<PartitionId, f64>,
) -> Option<Reading> {
    let online = dirs.iter().filter(|dir| dir.error.is_none());
    let mut sums: BTreeMap<_, _> = online.map(|dir| (&dir.path, 0.0)).collect();
    let copies = dirs.iter().flat_map(|dir| &dir.replicas);
    if !sources.is_empty() || copies.clone().any(|each| each.future) {
        let sizes = copies.map(|each| ((each.partition.clone(), each.future), each.bytes as f64));
        let (sizes, places) = (BTreeMap::from_iter(sizes), sizes::dir_of_copies(dirs));
        let size = |copy: &Copy| sizes.get(copy).copied().unwrap_or(0.0);
        let futures = sizes.keys().filter(|(_, future)| *future);
        let between_dirs = futures.map(|copy| (copy.clone(), size(&(copy.0.clone(), false))));
        for (copy, whole) in
            sources.into_iter().map(|(id, whole)| ((id, false), whole)).chain(between_dirs)
        {
            *sums.get_mut(&places.get(&copy)?.path)? += (whole - size(&copy)).max(0.0);
        }
    }
    let values = sums
        .into_iter()
        .map(|(dir, bytes)| (Labels::new([("log_dir", dir.to_string_lossy())]), bytes));
    (!dirs.is_empty()).then(|| round.complete(NAME, values))
}
