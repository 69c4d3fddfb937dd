//! Replication factors, which JMX shows only for the partitions that are led here.

use std::collections::BTreeMap;

use crate::{collect::Round, series::Labels};

pub(super) struct Factors<'a> {
    replicas: &'a [(Labels, f64)],
    by_topic: BTreeMap<&'a str, f64>,
    /// Stands in for the factor of a topic that has no leader here.
    usual: Option<f64>,
}

impl<'a> Factors<'a> {
    pub(super) fn read(round: Round<'a>) -> Option<Self> {
        let replicas = round.readings.all("kafka.replica.factor")?;
        let mut by_topic = BTreeMap::new();
        let (mut led, mut copies) = (0.0, 0.0);
        for (labels, count) in replicas.iter().filter(|(_, count)| *count > 0.0) {
            // A partition that is being moved has more replicas than it will keep.
            let least = by_topic.entry(labels.get("topic")?).or_insert(*count);
            *least = count.min(*least);
            (led, copies) = (led + 1.0, copies + count);
        }
        Some(Self { replicas, by_topic, usual: (led > 0.0).then(|| copies / led) })
    }

    pub(super) fn of(&self, labels: &Labels) -> Option<f64> {
        labels.get("topic").and_then(|topic| self.by_topic.get(topic).copied()).or(self.usual)
    }

    /// Each replica has an even chance to lead. There is no telling on a broker that leads nothing.
    pub(super) fn fair_leaders(&self) -> Option<(Labels, f64)> {
        self.usual?;
        let chances =
            self.replicas.iter().filter_map(|(labels, _)| self.of(labels)).map(f64::recip);
        Some((Labels::default(), chances.sum()))
    }
}
