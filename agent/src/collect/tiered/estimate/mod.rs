//! The estimate: the rolls that the agent has watched, less the uploads.

mod ledger;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ledger::{Ledger, Log, Seen};

use super::{Names, lag::Lags, settings::Topics, transactions};
use crate::{
    collect::{Round, capacity::REPLICA_SIZE, partition_of},
    series::Labels,
};

const LEADS: &str = "kafka.partition.replicas";
const SIZE: &str = "kafka.log.size";
const SEGMENTS: &str = "kafka.log.segment.count";
const JVM_START: &str = "kafka.tiered.jvm.start";

/// Beyond those that the catalog names.
pub(super) const INPUTS: [&str; 5] = [LEADS, SIZE, REPLICA_SIZE, SEGMENTS, JVM_START];

#[derive(Default)]
pub(super) struct Estimate {
    /// Those for which the inputs are read.
    pub topics: Arc<Names>,
    ledgers: BTreeMap<Arc<str>, Ledger>,
    jvm_start: Option<f64>,
    has_begun: bool,
}

impl Estimate {
    pub(super) fn update(&mut self, round: Round, topics: &Topics, interval: Duration) -> Lags {
        let readings = round.readings;
        if let Some(start) = readings.value(JVM_START)
            && self.jvm_start.replace(start).is_some_and(|earlier| earlier != start)
        {
            // Uploads went uncounted. What still waits is tried again, and so shows again.
            self.ledgers.clear();
        }
        self.ledgers.retain(|topic, _| topics.tiered.contains_key(topic));

        let values = |name| readings.get(name).into_iter().flat_map(|reading| &reading.values);
        let copies = |name| -> BTreeMap<&str, f64> {
            let copies = values(name).filter(|(labels, _)| labels.get("operation") == Some("copy"));
            copies.filter_map(|(labels, value)| Some((labels.get("topic")?, *value))).collect()
        };
        let (copied, requests, errors) = (
            copies("kafka.tiered.topic.io"),
            copies("kafka.tiered.topic.request.count"),
            copies("kafka.tiered.topic.request.failed"),
        );
        let in_transaction: Vec<_> =
            values(transactions::INPUT).filter_map(|(labels, _)| labels.get("topic")).collect();
        let mut logs = logs(round);

        let blind = readings.all("kafka.tiered.topic.request.count").is_none();
        let first = !std::mem::replace(&mut self.has_begun, true) && !topics.tiered.is_empty();
        let mut lags = Lags { partial: blind || first, ..Lags::default() };
        for (topic, &due) in &topics.tiered {
            let figure = |of: &BTreeMap<&str, f64>| of.get(&**topic).map_or(0, |&n| n as u64);
            let asked = self.topics.contains(topic);
            let logs = logs.as_mut().filter(|_| asked);
            let seen = Seen {
                at: round.at,
                logs: logs.and_then(|logs| logs.remove(topic).unwrap_or(Some(BTreeMap::new()))),
                copied: figure(&copied) > 0,
                requests: figure(&requests),
                errors: figure(&errors),
                at_rest: readings.value("kafka.tiered.copier.idle") == Some(1.0)
                    && !in_transaction.contains(&&**topic),
                due,
                task_interval: interval,
            };
            let led = seen.logs.as_ref().is_none_or(|logs| !logs.is_empty());
            let ledger = self.ledgers.entry(topic.clone()).or_default();
            let lag = ledger.update(seen);
            if asked && led {
                lags.topics.insert(topic.clone(), lag);
            }
        }
        self.topics = Arc::new(topics.tiered.keys().cloned().collect());
        lags
    }
}

/// By topic, the partitions led here; `None` for a topic with one that could not be read.
type Logs = BTreeMap<Arc<str>, Option<BTreeMap<i32, Log>>>;

fn logs(round: Round) -> Option<Logs> {
    let by_partition = |name| -> Option<BTreeMap<&Labels, u64>> {
        let values = round.readings.get(name)?.values.iter();
        Some(values.map(|(labels, value)| (labels, *value as u64)).collect())
    };
    let (sizes, counts) = (by_partition(SIZE)?, by_partition(SEGMENTS)?);
    let mut logs = Logs::new();
    for (labels, _) in round.readings.all(LEADS)? {
        let Some(id) = partition_of(labels) else { continue };
        let topic = logs.entry(id.topic).or_insert(Some(BTreeMap::new()));
        match (topic, sizes.get(labels).zip(counts.get(labels))) {
            (Some(topic), Some((&bytes, &segments))) => {
                topic.insert(id.index, Log { bytes, segments });
            }
            (topic, _) => *topic = None,
        }
    }
    Some(logs)
}
