//! Decides whether a topic's retention has stalled, and why.
//!
//! To find the largest timestamp, Kafka maps the time index of every local segment. So the rule
//! asks for it only after the first record or the size has raised a suspicion.

use std::collections::BTreeMap;

use brokerguard_sdk::{Alert, prelude::*};
use serde::{Deserialize, Serialize};

use super::{
    future::{FutureRecord, value_in},
    growth::Growth,
    limits::Limits,
    overdue::Suspect,
    text,
};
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

pub(super) fn request(round: &Round, topic: &str, limits: &Limits, is_suspected: bool) {
    if is_suspected {
        round.request(AHEAD, topic_labels(topic));
    }
    if has_age(round, limits) {
        round.request(OLDEST, topic_labels(topic));
    }
    if is_suspected || has_age(round, limits) {
        round.request(SIZE, topic_labels(topic));
    }
}

/// A log with remote storage has an age only while it uploads and copy lag is exact.
fn has_age(round: &Round, limits: &Limits) -> bool {
    let is_estimated = || round.query(LAG_IS_ESTIMATED).answer().sum() > Some(0.0);
    !limits.is_remote || (limits.is_tiered && !is_estimated())
}

/// Returns the topic's rows, the greatest first, if all of them were read.
fn read(round: &Round, series: &str, topic: &str) -> Option<Vec<Row>> {
    let answer = round.query(series).matching("topic", topic).top(u32::MAX).answer();
    answer.is_complete().then(|| answer.seen())
}

pub(super) enum Verdict {
    Stalled(Finding),
    Sound,
    /// Only the largest timestamp can tell more.
    Suspected,
    Unknown,
    /// Another broker leads it now, or another rule explains it.
    NotJudgedHere,
}

/// What earlier rounds have shown, by topic.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Evidence {
    suspects: BTreeMap<String, Suspect>,
    future: BTreeMap<String, FutureRecord>,
    growth: Growth,
}

impl Evidence {
    /// Returns the topics with a segment that should be gone by now, or very soon.
    pub(super) fn due(&self, round: &Round) -> impl Iterator<Item = &str> {
        let (now, alerts) = (round.now().as_secs_f64(), round.alerts());
        let soon = now + round.window().as_secs_f64();
        let due = self.suspects.iter().filter(move |(topic, suspect)| {
            (suspect.needs_lookup(now) || suspect.due <= soon) && alert_of(&alerts, topic).is_none()
        });
        due.map(|(topic, _)| topic.as_str())
    }

    pub(super) fn forget(&mut self, topic: &str) {
        self.suspects.remove(topic);
    }

    pub(super) fn forget_ended(&mut self, alerts: &[Alert]) {
        self.future.retain(|topic, _| alert_of(alerts, topic).is_some());
    }

    /// `is_suspected` says that the last round asked for the largest timestamp.
    pub(super) fn judge(
        &mut self,
        round: &Round,
        topic: &str,
        limits: &Limits,
        alert: Option<&Alert>,
        is_suspected: bool,
    ) -> Verdict {
        let mut ahead = None;
        if is_suspected || alert.is_some() {
            let was_ahead = alert.is_some_and(|alert| has_cause(alert, text::FUTURE));
            if let Some(verdict) = self.judge_future(round, topic, limits, was_ahead) {
                return verdict;
            }
            ahead = read(round, AHEAD, topic);
        }
        let ages = read(round, OLDEST, topic);
        // A first record in the future has the age 0.
        let is_first_ahead = ages.iter().flatten().any(|age| age.value == 0.0);
        if is_first_ahead && !limits.is_tiered && ahead.is_none() {
            return Verdict::Suspected;
        }
        // Compaction joins old segments with new ones, so an old first record proves nothing.
        if limits.is_compacted || !has_age(round, limits) {
            self.forget(topic);
            if ages.is_none() && has_age(round, limits) {
                return Verdict::Unknown;
            }
            return match self.growth.is_suspicious(round, topic, limits) {
                Some(true) => Verdict::Suspected,
                Some(false) => Verdict::NotJudgedHere,
                None => Verdict::Unknown,
            };
        }
        let Some(ages) = ages else { return Verdict::Unknown };
        self.judge_age(round, topic, limits, alert, &ages, ahead.as_deref())
    }

