//! How many replicas each topic has, and in how many racks.

use std::collections::{BTreeMap, BTreeSet};

use super::{attempt, reading};
use crate::{
    collect::{KafkaRound, Round, SourceOutput, listener::topology::Topology},
    kafka::{Result, Topic},
    series::{Gap, Labels, Reading, Timestamp},
};

const FACTOR: &str = "kafka.topic.replication.factor";
const TOPIC_RACKS: &str = "kafka.topic.racks";
const RACKS: &str = "kafka.cluster.racks";
const BROKERS: &str = "kafka.cluster.brokers";
const NAMES: [&str; 4] = [FACTOR, TOPIC_RACKS, RACKS, BROKERS];

/// The most brokers whose racks are remembered.
const MAX_BROKERS: usize = 10_000;

type Racks = BTreeMap<i32, Option<String>>;

#[derive(Default)]
pub(super) struct Placement {
    /// Metadata leaves out a broker that is down, so its rack is remembered.
    racks: Racks,
    /// These are computed once for each time that the topology was read.
    readings: Option<(Timestamp, Vec<Reading>)>,
}

impl Placement {
    pub(super) async fn read(
        &mut self,
        round: &KafkaRound<'_>,
        topology: &Topology,
    ) -> SourceOutput {
        if !NAMES.iter().any(|name| round.wanted.contains(name)) {
            return SourceOutput::default();
        }
        let (_, mut output) = attempt(round, "racks", self.update(round, topology)).await;
        for known in self.readings.iter().flat_map(|(_, readings)| readings) {
            let mut known = known.clone();
            let is_about_topics = matches!(&*known.metric.name, FACTOR | TOPIC_RACKS);
            if is_about_topics && let Some(gap) = topology.gap(round) {
                known.mark_partial(gap);
            }
            output.readings.push(known);
        }
        output
    }

    async fn update(&mut self, round: &KafkaRound<'_>, topology: &Topology) -> Result<()> {
        let Some(placed_at) = topology.placed_at() else { return Ok(()) };
        if self.readings.as_ref().is_none_or(|(at, _)| *at != placed_at) {
            self.readings = None;
            let cluster = round.client.cluster().await?;
            let live = cluster.brokers.keys().map(|id| (*id, cluster.racks.get(id).cloned()));
            self.readings = Some((placed_at, self.compute(round, topology, live.collect())));
        }
        Ok(())
    }

    fn compute(&mut self, round: &Round, topology: &Topology, live: Racks) -> Vec<Reading> {
        let racks = BTreeSet::from_iter(live.values().flatten()).len();
        let mut readings =
            vec![round.single(RACKS, racks as f64), round.single(BROKERS, live.len() as f64)];
        if self.racks.len() > MAX_BROKERS {
            self.racks.clear();
        }
        self.racks.extend(live);

        let (mut factors, mut spreads, mut gap) = (Vec::new(), Vec::new(), None);
        for id in topology.led.iter().filter(|id| id.index == 0) {
            let Some(topic) = topology.topics.get(&id.topic) else { continue };
            let labels = Labels::new([("topic", id.topic.clone())]);
            let factor = topic.partitions.values().map(|each| each.replicas.len()).min();
            factors.extend(factor.map(|factor| (labels.clone(), factor as f64)));
            match fewest_racks(topic, &self.racks) {
                Ok(fewest) => spreads.extend(fewest.map(|fewest| (labels, fewest as f64))),
                Err(unknown) => gap = Some(unknown),
            }
        }
        readings.push(reading(round, FACTOR, factors, None));
        readings.push(reading(round, TOPIC_RACKS, spreads, gap));
        readings
    }
}

/// Returns `None` if one of the topic's brokers has no rack, and a gap if one has not been seen.
fn fewest_racks(topic: &Topic, racks: &Racks) -> Result<Option<usize>, Gap> {
    let mut brokers = topic.partitions.values().flat_map(|each| &each.replicas);
    if brokers.clone().any(|broker| racks.get(broker) == Some(&None)) {
        return Ok(None);
    }
    if brokers.any(|broker| !racks.contains_key(broker)) {
        return Err(Gap::Unreadable);
    }
    let spread = |replicas: &[i32]| BTreeSet::from_iter(replicas.iter().map(|id| &racks[id])).len();
    Ok(topic.partitions.values().map(|each| spread(&each.replicas)).min())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Partition;

    fn fewest(partitions: &[&[i32]]) -> Result<Option<usize>, Gap> {
        let racks = [(1, Some("a")), (2, Some("a")), (3, Some("b")), (4, None)];
        let racks = racks.map(|(id, rack)| (id, rack.map(String::from))).into();
        let partitions = partitions.iter().map(|replicas| Partition {
            leader: None,
            replicas: replicas.to_vec(),
            isr: Vec::new(),
            offline: Vec::new(),
        });
        fewest_racks(&Topic { id: 0, partitions: (0..).zip(partitions).collect() }, &racks)
    }

    #[test]
    fn a_topic_has_the_racks_of_its_worst_partition() {
        assert_eq!(fewest(&[&[1, 3], &[3, 2]]), Ok(Some(2)));
        assert_eq!(fewest(&[&[1, 3], &[1, 2]]), Ok(Some(1)));
    }

    #[test]
    fn a_broker_without_a_rack_differs_from_one_that_was_never_seen() {
        assert_eq!(fewest(&[&[1, 9], &[4]]), Ok(None));
        assert_eq!(fewest(&[&[1, 9]]), Err(Gap::Unreadable));
    }
}
