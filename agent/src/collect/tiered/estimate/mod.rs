//! Estimates the copy lag as the rolls that the agent has seen minus the uploads, and at least what
//! Kafka's offsets show.

mod lower_bound;
mod pending;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lower_bound::{LowerBound, PartitionSample};
pub(super) use lower_bound::{OffsetsByPartition, positions};
use pending::{LogSize, PendingSegments, TopicSample};

use super::{
    Names,
    lag::{CopyLag, CopyLags},
    settings::{TieredTopics, UploadDue},
    transactions,
};
use crate::{
    collect::{Round, capacity::REPLICA_SIZE, partition_of},
    kafka::PartitionId,
    series::Labels,
};

const LEADS: &str = "kafka.partition.replicas";
const SIZE: &str = "kafka.log.size";
const SEGMENTS: &str = "kafka.log.segment.count";
const JVM_START: &str = "kafka.tiered.jvm.start";

/// The estimate needs these series in addition to the `needs` in the catalog.
pub(super) const INPUTS: [&str; 5] = [LEADS, SIZE, REPLICA_SIZE, SEGMENTS, JVM_START];

#[derive(Default)]
pub(super) struct LagEstimator {
    pub topics: Arc<Names>,
    pending: BTreeMap<Arc<str>, PendingSegments>,
    lower_bounds: BTreeMap<PartitionId, LowerBound>,
    jvm_start: Option<f64>,
    has_begun: bool,
}

impl LagEstimator {
    pub(super) fn update(
        &mut self,
        round: &Round,
        topics: &TieredTopics,
        interval: Duration,
        positions: &OffsetsByPartition,
    ) -> CopyLags {
        let readings = &round.readings;
        if let Some(start) = readings.value(JVM_START)
            && self.jvm_start.replace(start).is_some_and(|earlier| earlier != start)
        {
            // Uploads went uncounted. What still waits is tried again, and so shows again.
            self.pending.clear();
        }
        self.lower_bounds.retain(|id, _| topics.tiered.contains_key(&id.topic));
        self.pending.retain(|topic, _| topics.tiered.contains_key(topic));

        let values = |name| readings.get(name).into_iter().flat_map(|reading| &reading.values);
        let copies = |name| -> BTreeMap<&str, f64> {
            let copies = values(name).filter(|(labels, _)| labels.get("operation") == Some("copy"));
            copies.filter_map(|(labels, value)| Some((labels.get("topic")?, *value))).collect()
        };
        let copied = copies("kafka.tiered.topic.io");
        let requests = copies("kafka.tiered.topic.request.count");
        let errors = copies("kafka.tiered.topic.request.failed");
        let in_transaction: Vec<_> =
            values(transactions::INPUT).filter_map(|(labels, _)| labels.get("topic")).collect();
        let mut logs = logs(round);

        let is_unreadable = readings.all("kafka.tiered.topic.request.count").is_none();
        let first = !self.has_begun && !topics.tiered.is_empty();
        self.has_begun = true;
        let mut lags = CopyLags { partial: is_unreadable || first, ..CopyLags::default() };
        for (topic, &due) in &topics.tiered {
            let figure = |of: &BTreeMap<&str, f64>| of.get(&**topic).map_or(0, |&n| n as u64);
            let asked = self.topics.contains(topic);
            let logs = if asked { logs.as_mut() } else { None };
            let sample = TopicSample {
                at: round.at,
                logs: logs.and_then(|logs| logs.remove(topic).unwrap_or(Some(BTreeMap::new()))),
                copied: figure(&copied) > 0,
                requests: figure(&requests),
                errors: figure(&errors),
                copier_idle: readings.value("kafka.tiered.copier.idle") == Some(1.0)
                    && !in_transaction.contains(&&**topic),
                due,
                task_interval: interval,
            };
            let led = sample.logs.as_ref().is_none_or(|logs| !logs.is_empty());
            let segment_bytes = topics.segment_bytes(topic);
            let lower_bound =
                topic_lower_bound(&mut self.lower_bounds, topic, &sample, segment_bytes, positions);
            let watched = self.pending.entry(topic.clone()).or_default().update(sample);
            let lag = match lower_bound {
                None => None,
                Some(lower_bound) if lower_bound.bytes == 0 => watched,
                Some(lower_bound) => Some(watched.unwrap_or_default().at_least(lower_bound)),
            };
            if asked && led {
                lags.topics.insert(topic.clone(), lag);
            }
        }
        self.topics = Arc::new(topics.tiered.keys().cloned().collect());
        lags
    }
}

/// Sums a topic's partitions. Returns `None` if one was waiting and now has no position.
fn topic_lower_bound(
    lower_bounds: &mut BTreeMap<PartitionId, LowerBound>,
    topic: &Arc<str>,
    sample: &TopicSample,
    segment_bytes: Option<u64>,
    positions: &OffsetsByPartition,
) -> Option<CopyLag> {
    let mut sum = CopyLag::default();
    // A segment that is held back on purpose looks the same in the offsets.
    let (UploadDue::AtOnce, Some(segment_bytes), Some(logs)) =
        (sample.due, segment_bytes, &sample.logs)
    else {
        return Some(sum);
    };
    for (&index, &log) in logs {
        let id = PartitionId { topic: topic.clone(), index };
        let Some(&position) = positions.get(&id) else {
            if lower_bounds.get(&id).is_some_and(LowerBound::was_waiting) {
                return None;
            }
            continue;
        };
        sum.add(lower_bounds.entry(id).or_default().update(PartitionSample {
            at: sample.at,
            position,
            log,
            segment_bytes,
            copier_idle: sample.copier_idle,
            task_interval: sample.task_interval,
        }));
    }
    Some(sum)
}

/// The partitions led here, by topic. A topic has `None` if one of them could not be read.
type Logs = BTreeMap<Arc<str>, Option<BTreeMap<i32, LogSize>>>;

fn logs(round: &Round) -> Option<Logs> {
    let by_partition = |name| -> Option<BTreeMap<&Labels, u64>> {
        let values = round.readings.get(name)?.values.iter();
        Some(values.map(|(labels, value)| (labels, *value as u64)).collect())
    };
    let sizes = by_partition(SIZE)?;
    let counts = by_partition(SEGMENTS)?;
    let mut logs = Logs::new();
    for (labels, _) in round.readings.all(LEADS)? {
        let Some(id) = partition_of(labels) else { continue };
        let topic = logs.entry(id.topic).or_insert(Some(BTreeMap::new()));
        match (topic, sizes.get(labels).zip(counts.get(labels))) {
            (Some(topic), Some((&bytes, &segments))) => {
                topic.insert(id.index, LogSize { bytes, segments });
            }
            (topic, _) => *topic = None,
        }
    }
    Some(logs)
}
