//! The copy lag, whether exact or estimated, and the series that report it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    collect::Round,
    kafka::PartitionId,
    series::{Coverage, Labels, Reading},
};

/// The copy lag of a partition or of a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CopyLag {
    pub bytes: u64,
    /// The oldest segment has waited this long.
    pub age: Duration,
    /// The agent has seen it wait this long with no upload ending.
    pub stall: Duration,
    /// These bytes were already waiting when the agent first looked.
    pub backlog: u64,
    /// This many partitions have something waiting.
    pub partitions: usize,
}

impl CopyLag {
    pub(super) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.age = self.age.max(other.age);
        self.stall = self.stall.max(other.stall);
        self.backlog += other.backlog;
        self.partitions += other.partitions;
    }

    /// Combines two lower bounds on the same lag.
    pub(super) fn at_least(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            age: self.age.max(other.age),
            stall: self.stall.max(other.stall),
            backlog: self.backlog.max(other.backlog),
            partitions: self.partitions.max(other.partitions),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CopyLags {
    /// These are the tiered topics with a partition led here. `None` means unknown.
    pub topics: BTreeMap<Arc<str>, Option<CopyLag>>,
    /// Only the partitions with something waiting are listed.
    pub partitions: Vec<(PartitionId, CopyLag)>,
    /// There may be more topics.
    pub partial: bool,
    pub error: Option<super::exact::CountError>,
}

impl CopyLags {
    /// One unknown partition makes its topic unknown, because a partial sum would look complete.
    pub(super) fn add(&mut self, id: &PartitionId, lag: Option<CopyLag>) {
        let topic = self.topics.entry(id.topic.clone()).or_insert(Some(CopyLag::default()));
        match (topic, lag) {
            (Some(sum), Some(lag)) => sum.add(lag),
            (topic, _) => *topic = None,
        }
        if let Some(lag) = lag.filter(|lag| lag.bytes > 0) {
            self.partitions.push((id.clone(), lag));
        }
    }

    pub(super) fn readings(&self, round: &Round) -> Vec<Reading> {
        let partial = self.partial || self.topics.values().any(Option::is_none);
        let coverage = if partial { Coverage::Partial } else { Coverage::Complete };
        let topic = |name: &Arc<str>| Labels::new([("topic", name.clone())]);
        let known = self.topics.iter().filter_map(|(name, lag)| Some((topic(name), (*lag)?)));
        let topics = Vec::from_iter(known);
        let labels = |id: &PartitionId| {
            Labels::new([("topic", id.topic.clone()), ("partition", id.index.to_string().into())])
        };
        let partitions = Vec::from_iter(self.partitions.iter().map(|(id, lag)| (labels(id), *lag)));

        let reading = |name, lags: &[(Labels, CopyLag)], figure: fn(&CopyLag) -> f64| {
            let values = lags.iter().map(|(labels, lag)| (labels.clone(), figure(lag)));
            Reading::new(round.catalog.metric(name), coverage, values)
        };
        let age = |lag: &CopyLag| lag.age.as_secs_f64();
        vec![
            reading("kafka.tiered.copy.lag", &topics, |lag| lag.bytes as f64),
            reading("kafka.tiered.copy.lag.age", &topics, age),
            reading("kafka.tiered.copy.stall", &topics, |lag| lag.stall.as_secs_f64()),
            reading("kafka.tiered.copy.backlog", &topics, |lag| lag.backlog as f64),
            reading("kafka.tiered.copy.waiting", &topics, |lag| lag.partitions as f64),
            reading("kafka.tiered.partition.copy.lag", &partitions, |lag| lag.bytes as f64),
            reading("kafka.tiered.partition.copy.lag.age", &partitions, age),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_the_sum_of_its_partitions_unless_one_is_unknown() {
        let lag =
            |bytes, age| CopyLag { bytes, age: Duration::from_secs(age), ..CopyLag::default() };
        let mut lags = CopyLags::default();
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
