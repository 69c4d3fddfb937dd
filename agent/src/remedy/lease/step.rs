//! What a target's writer does next.

use std::time::Duration;

use super::{Aim, Lease, Pace, Phase};
use crate::{
    remedy::target::{Seen, Target, Value},
    series::Timestamp,
};

/// A broker may show the old value for this long after a write.
pub(in crate::remedy) const READ_BACK: Duration = Duration::from_secs(5);
/// At one step a quota window, far more than can be in flight.
const REMEMBERED: usize = 100;
/// A raise waits this many windows after a cut, so that the cut's effect has been seen.
const SETTLE: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::remedy) enum Step {
    Wait,
    /// Log the lease.
    Note(Lease),
    /// Log and journal the lease, then write what it intends.
    Write(Lease),
    /// A person changed the target: log the lease, and end every claim.
    Yield(Lease),
    Close,
}

/// `aims` are those of the live claims, the writer's first. `blank` is the lease to open, if any is.
pub(in crate::remedy) fn decide(
    lease: Option<&Lease>,
    aims: &[&Aim],
    seen: &Seen,
    blank: Lease,
    now: Timestamp,
) -> Step {
    if seen.wait.is_some() {
        let is_over = |it: &Lease| aims.is_empty() && it.ours.is_empty() && now >= it.at + it.watch;
        return if lease.is_some_and(is_over) { Step::Close } else { Step::Wait };
    }
    let as_seen =
        |lease| Lease { earlier: seen.value.clone(), source: seen.source.clone(), ..lease };
    let Some(lease) = lease else { return advance(as_seen(blank), aims, seen, now) };
    let with = |phase| Lease { phase, ..lease.clone() };
    let is_as_intended = seen.value == *lease.intended();

    // Once our value has been read back, even the earlier one can only be a person's doing.
    let is_earlier = seen.value == lease.earlier && lease.phase != Phase::Holding;
    let is_landing = !is_as_intended && now.since(lease.at) < READ_BACK;
    if !(is_as_intended || is_earlier || lease.is_ours(&seen.value)) {
        if is_landing {
            return Step::Wait;
        }
        let theirs = as_seen(with(Phase::Yielded));
        return if lease.is_watched() { Step::Note(theirs) } else { Step::Yield(theirs) };
    }
    match (lease.phase, aims.is_empty()) {
        (Phase::Writing, _) if is_as_intended && !aims.is_empty() => {
            Step::Note(with(Phase::Holding))
        }
        (Phase::Writing, false) | (Phase::Restoring, true) if is_landing => Step::Wait,
        (_, false) => advance(Lease { want: blank.want, ..lease.clone() }, aims, seen, now),
        (_, true) if seen.value != lease.earlier => Step::Write(with(Phase::Restoring)),
        (Phase::Restored | Phase::Yielded, true) if now < lease.at + lease.watch => Step::Wait,
        (Phase::Restored | Phase::Yielded, true) => Step::Close,
        (_, true) => Step::Note(with(Phase::Restored)),
    }
}

fn advance(mut lease: Lease, aims: &[&Aim], seen: &Seen, now: Timestamp) -> Step {
    let Some(next) = next_value(&lease, aims, seen, now) else { return Step::Wait };
    if next == seen.value && next == *lease.intended() {
        return Step::Wait;
    }
    lease.ours.retain(|value| *value != next);
    lease.ours.drain(..lease.ours.len().saturating_sub(REMEMBERED - 1));
    lease.ours.push(next);
    Step::Write(Lease { phase: Phase::Writing, ..lease })
}

/// One bounded step towards the strictest goal.
pub(in crate::remedy) fn next_value(
    lease: &Lease,
    aims: &[&Aim],
    seen: &Seen,
    now: Timestamp,
) -> Option<Value> {
    let goals = aims.iter().map(|aim| aim.goal);
    match &aims.first()?.target {
        Target::Order { .. } => led_by(&lease.earlier, aims[0].goal),
        // Kafka refuses to more than halve or double a pool at once.
        Target::Pool { .. } => {
            let threads = seen.value.number().or(seen.beneath)?;
            Some(Value::Number(goals.max()?.clamp(threads.div_ceil(2), threads.saturating_mul(2))))
        }
        Target::Quota { .. } | Target::FetchLimit { .. } => {
            let shadowed = lease.earlier.number().or(seen.beneath).unwrap_or(u64::MAX);
            let fastest = aims.iter().filter_map(|aim| aim.pace).max_by_key(|pace| pace.rate);
            let goal = goals.min()?;
            let limit = fastest.map_or(goal, |pace| paced(lease, goal, pace, shadowed, now));
            Some(Value::Number(limit.min(shadowed)))
        }
    }
}

fn paced(lease: &Lease, goal: u64, pace: Pace, shadowed: u64, now: Timestamp) -> u64 {
    // Kafka pauses a client for (rate / quota - 1) windows.
    let kept = pace.window.div_duration_f64(pace.window.saturating_add(pace.longest_pause));
    let cut = |rate: u64| goal.max((rate as f64 * kept).ceil() as u64);
    let Some(held) = lease.applied().and_then(Value::number) else {
        return cut(pace.rate.min(shadowed));
    };
    let before = lease.ours.iter().rev().nth(1).and_then(Value::number);
    let windows = if goal > held && before.is_none_or(|before| before > held) { SETTLE } else { 1 };
    match () {
        () if lease.phase == Phase::Writing => held,
        () if now.since(lease.at) < pace.window.saturating_mul(windows) => held,
        () if goal < held => cut(held),
        () => goal.min(held.saturating_add(held.div_ceil(4))),
    }
}

/// The same replicas, so that nothing is copied.
fn led_by(earlier: &Value, leader: u64) -> Option<Value> {
    let Value::Order(replicas) = earlier else { return None };
    let place = replicas.iter().position(|&id| u64::try_from(id) == Ok(leader))?;
    let mut order = replicas.clone();
    order[..=place].rotate_right(1);
    Some(Value::Order(order))
}
