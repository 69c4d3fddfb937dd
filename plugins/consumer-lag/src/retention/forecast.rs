//! Predicts whether retention will soon delete data that a group has not read.

use brokerguard_sdk::prelude::*;

use super::MARKER;
use crate::{
    LAG, MARGIN, OFFSET, RETENTION_TIME, STALL_LAG,
    pair::{Pair, optional, required},
};

/// Kafka Streams itself deletes these topics up to its commit.
pub(super) const PURGED: &str = "-repartition";

pub(super) struct Forecast {
    /// This is `None` if the deletion was near before, and can no longer be predicted.
    pub seconds_left: Option<f64>,
    /// The offsets that are in danger.
    pub unread: f64,
}

pub(super) fn of(pair: &Pair, lag: f64, margin: f64) -> Result<Option<Forecast>, Unknown> {
    let age = pair.age();
    // A group that reads fresh data is safe, however short the log is.
    if age.is_some_and(|age| age < pair.window.as_secs_f64()) || pair.topic().ends_with(PURGED) {
        return Ok(None);
    }
    // A replay from the start is also safe if it has just begun, or is catching up.
    let change = required(pair.query(LAG).increase())?;
    let is_gaining = change.value < 0.0;
    let is_rewound = || optional(pair.query(OFFSET).increase()).is_some_and(|by| by < 0.0);
    if !pair.is_firing() && (is_gaining || change.span < pair.window || is_rewound()) {
        return Ok(None);
    }

    let stall_time = pair.stall_time();
    let retention = retention_seconds(pair);
    let approach = required(pair.query(MARGIN).increase().over(*pair.policy.retention_notice))?;
    // The data is at least as old as the stall.
    let seconds_left = by_speed(pair, margin, age, &approach)
        .or_else(|| by_retention_time(pair, retention?, age.or(stall_time)?));
    if seconds_left.is_none() {
        // If the forecast cannot be repeated, the finding ends only when the group is clearly safe.
        let is_unsure = age.is_none() || retention.is_none() || predates(pair, &approach);
        let is_clear = is_gaining && margin > lag;
        if !pair.is_firing() || !is_unsure || is_clear {
            return Ok(None);
        }
    }

    // If a stall explains the age, the partitions that are still read are not in danger.
    let stall_explains_age = stall_time
        .is_some_and(|stalled| stalled >= pair.window.as_secs_f64().max(age.unwrap_or(0.0) / 2.0));
    let stuck = if stall_explains_age { optional(pair.query(STALL_LAG).min()) } else { None };
    let unread = stuck.filter(|&stuck| stuck > 0.0).unwrap_or(lag);
    Ok((unread > MARKER).then_some(Forecast { seconds_left, unread }))
}

/// How fast the start of the log moved before the extension says nothing about now.
pub(super) fn while_extended(pair: &Pair, lag: f64) -> Option<Forecast> {
    let age = pair.age().or_else(|| pair.stall_time())?;
    let seconds_left = by_retention_time(pair, retention_seconds(pair)?, age)?;
    Some(Forecast { seconds_left: Some(seconds_left), unread: lag })
}

/// Predicts the seconds left from how fast the start of the log approaches the commit.
fn by_speed(pair: &Pair, margin: f64, age: Option<f64>, approach: &Row) -> Option<f64> {
    // The start of the log moves a whole segment at a time, so the measured speed varies.
    let slack = if pair.is_firing() { 2.0 } else { 1.0 };
    let closed = -approach.value;
    if closed <= 0.0 || margin > closed * slack {
        return None;
    }
    let left = margin.max(0.0) / closed * approach.span.as_secs_f64();
    age.is_none_or(|age| left <= age * slack).then_some(left)
}

/// A topic that rarely rolls has no measurable speed, so this uses its retention time.
pub(super) fn by_retention_time(pair: &Pair, retention: f64, age: f64) -> Option<f64> {
    let policy = pair.policy;
    let notice = policy.retention_notice.as_secs_f64().min(retention * policy.retention_share);
    (retention > 0.0 && retention - age < notice).then_some((retention - age).max(0.0))
}

/// The result is negative if the topic deletes nothing by age, and `None` if that is unknown.
pub(super) fn retention_seconds(pair: &Pair) -> Option<f64> {
    let Pair { round, .. } = pair;
    let of_local_replica = || {
        let cleanup: String = round.lookup_topic_setting(pair.topic(), "cleanup.policy").seen()?;
        let millis: f64 = round.lookup_topic_setting(pair.topic(), "retention.ms").seen()?;
        Some(if cleanup.contains("delete") { millis / 1e3 } else { -1.0 })
    };
    of_local_replica()
        .or_else(|| optional(round.query(RETENTION_TIME).matching("topic", pair.topic())))
}

/// Whether the finding is older than the history of the margin, as after a restart.
fn predates(pair: &Pair, approach: &Row) -> bool {
    approach.span < *pair.policy.retention_notice
        && pair.alert.is_some_and(|alert| alert.since + approach.span < pair.round.now())
}
