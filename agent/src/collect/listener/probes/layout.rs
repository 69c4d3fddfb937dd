//! Where the probe topic's replicas belong, and which brokers an agent probes.

use std::collections::{BTreeMap, BTreeSet};

use crate::kafka::Topic;

/// A broker with a hung disk loses a request handler to each agent that probes it. Two peers are
/// the least that let one of them show that the agent's own network works.
const PEERS: usize = 2;
/// The topic survives the loss of two brokers, as the topics beside it usually do.
const REPLICAS: usize = 3;

/// The brokers that are alive, with their racks.
pub(super) type Brokers = BTreeMap<i32, Option<String>>;

/// How the topic differs from the cluster.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mismatch {
    Missing,
    /// There are more brokers than partitions, and one has no replica.
    BrokerAdded,
    /// There are fewer brokers than partitions, and their replicas were moved off them.
    BrokerRemoved,
    /// These brokers have replicas, and are not alive.
    BrokersAway(BTreeSet<i32>),
}

/// The brokers that follow `here`, so each broker has as many agents that probe it.
pub(super) fn peers(brokers: &Brokers, here: i32) -> Vec<i32> {
    let ring = ring(brokers);
    let Some(place) = ring.iter().position(|&id| id == here) else { return Vec::new() };
    after(&ring, place).take(PEERS).collect()
}

/// A partition for each broker, with its followers in other racks.
pub(super) fn replicas(brokers: &Brokers) -> Vec<Vec<i32>> {
    let ring = ring(brokers);
    let each = ring.iter().enumerate().map(|(place, &leader)| {
        let mut chosen = vec![leader];
        for needs_new_rack in [true, false] {
            for id in after(&ring, place) {
                let is_taken = |other: &i32| {
                    *other == id || (needs_new_rack && brokers[other] == brokers[&id])
                };
                if chosen.len() < REPLICAS && !chosen.iter().any(is_taken) {
                    chosen.push(id);
                }
            }
        }
        chosen
    });
    each.collect()
}

/// Where the replicas are is not judged, so an operator's reassignment stands. A broker that is
/// being emptied gets no replica back.
pub(super) fn mismatch(brokers: &Brokers, topic: Option<&Topic>, here: i32) -> Option<Mismatch> {
    let Some(topic) = topic else { return Some(Mismatch::Missing) };
    let partitions = || topic.partitions.values();
    let holders = BTreeSet::from_iter(partitions().flat_map(|it| it.replicas.iter().copied()));
    let away = BTreeSet::from_iter(holders.iter().copied().filter(|id| !brokers.contains_key(id)));
    if !away.is_empty() {
        // Only the few agents that would raise a finding about the topic look into it.
        let mut own = partitions().filter(|it| it.leader.is_none_or(|leader| leader == here));
        let is_concerned = own.any(|it| it.replicas.iter().any(|id| away.contains(id)));
        return is_concerned.then_some(Mismatch::BrokersAway(away));
    }
    if brokers.len() < topic.partitions.len() {
        return Some(Mismatch::BrokerRemoved);
    }
    (brokers.len() > topic.partitions.len().max(holders.len())).then_some(Mismatch::BrokerAdded)
}

/// The racks take turns.
fn ring(brokers: &Brokers) -> Vec<i32> {
    let mut counts = BTreeMap::<_, usize>::new();
    let mut places = Vec::from_iter(brokers.iter().map(|(&id, rack)| {
        let count = counts.entry(rack).or_default();
        *count += 1;
        (*count, rack, id)
    }));
    places.sort();
    places.into_iter().map(|(.., id)| id).collect()
}

fn after(ring: &[i32], place: usize) -> impl Iterator<Item = i32> {
    ring[place + 1..].iter().chain(&ring[..place]).copied()
}
