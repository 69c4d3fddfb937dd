//! What waits for upload, however that was found out, and the series that say so.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    collect::Round,
    kafka::PartitionId,
    series::{Coverage, Labels, Reading},
};

pub(super) const SERIES: [&str; 7] = [
    "kafka.tiered.copy.lag",
    "kafka.tiered.copy.lag.age",
    "kafka.tiered.copy.stall",
    "kafka.tiered.copy.backlog",
    "kafka.tiered.copy.waiting",
    "kafka.tiered.partition.copy.lag",
    "kafka.tiered.partition.copy.lag.age",
];

/// Of a partition, or of a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lag {
    pub bytes: u64,
    /// How long the oldest segment has waited.
    pub age: Duration,
    /// How long the agent has watched it wait with no upload ending.
    pub stall: Duration,
    /// The bytes that were already waiting when the agent first looked.
    pub backlog: u64,
    /// Those with something waiting.
    pub partitions: usize,
}

impl Lag {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.age = self.age.max(other.age);
        self.stall = self.stall.max(other.stall);
        self.backlog += other.backlog;
        self.partitions += other.partitions;
    }
}

#[derive(Debug, Default)]
pub(super) struct Lags {
    /// The tiered topics with a partition led here. `None` is unknown.
    pub topics: BTreeMap<Arc<str>, Option<Lag>>,
    /// Only those with something waiting.
    pub partitions: Vec<(PartitionId, Lag)>,
    /// There may be more topics.
    pub partial: bool,
    /// Why some are unknown.
    pub warning: Option<String>,
}

impl Lags {
    /// One unknown partition makes its topic unknown, since a smaller sum would pass for the truth.
    pub(super) fn add(&mut self, id: &PartitionId, lag: Option<Lag>) {
        let topic = self.topics.entry(id.topic.clone()).or_insert(Some(Lag::default()));
        match (topic, lag) {
            (Some(sum), Some(lag)) => sum.add(lag),
            (topic, _) => *topic = None,
        }
        self.partitions.extend(lag.filter(|lag| lag.bytes > 0).map(|lag| (id.clone(), lag)));
    }

    pub(super) fn readings(&self, round: Round) -> [Reading; SERIES.len()] {
        let partial = self.partial || self.topics.values().any(Option::is_none);
        let coverage = if partial { Coverage::Partial } else { Coverage::Complete };
        let topics = self.topics.iter();
        let topics: Vec<_> = topics
            .filter_map(|(topic, lag)| Some((Labels::new([("topic", topic.clone())]), (*lag)?)))
            .collect();
        let labels = |id: &PartitionId| {
            Labels::new([("topic", id.topic.clone()), ("partition", id.index.to_string().into())])
        };
        let partitions: Vec<_> =
            self.partitions.iter().map(|(id, lag)| (labels(id), *lag)).collect();

        let reading = |name, lags: &[(Labels, Lag)], figure: fn(&Lag) -> f64| {
            let values = lags.iter().map(|(labels, lag)| (labels.clone(), figure(lag)));
            Reading::new(round.catalog.metric(name), coverage, values)
        };
        let [bytes, age, stall, backlog, waiting, partition_bytes, partition_age] = SERIES;
        [
            reading(bytes, &topics, |lag| lag.bytes as f64),
            reading(age, &topics, |lag| lag.age.as_secs_f64()),
            reading(stall, &topics, |lag| lag.stall.as_secs_f64()),
            reading(backlog, &topics, |lag| lag.backlog as f64),
            reading(waiting, &topics, |lag| lag.partitions as f64),
            reading(partition_bytes, &partitions, |lag| lag.bytes as f64),
            reading(partition_age, &partitions, |lag| lag.age.as_secs_f64()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_the_sum_of_its_partitions_unless_one_is_unknown() {
        let lag = |bytes, age| Lag { bytes, age: Duration::from_secs(age), ..Lag::default() };
        let mut lags = Lags::default();
        for (topic, index, lag) in [
            ("a", 0, Some(lag(5, 9))),
            ("a", 1, Some(lag(7, 2))),
            ("b", 0, None),
            ("b", 1, Some(lag(0, 0))),
        ] {
            lags.add(&PartitionId::new(topic, index), lag);
        }
        assert_eq!([lags.topics["a"], lags.topics["b"]], [Some(lag(12, 9)), None]);
        assert_eq!(lags.partitions.len(), 2);
    }
}
