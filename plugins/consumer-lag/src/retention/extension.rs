//! Wishes for `extend-retention` while a group in `critical_groups` is about to lose unread data.

use std::collections::{BTreeMap, BTreeSet};

use brokerguard_sdk::{ActionState, prelude::*};
use serde::{Deserialize, Serialize};

use super::{DELETED, MARKER, NEAR, forecast};
use crate::{
    ConsumerLag, LAG, LAG_TIME, MARGIN, STALL_TIME,
    pair::{Pair, PairKey, Readers, key_of, optional, read},
};

const MEMORY: &str = "extensions";
/// Each one costs the brokers a few requests in every round.
const MOST_EXTENSIONS: usize = 50;
/// Beyond the pairs that are furthest behind, only a finding begins an extension.
const MOST_EXAMINED: u32 = 200;

/// Half of what the usual retention kept when the extension began. A group that is less far
/// behind has read past what the undo deletes.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Safe {
    age: f64,
    lag: Option<f64>,
}

/// Returns the pairs whose topic is extended now.
pub(super) fn steer(policy: &ConsumerLag, round: &Round) -> BTreeSet<PairKey> {
    let mut extended = BTreeSet::new();
    if policy.critical_groups.is_empty() {
        return extended;
    }
    let mut actions = round.actions();
    actions.retain(|action| action.kind == ActionKind::ExtendRetention);
    let mut alerts = round.alerts();
    alerts.retain(|alert| matches!(alert.cause.as_deref(), Some(NEAR | DELETED)));
    let delay = round.interval().as_secs_f64();
    let behind = [LAG_TIME, STALL_TIME].map(|it| round.query(it).above(delay).top(MOST_EXAMINED));
    let behind = Vec::from_iter(behind.into_iter().flat_map(|query| query.answer().seen()));

    let earlier: BTreeMap<PairKey, Safe> = round.recall(MEMORY);
    let (mut memory, mut seen, mut wishes) = (BTreeMap::new(), BTreeSet::new(), 0);
    let candidates = actions.iter().map(|action| &action.target);
    let candidates = candidates.chain(alerts.iter().map(|alert| &alert.labels));
    for labels in candidates.chain(behind.iter().map(|row| &row.labels)) {
        let key = key_of(labels);
        let is_listed = labels.get("group").is_some_and(|group| policy.is_critical(group));
        if !is_listed || wishes >= MOST_EXTENSIONS || !seen.insert(key) {
            continue;
        }
        let Some(window) = round.window_for(labels) else { continue };
        let alert = alerts.iter().find(|alert| alert.labels == *labels);
        let pair = Pair { policy, round, labels, key, window, alert, may_be_share: false };
        let state = actions.iter().find(|it| it.target == *labels).map(|action| action.state);
        if state == Some(ActionState::Active) {
            extended.insert(key);
        }
        // An undo that waits may be another agent's, whose broker coordinated the group before.
        let is_in_force = matches!(state, Some(ActionState::Active | ActionState::Releasing));
        let safe = if is_in_force { earlier.get(&key).copied() } else { None };
        memory.extend(safe.map(|safe| (key, safe)));

        let lag = match read(pair.query(LAG)) {
            Ok(Some(row)) if row.value > MARKER => row.value,
            Ok(_) => continue,
            Err(unknown) => {
                if is_in_force {
                    round.undecided(labels, &unknown.to_string());
                }
                continue;
            }
        };
        if pair.readers() == Readers::NotSubscribed || pair.topic().ends_with(forecast::PURGED) {
            continue;
        }
        let why = if is_in_force && !has_read_past(&pair, lag, safe) {
            "has not yet read past what the usual retention would delete"
        } else if !is_in_force && is_in_danger(&pair) {
            memory.insert(key, Safe::now(&pair, lag));
            "is so far behind that retention is about to delete unread data"
        } else {
            continue;
        };
        let wish = Wish::extend_retention(pair.group(), pair.topic());
        round.wish(wish.because(format!("{} {why}", pair.subject())));
        wishes += 1;
    }
    if !memory.is_empty() || !earlier.is_empty() {
        round.remember(MEMORY, &memory);
    }
    extended
}

/// A finding needs a window of history. That is too late for a log that holds less than two windows.
fn is_in_danger(pair: &Pair) -> bool {
    let age = pair.age().or_else(|| pair.stall_time());
    if age.is_some_and(|age| age <= pair.round.interval().as_secs_f64()) {
        return false;
    }
    if pair.alert.is_some() {
        return true;
    }
    let Some(age) = age else { return false };
    let retention = forecast::retention_seconds(pair);
    if retention.is_some_and(|it| forecast::by_retention_time(pair, it, age).is_some()) {
        return true;
    }
    // A slow group's margin falls too, but only a deletion can take more than is left of it.
    let closed = optional(pair.query(MARGIN).increase()).map_or(0.0, |change| -change);
    age >= pair.policy.min_delay.as_secs_f64()
        && optional(pair.query(MARGIN)).is_some_and(|margin| closed > 0.0 && margin <= closed)
}

/// An age that is unknown is no evidence. Without `safe`, another run began the extension.
fn has_read_past(pair: &Pair, lag: f64, safe: Option<Safe>) -> bool {
    let Some(age) = pair.age() else { return false };
    let safe = safe.unwrap_or(Safe { age: pair.window.as_secs_f64(), lag: None });
    let is_fresh = age <= 2.0 * pair.round.interval().as_secs_f64();
    is_fresh || (age <= safe.age && safe.lag.is_none_or(|safe| lag <= safe))
}

impl Safe {
    fn now(pair: &Pair, lag: f64) -> Self {
        let age = pair.age().or_else(|| pair.stall_time()).unwrap_or(0.0);
        let retention = forecast::retention_seconds(pair).filter(|&seconds| seconds > 0.0);
        let lost = optional(pair.query(MARGIN)).map_or(0.0, |margin| (-margin).max(0.0));
        Self { age: retention.map_or(age, |it| it.min(age)) / 2.0, lag: Some((lag - lost) / 2.0) }
    }
}
