//! Replication factors, which JMX shows only for the partitions that are led here.

use std::collections::HashMap;

use crate::{collect::Round, series::Labels};

pub(super) struct ReplicationFactors<'a> {
    replicas: &'a [(Labels, f64)],
    by_topic: HashMap<&'a str, f64>,
    /// It is used for a topic that has no leader here.
    mean: Option<f64>,
}

impl<'a> ReplicationFactors<'a> {
    pub(super) fn read(round: &'a Round) -> Option<Self> {
        let replicas = round.readings.all("kafka.replica.factor")?;
        let mut by_topic = HashMap::new();
        let mut led = 0.0;
        let mut copies = 0.0;
        // The listener gives the replicas of a topic together, with the same labels.
        for alike in replicas.chunk_by(PartialEq::eq).filter(|alike| alike[0].1 > 0.0) {
            let (labels, count) = &alike[0];
            // A partition that is being moved has more replicas than it will keep.
            let least = by_topic.entry(labels.get("topic")?).or_insert(*count);
            *least = count.min(*least);
            led += alike.len() as f64;
            copies += count * alike.len() as f64;
        }
        Some(Self { replicas, by_topic, mean: (led > 0.0).then(|| copies / led) })
    }

    pub(super) fn of(&self, labels: &Labels) -> Option<f64> {
        labels.get("topic").and_then(|topic| self.by_topic.get(topic).copied()).or(self.mean)
    }

    /// Each replica has an equal chance to lead. It is unknown on a broker that leads nothing.
    pub(super) fn fair_leaders(&self) -> Option<(Labels, f64)> {
        self.mean?;
        let factors = self.replicas.iter().filter_map(|(labels, _)| self.of(labels));
        Some((Labels::default(), factors.map(f64::recip).sum()))
    }
}