    /// Returns `None` if it is known that no record from the future keeps the data.
    fn judge_future(
        &mut self,
        round: &Round,
        topic: &str,
        limits: &Limits,
        was_ahead: bool,
    ) -> Option<Verdict> {
        let answer = round.query(AHEAD).matching("topic", topic).top(u32::MAX).answer();
        let (is_known, ahead) = (answer.is_complete(), answer.seen());
        let (ages, sizes) = (read(round, OLDEST, topic), read(round, SIZE, topic));
        // Every replica has the record, and only the leader reports it. Only a leader has an age.
        let is_led = |it: &str| ages.as_ref().is_none_or(|ages| value_in(ages, it).is_some());
        let least = if was_ahead { limits.grace } else { limits.slack };
        let (far, elsewhere): (Vec<_>, Vec<_>) = (ahead.iter().filter(|row| row.value > least))
            .partition(|row| is_led(row.label("partition")));

        let now = round.now().as_secs_f64();
        if let Some(row) = far.first() {
            let sizes = sizes.unwrap_or_default();
            let record = FutureRecord::new(row.label("partition"), now + row.value, &sizes);
            self.future.insert(topic.into(), record);
            self.forget(topic);
            return Some(Verdict::Stalled(text::future(topic, &far, limits)));
        }
        if !is_known {
            return Some(Verdict::Unknown);
        }
        if !was_ahead {
            return None;
        }
        if !elsewhere.is_empty() {
            return Some(Verdict::NotJudgedHere);
        }
        let Some(sizes) = sizes else { return Some(Verdict::Unknown) };
        if !self.future.contains_key(topic) {
            // A finding survives a restart of the agent, but its record's timestamp does not.
            if ages.is_none() && has_age(round, limits) {
                return Some(Verdict::Unknown);
            }
            let late = ages.iter().flatten().find(|it| it.value > limits.retention + limits.slack);
            let Some(partition) = late.map(|age| age.label("partition")) else {
                return Some(Verdict::Sound);
            };
            let timestamp = now + value_in(&ahead, partition).unwrap_or_default();
            self.future.insert(topic.into(), FutureRecord::new(partition, timestamp, &sizes));
        }
        let record = self.future.get_mut(topic)?;
        Some(if !record.is_kept(now, &ahead, &sizes, limits) {
            Verdict::Sound
        } else if is_led(&record.partition) {
            Verdict::Stalled(text::once_future(topic, record, now, limits))
        } else {
            Verdict::NotJudgedHere
        })
    }

    fn judge_age(
        &mut self,
        round: &Round,
        topic: &str,
        limits: &Limits,
        alert: Option<&Alert>,
        ages: &[Row],
        ahead: Option<&[Row]>,
    ) -> Verdict {
        let Some(sizes) = read(round, SIZE, topic) else { return Verdict::Unknown };
        if limits.is_tiered {
            let lag = round.query(COPY_LAG_AGE).matching("topic", topic).max().answer();
            if !lag.is_complete() {
                return Verdict::Unknown;
            }
            // Kafka keeps a segment until it is uploaded. The copy-lag rule reports that.
            if lag.sum() > Some(limits.grace / 2.0) {
                self.forget(topic);
                return Verdict::NotJudgedHere;
            }
        }

        let (now, earlier) = (round.now().as_secs_f64(), self.suspects.remove(topic));
        let age_of = |it: &Suspect| ages.iter().find(|age| age.label("partition") == it.partition);
        let has_left = earlier.as_ref().is_some_and(|suspect| age_of(suspect).is_none());
        let ended = if has_left { Verdict::NotJudgedHere } else { Verdict::Sound };
        // A finding survives a restart of the agent, but the wait that proved it does not.
        let proof = alert.filter(|_| earlier.is_none());
        let same = earlier.and_then(|it| it.follow(now, ages, &sizes, limits, alert.is_some()));
        let Some(mut suspect) = same.or_else(|| Suspect::find(now, ages, &sizes, limits)) else {
            return ended;
        };
        if let Some(alert) = proof {
            suspect.due = now;
            suspect.newest = has_cause(alert, text::NOT_PURGED).then_some(0.0);
        }

        let verdict = match (ahead, age_of(&suspect)) {
            (None, _) if suspect.needs_lookup(now) => Verdict::Suspected,
            (Some(ahead), Some(age)) if suspect.needs_lookup(now) => {
                let ahead = value_in(ahead, &suspect.partition).unwrap_or_default();
                let newest = *suspect.newest.get_or_insert(now + ahead);
                // Until then, a timestamp that was in the future before the lookup may keep it.
                let has_expired = now > newest + limits.retention + limits.grace / 2.0;
                let size = value_in(&sizes, &suspect.partition);
                if suspect.due <= now {
                    Verdict::Stalled(text::overdue(age, size, limits, has_expired))
                } else {
                    ended
                }
            }
            _ => ended,
        };
        self.keep(topic, suspect);
        verdict
    }

    /// The suspect that can wait the longest gives way. A later turn finds it again.
    fn keep(&mut self, topic: &str, suspect: Suspect) {
        self.suspects.insert(topic.into(), suspect);
        if self.suspects.len() > MOST_SUSPECTS {
            let latest = self.suspects.iter().max_by(|a, b| a.1.due.total_cmp(&b.1.due));
            if let Some(topic) = latest.map(|(topic, _)| topic.clone()) {
                self.suspects.remove(&topic);
            }
        }
    }
}
