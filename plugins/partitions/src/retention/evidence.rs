//! Decides from timestamps whether a topic's retention has stalled.
//!
//! Kafka deletes a segment when its newest record has expired. So an old first record proves
//! nothing by itself: the same segment may also hold new ones. The rule waits until every record
//! that the segment can hold has expired, and then checks that the first record is still there.

use std::collections::BTreeMap;

use brokerguard_sdk::{Alert, prelude::*};
use serde::{Deserialize, Serialize};

use super::{limits::Limits, text};
use crate::{Partitions, alert_of, has_cause, topic_labels};

pub(crate) const AHEAD: &str = "kafka.partition.timestamp.ahead";
pub(crate) const OLDEST: &str = "kafka.partition.oldest.age";
pub(crate) const SIZE: &str = "kafka.partition.local.size";
pub(crate) const COPY_LAG_AGE: &str = "kafka.tiered.copy.lag.age";
pub(crate) const LAG_IS_ESTIMATED: &str = "kafka.tiered.copy.lag.estimated";

/// This many of the longest names fit in the state.
const MOST_SUSPECTS: usize = 100;

pub(super) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([AHEAD, OLDEST, SIZE, LAG_IS_ESTIMATED]);
    policy.reads([COPY_LAG_AGE]);
}

pub(super) fn request(round: &Round, topic: &str, limits: &Limits) {
    round.request(AHEAD, topic_labels(topic));
    if has_age(round, limits) {
        round.request(OLDEST, topic_labels(topic));
        round.request(SIZE, topic_labels(topic));
    }
}

/// A tiered log has an age only while copy lag is exact.
fn has_age(round: &Round, limits: &Limits) -> bool {
    !(limits.is_tiered && round.query(LAG_IS_ESTIMATED).answer().sum() > Some(0.0))
}

pub(super) enum Verdict {
    Stalled(Finding),
    Sound,
    Unknown,
    /// Another broker leads it now, or another rule explains it.
    NotJudgedHere,
}

/// For each topic, one partition whose first segment is closed and begins with an expired record.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Suspects(BTreeMap<String, Suspect>);

/// Times are whole seconds, on the clock of the rounds.
#[derive(Serialize, Deserialize)]
struct Suspect {
    partition: String,
    /// The timestamp of its first record.
    first: i64,
    retention: i64,
    /// The segment must be gone by this time.
    due: i64,
}

impl Suspects {
    /// Returns the topics whose segments must be gone by now.
    pub(super) fn due(&self, round: &Round) -> impl Iterator<Item = &str> {
        let (now, alerts) = (round.now().as_secs() as i64, round.alerts());
        let due = self.0.iter().filter(move |(topic, suspect)| {
            suspect.due <= now && alert_of(&alerts, topic).is_none()
        });
        due.map(|(topic, _)| topic.as_str())
    }

    pub(super) fn forget(&mut self, topic: &str) {
        self.0.remove(topic);
    }

    pub(super) fn judge(
        &mut self,
        round: &Round,
        topic: &str,
        limits: &Limits,
        alert: Option<&Alert>,
    ) -> Verdict {
        let was_ahead = alert.is_some_and(|alert| has_cause(alert, text::FUTURE));
        let least = if was_ahead { limits.grace } else { limits.slack };
        let ahead = round.query(AHEAD).matching("topic", topic).above(least).top(u32::MAX).answer();
        let is_ahead_known = ahead.is_complete();
        let mut ahead = ahead.seen();
        let is_any_ahead = !ahead.is_empty();

        // Every replica has the record, and only the leader reports it. Only a leader has an age.
        let led = round.query(OLDEST).matching("topic", topic).answer();
        if led.is_complete() {
            let led = led.seen();
            ahead.retain(|row| led.iter().any(|it| it.labels == row.labels));
        }
        if !ahead.is_empty() {
            return Verdict::Stalled(text::future(topic, &ahead, limits));
        }
        if !is_ahead_known {
            return Verdict::Unknown;
        }
        if was_ahead {
            return if is_any_ahead { Verdict::NotJudgedHere } else { Verdict::Sound };
        }
        // Compaction joins old segments with new ones, so an old first record proves nothing.
        if limits.is_compacted || !has_age(round, limits) {
            self.forget(topic);
            return Verdict::NotJudgedHere;
        }
        self.judge_age(round, topic, limits, alert.is_some())
    }

