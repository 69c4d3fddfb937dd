//! Finds out whether a fault keeps a topic's data on the disk, so that shorter retention frees nothing.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::Capacity;

pub(crate) const AHEAD: &str = "kafka.partition.timestamp.ahead";
pub(crate) const OLDEST: &str = "kafka.partition.oldest.age";
pub(crate) const UNCLEANABLE: &str = "kafka.cleaner.uncleanable.count";
pub(crate) const UNCLEANABLE_SIZE: &str = "kafka.cleaner.uncleanable.size";

const OVERDUE: &str = "overdue since";
/// With this value, `local.retention.ms` is the same as `retention.ms`.
const INHERITED: f64 = -2.0;

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads_latest([AHEAD, OLDEST, UNCLEANABLE, UNCLEANABLE_SIZE]);
}

pub(crate) struct Fault {
    pub cause: &'static str,
    /// This is a sentence for the summary, with no full stop.
    pub evidence: String,
    pub advice: String,
}

/// The settings of a topic that decide what leaves the disk.
pub(crate) struct Cleanup {
    pub compacts: bool,
    pub deletes: bool,
    /// These are the settings that limit the local log, by age and by size.
    pub keys: [&'static str; 2],
    retention: Option<Duration>,
}

impl Cleanup {
    /// A topic whose settings are unknown counts as one that deletes.
    pub(crate) fn of(round: &Round, topic: &str) -> Self {
        let text = |key| round.lookup_topic_setting::<String>(topic, key).seen();
        let is_on = |key| text(key).is_some_and(|value| value == "true");
        let millis = |key| round.lookup_topic_setting::<f64>(topic, key).seen();
        let policy = text("cleanup.policy").unwrap_or("delete".into());
        let keys = if is_on("remote.storage.enable") && !is_on("remote.log.copy.disable") {
            ["local.retention.ms", "local.retention.bytes"]
        } else {
            ["retention.ms", "retention.bytes"]
        };
        let own = millis(keys[0]).filter(|millis| *millis != INHERITED);
        let retention = own.or_else(|| millis("retention.ms"));
        Self {
            compacts: policy.contains("compact"),
            deletes: policy.contains("delete"),
            keys,
            retention: retention.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok()),
        }
    }
}

/// Returns a fault that explains why `bytes` of the topic stay in the dir.
pub(crate) fn fault(round: &Round, dir: &Labels, topic: &str, bytes: f64) -> Option<Fault> {
    let cleanup = Cleanup::of(round, topic);
    let uncleanable = if cleanup.compacts { uncleanable(round, dir, topic, bytes) } else { None };
    uncleanable.or_else(|| future_timestamps(round, topic, &cleanup))
}

fn uncleanable(round: &Round, dir: &Labels, topic: &str, bytes: f64) -> Option<Fault> {
    let count = round.query(UNCLEANABLE).matching_all(dir).above(0).answer().sum()?;
    round.request(UNCLEANABLE_SIZE, dir);
    let size = round.query(UNCLEANABLE_SIZE).matching_all(dir).answer().sum();
    // Kafka does not name the topic. The partitions that it gave up may be small ones of another.
    if size.is_some_and(|size| size < bytes / 4.0) {
        return None;
    }
    let waiting = size.map(|size| format!(", with {} waiting", human::bytes(size)));
    Some(Fault {
        cause: "uncleanable",
        evidence: format!(
            "{topic} is compacted, and the log cleaner has given up {} in this dir{}",
            human::count(count, "partition"),
            waiting.unwrap_or_default()
        ),
        advice: "Kafka neither compacts nor deletes such a partition, so a shorter retention frees nothing. Search the broker's log-cleaner.log for \"as uncleanable\", and see the compaction-stalled finding. Until that is fixed, grow the disk or move other partitions away.".into(),
    })
}

fn future_timestamps(round: &Round, topic: &str, cleanup: &Cleanup) -> Option<Fault> {
    let retention = cleanup.retention.filter(|_| cleanup.deletes)?;
    round.request(AHEAD, [("topic", topic)]);
    // A clock that is a little wrong delays each deletion only a little.
    let least = (retention / 4).max(grace(round));
    let ahead = round.query(AHEAD).matching("topic", topic).above(least.as_secs_f64()).top(1);
    let ahead = ahead.answer().seen().pop()?;
    let [by_age, by_size] = cleanup.keys;
    Some(Fault {
        cause: "future-timestamps",
        evidence: format!(
            "Partition {} of {topic} has a timestamp {} in the future, so Kafka deletes nothing by age from that record on",
            ahead.label("partition"),
            human::duration(seconds(ahead.value as u64))
        ),
        advice: format!(
            "A shorter {by_age} frees nothing after that record. Set the topic's {by_size}, which ignores timestamps, to a size that keeps what the consumers still need. Then fix the producer's clock or its unit of time."
        ),
    })
}

/// Call this only for a tiered topic whose uploads keep up.
pub(crate) fn not_purged(round: &Round, topic: &str) -> Option<Fault> {
    let cleanup = Cleanup::of(round, topic);
    let retention = cleanup.retention?;
    round.request(OLDEST, [("topic", topic)]);
    let limit = (retention + (retention / 4).max(grace(round))).as_secs_f64();
    let oldest = round.query(OLDEST).matching("topic", topic).above(limit).top(1);
    let oldest = oldest.answer().seen().pop();

    // A retention that was just lowered takes effect only with Kafka's next pass.
    let mut overdue: BTreeMap<String, (Duration, Duration)> = round.recall(OVERDUE);
    let now = round.now();
    overdue.retain(|_, (_, last_seen)| now < *last_seen + grace(round));
    let since = overdue.get(topic).map_or(now, |&(since, _)| since);
    if oldest.is_some() {
        overdue.insert(topic.into(), (since, now));
    }
    round.remember(OVERDUE, &overdue);
    let oldest = oldest.filter(|_| now >= since + grace(round))?;
    Some(Fault {
        cause: "not-purged",
        evidence: format!(
            "Uploads keep up, but partition {} of {topic} keeps a local segment that is {} old, although its local retention is {}",
            oldest.label("partition"),
            human::duration(seconds(oldest.value as u64)),
            human::duration(retention)
        ),
        advice: "A shorter retention frees nothing, because Kafka does not apply this one. Check that log.retention.check.interval.ms is not very long. Then restart this broker, after `brokerguard check --safe-to-stop`.".into(),
    })
}

/// At the default window of `disk-filling`, this is two of Kafka's passes of retention. The agent
/// also repeats a timestamp for some rounds before it reads it again.
fn grace(round: &Round) -> Duration {
    (round.window() / 6).max(round.interval() * 12)
}
