//! Writes the summary and the advice of a `retention-stalled` finding.

use brokerguard_sdk::prelude::*;

use super::{future::FutureRecord, limits::Limits};
use crate::time;

pub(super) const FUTURE: &str = "future-timestamps";
pub(super) const NOT_PURGED: &str = "not-purged";

/// The partition that is furthest ahead is first in `ahead`.
pub(super) fn future(topic: &str, ahead: &[&Row], limits: &Limits) -> Finding {
    let mut partitions = Vec::from_iter(ahead.iter().map(|row| row.label("partition")));
    partitions.sort_by_key(|number| (number.len(), *number));
    let summary = format!(
        "{topic} has a record with a timestamp {} in the future, in partition{} {}. Kafka deletes \
        nothing by age from that record on, although {} is {}",
        time(ahead.first().map_or(0.0, |row| row.value)),
        if partitions.len() == 1 { "" } else { "s" },
        human::list(partitions, 4),
        limits.key,
        time(limits.retention),
    );
    let bytes = size_key(limits);
    let advice = format!(
        "A shorter {} frees nothing after that record. Set {bytes}, which ignores timestamps, to a \
        size that keeps what the consumers still need. Fix the producer's clock or its unit of \
        time. To refuse such records, set message.timestamp.after.max.ms.",
        limits.key
    );
    Finding::new(summary).cause(FUTURE).advice(advice)
}

pub(super) fn once_future(
    topic: &str,
    record: &FutureRecord,
    now: f64,
    limits: &Limits,
) -> Finding {
    let summary = format!(
        "Partition {} of {topic} has a record whose timestamp was far in the future. Kafka deletes \
        nothing by age from that record on for up to {} more, because {} is {}",
        record.partition,
        time(record.timestamp + limits.retention - now),
        limits.key,
        time(limits.retention),
    );
    let advice = format!(
        "If the disk has room until then, wait. Otherwise set {}, which ignores timestamps, to a \
        size that keeps what the consumers still need.",
        size_key(limits)
    );
    Finding::new(summary).cause(FUTURE).advice(advice)
}

fn size_key(limits: &Limits) -> &'static str {
    if limits.is_tiered { "local.retention.bytes" } else { "retention.bytes" }
}

/// `has_expired` says that every record in the segment is known to have expired.
pub(super) fn overdue(age: &Row, size: Option<f64>, limits: &Limits, has_expired: bool) -> Finding {
    let place = format!("Partition {} of {}", age.label("partition"), age.label("topic"));
    let size = size.map(|size| format!(" has {} here, and", human::bytes(size)));
    let size = size.unwrap_or_default();
    let (old, retention) =
        (time(age.value), format!("{} is {}", limits.key, time(limits.retention)));
    if limits.is_tiered && has_expired {
        let summary = format!(
            "{place}{size} keeps a local segment that is {old} old, although {retention} and \
            uploads keep up"
        );
        let advice = "A shorter retention frees nothing, because Kafka does not apply this one. \
            Check that log.retention.check.interval.ms is not very long. Then restart this broker, \
            after `brokerguard check --safe-to-stop`.";
        return Finding::new(summary).cause(NOT_PURGED).advice(advice);
    }
    let summary = format!(
        "{place}{size} keeps a record that is {old} old, although {retention}. No timestamp is far \
        in the future now"
    );
    let advice = format!(
        "Check that log.retention.check.interval.ms is not very long, and search the \
        broker's log for errors of kafka-log-retention. Use kafka-dump-log.sh on the oldest segment \
        to see whether it has a much later timestamp. If it has, {} frees the space.",
        size_key(limits)
    );
    Finding::new(summary).cause("unknown").advice(advice)
}