    fn judge_age(&mut self, round: &Round, topic: &str, limits: &Limits, is_open: bool) -> Verdict {
        let of_topic = |name| round.query(name).matching("topic", topic);
        let [ages, sizes] = [OLDEST, SIZE].map(|name| of_topic(name).top(u32::MAX).answer());
        let lag =
            if limits.is_tiered { of_topic(COPY_LAG_AGE).max().answer() } else { Answer::Absent };
        if ![&ages, &sizes, &lag].iter().all(|answer| answer.is_complete()) {
            return Verdict::Unknown;
        }
        // Kafka keeps a segment until it is uploaded. The copy-lag rule reports that.
        if lag.sum() > Some(limits.grace / 2.0) {
            self.forget(topic);
            return Verdict::NotJudgedHere;
        }

        let (now, ages, sizes) = (round.now().as_secs_f64(), ages.seen(), sizes.seen());
        let size_of =
            |age: &Row| sizes.iter().find(|it| it.labels == age.labels).map(|it| it.value);
        let is_closed = |age: &Row| limits.is_tiered || size_of(age) > Some(limits.segment_bytes);
        let mut expired =
            ages.iter().filter(|age| age.value > limits.retention + limits.grace && is_closed(age));
        let earlier = self.0.remove(topic);
        let same = earlier.as_ref().and_then(|suspect| {
            let age = expired.clone().find(|age| age.label("partition") == suspect.partition)?;
            let has_moved_on = now - age.value > suspect.first as f64 + limits.grace / 2.0;
            let is_due_valid = is_open || suspect.retention == limits.retention as i64;
            let is_same = !has_moved_on && is_due_valid;
            is_same.then_some((age, suspect.first, suspect.due))
        });
        let new = || {
            let age = expired.next()?;
            // A finding survives a restart of the agent, but the wait that proved it does not.
            let is_proven = is_open && earlier.is_none();
            let due = if is_proven { now } else { due(now, now - age.value, limits) };
            Some((age, (now - age.value) as i64, due as i64))
        };
        let has_left = earlier.as_ref().is_some_and(|suspect| {
            !ages.iter().any(|age| age.label("partition") == suspect.partition)
        });
        let ended = if has_left { Verdict::NotJudgedHere } else { Verdict::Sound };
        let Some((age, first, due)) = same.or_else(new) else { return ended };

        let (partition, retention) = (age.label("partition").into(), limits.retention as i64);
        self.keep(topic, Suspect { partition, first, retention, due });
        if due as f64 <= now {
            Verdict::Stalled(text::overdue(age, size_of(age), limits))
        } else {
            ended
        }
    }

    /// The suspect that can wait the longest gives way. A later turn finds it again.
    fn keep(&mut self, topic: &str, suspect: Suspect) {
        self.0.insert(topic.into(), suspect);
        if self.0.len() > MOST_SUSPECTS {
            let latest = self.0.iter().max_by_key(|(_, suspect)| suspect.due);
            if let Some(topic) = latest.map(|(topic, _)| topic.clone()) {
                self.0.remove(&topic);
            }
        }
    }
}

/// Returns when a segment that is closed now, and has the age's timestamp `first`, must be gone.
fn due(now: f64, first: f64, limits: &Limits) -> f64 {
    // The age of a tiered log already counts from the end of its first segment.
    let newest = if limits.is_tiered { first } else { now.min(first + limits.segment_time) };
    // Records can be old when they arrive, and the retention can just have been lowered.
    (newest + limits.retention + limits.slack).max(now + limits.grace)
}
