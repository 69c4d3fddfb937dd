//! Finds out whether a fault keeps a topic's data on the disk, so that shorter retention frees nothing.
//!
//! The `retention-stalled` rule of the partitions policy judges by the same limits.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Capacity;

pub(crate) const AHEAD: &str = "kafka.partition.timestamp.ahead";
pub(crate) const OLDEST: &str = "kafka.partition.oldest.age";
pub(crate) const SIZE: &str = "kafka.partition.local.size";
pub(crate) const COPY_LAG_AGE: &str = "kafka.tiered.copy.lag.age";
pub(crate) const LAG_IS_ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";
pub(crate) const UNCLEANABLE: &str = "kafka.cleaner.uncleanable.count";
pub(crate) const UNCLEANABLE_SIZE: &str = "kafka.cleaner.uncleanable.size";

const FUTURE: &str = "future records";
const OVERDUE: &str = "overdue since";
/// With this value, `local.retention.ms` is the same as `retention.ms`.
const INHERITED: f64 = -2.0;

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads_latest([
        AHEAD,
        OLDEST,
        SIZE,
        COPY_LAG_AGE,
        LAG_IS_ESTIMATED,
        UNCLEANABLE,
        UNCLEANABLE_SIZE,
    ]);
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
    is_tiered: bool,
    retention: Option<Duration>,
}

impl Cleanup {
    /// A topic whose settings are unknown counts as one that deletes.
    pub(crate) fn of(round: &Round, topic: &str) -> Self {
        let text = |key| round.lookup_topic_setting::<String>(topic, key).seen();
        let is_on = |key| text(key).is_some_and(|value| value == "true");
        let millis = |key| round.lookup_topic_setting::<f64>(topic, key).seen();
        let policy = text("cleanup.policy").unwrap_or("delete".into());
        let is_tiered = is_on("remote.storage.enable") && !is_on("remote.log.copy.disable");
        let keys = if is_tiered {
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
            is_tiered,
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

/// Times are in seconds, on the clock of the rounds.
#[derive(Serialize, Deserialize)]
struct FutureRecord {
    partition: String,
    timestamp: f64,
    /// The size of the partition, at the time `seen`.
    size: f64,
    seen: f64,
}

fn future_timestamps(round: &Round, topic: &str, cleanup: &Cleanup) -> Option<Fault> {
    let retention = cleanup.retention.filter(|_| cleanup.deletes)?;
    round.request(AHEAD, [("topic", topic)]);
    // A clock that is a little wrong delays each deletion only a little.
    let least = slack(round, retention).as_secs_f64();
    let ahead = round.query(AHEAD).matching("topic", topic).above(least).top(1);
    let ahead = ahead.answer().seen().pop();

    let (now, grace) = (round.now().as_secs_f64(), grace(round).as_secs_f64());
    let mut records: BTreeMap<String, FutureRecord> = round.recall(FUTURE);
    records.retain(|_, record| now < record.seen + hours(1).as_secs_f64());
    let earlier = records.remove(topic);
    let record = match &ahead {
        Some(row) => {
            let partition = row.label("partition").into();
            Some(FutureRecord { partition, timestamp: now + row.value, size: 0.0, seen: now })
        }
        None => earlier,
    };
    // Kafka keeps the segment for a whole retention after the timestamp has passed.
    let record = record.and_then(|record| {
        round.request(SIZE, [("topic", topic)]);
        let [ahead, size] = [AHEAD, SIZE].map(|name| {
            let of_topic = round.query(name).matching("topic", topic);
            of_topic.matching("partition", &record.partition).answer().sum()
        });
        let is_deleted = size.is_some_and(|size| size < record.size)
            || ahead.is_some_and(|ahead| now + ahead + grace < record.timestamp);
        let is_kept = !is_deleted && now < record.timestamp + retention.as_secs_f64();
        is_kept.then(|| FutureRecord { size: size.unwrap_or(record.size), seen: now, ..record })
    });
    records.extend(record.map(|record| (topic.to_owned(), record)));
    round.remember(FUTURE, &records);

    let record = records.get(topic)?;
    let [by_age, by_size] = cleanup.keys;
    let Some(ahead) = ahead else {
        let left = record.timestamp + retention.as_secs_f64() - now;
        return Some(Fault {
            cause: "future-timestamps",
            evidence: format!(
                "Partition {} of {topic} has a record whose timestamp was far in the future, so Kafka deletes nothing by age from that record on for up to {} more",
                record.partition,
                human::duration(seconds(left as u64))
            ),
            advice: format!(
                "Set the topic's {by_size}, which ignores timestamps, to a size that keeps what the consumers still need."
            ),
        });
    };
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

/// Returns for how long an upload of the topic has waited, if that is too long.
pub(crate) fn stuck_upload(round: &Round, topic: &str) -> Option<Duration> {
    let age = round.query(COPY_LAG_AGE).matching("topic", topic).answer().sum()?;
    Some(seconds(age as u64)).filter(|age| *age > grace(round) / 2)
}

/// Call this only for a tiered topic whose uploads keep up.
pub(crate) fn not_purged(round: &Round, topic: &str) -> Option<Fault> {
    let cleanup = Cleanup::of(round, topic);
    let retention = cleanup.retention?;
    // A tiered log then has no age, and a request for it would leave the whole series incomplete.
    if !cleanup.is_tiered || round.query(LAG_IS_ESTIMATED).answer().sum() > Some(0.0) {
        return None;
    }
    round.request(OLDEST, [("topic", topic)]);
    let limit = (retention + slack(round, retention)).as_secs_f64();
    let oldest = round.query(OLDEST).matching("topic", topic).above(limit).top(1);
    let [lag, ahead] = [COPY_LAG_AGE, AHEAD]
        .map(|name| round.query(name).matching("topic", topic).top(1).answer());
    let oldest = oldest.answer().seen().pop().filter(|_| lag.is_complete() && ahead.is_complete());

    // No timestamp in the segment is later than `newest`. One that was in the future before the
    // first lookup keeps the segment until it has expired.
    let mut overdue: BTreeMap<String, (Duration, Duration)> = round.recall(OVERDUE);
    let now = round.now();
    overdue.retain(|_, (_, last_seen)| now < *last_seen + grace(round) / 2);
    let largest = now + seconds(ahead.sum().unwrap_or_default() as u64);
    let newest = overdue.get(topic).map_or(largest, |&(newest, _)| newest);
    if oldest.is_some() {
        overdue.insert(topic.into(), (newest, now));
    }
    round.remember(OVERDUE, &overdue);
    let oldest = oldest.filter(|_| now > newest + retention + grace(round) / 2)?;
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

/// Data may stay this much longer than its retention.
fn slack(round: &Round, retention: Duration) -> Duration {
    (retention / 4).max(grace(round))
}

/// At the default window of `disk-filling`, this is 30 minutes. The agent also repeats a timestamp
/// for some rounds before it reads it again.
fn grace(round: &Round) -> Duration {
    (round.window() / 2).max(round.interval() * 20)
}
