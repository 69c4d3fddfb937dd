//! What a target's writer does next.

use std::time::Duration;

use super::{Lease, Phase, TargetGoal};
use crate::{
    remedy::{Observed, Target, TargetSetting, Value, kinds::with_setting},
    series::WallTime,
};

/// A broker may show the old value for this long after a write.
pub(crate) const READ_BACK: Duration = Duration::from_secs(5);
/// At one step a quota window, this is far more writes than can be in flight.
pub(super) const REMEMBERED: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Wait,
    /// Log the lease.
    Log(Lease),
    /// Log and journal the lease, then write what it intends.
    Write(Lease),
    /// A person changed the target: log the lease, and end every claim.
    Yield(Lease),
    /// The topic is gone: log the lease, and end every claim.
    Deleted(Lease),
    Close,
}

/// What a target's next value is decided from.
pub(crate) struct StepInput<'a> {
    pub lease: &'a Lease,
    /// They are the goals of the live claims, the writer's first.
    pub goals: &'a [TargetGoal],
    pub observed: &'a Observed,
    pub now: WallTime,
}

impl StepInput<'_> {
    pub(crate) fn next_value(&self) -> Option<Value> {
        with_setting!(&self.goals.first()?.target, |it| it.next_value(self))
    }

    /// The limit that would be in effect without any action. An agent never sets a higher one.
    pub(crate) fn shadowed_limit(&self) -> u64 {
        self.lease.original.number().or(self.observed.inherited).unwrap_or(u64::MAX)
    }
}

/// `blank` is the lease to open, if there is none yet.
pub(crate) fn decide(
    lease: Option<&Lease>,
    goals: &[TargetGoal],
    observed: &Observed,
    blank: Lease,
    now: WallTime,
) -> Step {
    let is_over = |lease: &Lease| goals.is_empty() && lease.is_watch_over(now);
    if observed.must_wait {
        let may_close = lease.is_some_and(|it| it.written_values.is_empty() && is_over(it));
        return if may_close { Step::Close } else { Step::Wait };
    }
    let as_observed =
        |it| Lease { original: observed.value.clone(), source: observed.source.clone(), ..it };
    let Some(lease) = lease else { return advance(as_observed(blank), goals, observed, now) };
    let with = |phase| Lease { phase, ..lease.clone() };
    let watch = if is_over(lease) { Step::Close } else { Step::Wait };
    // A broker that has just started may not list a topic yet. So the lease keeps its original
    // value, and is undone after all if the agent's order shows again while it is watched.
    if is_deleted(lease, observed) {
        return if lease.is_watched() { watch } else { Step::Deleted(with(Phase::Yielded)) };
    }
    let is_as_intended = observed.value == *lease.intended();
    let is_landing = !is_as_intended && now.since(lease.at) < READ_BACK;
    // Once the agent's value has been read back, only a person can have set the original one.
    let is_original = observed.value == lease.original && lease.phase != Phase::Holding;
    if !(is_as_intended || is_original || lease.is_agent_value(&observed.value)) {
        if is_landing {
            return Step::Wait;
        }
        let yielded = as_observed(with(Phase::Yielded));
        return if lease.is_watched() { Step::Log(yielded) } else { Step::Yield(yielded) };
    }
    if !goals.is_empty() {
        return match lease.phase {
            Phase::Writing if is_as_intended => Step::Log(with(Phase::Holding)),
            Phase::Writing if is_landing => Step::Wait,
            _ => advance(Lease { request: blank.request, ..lease.clone() }, goals, observed, now),
        };
    }
    match lease.phase {
        Phase::Restoring if is_landing => Step::Wait,
        _ if observed.value != lease.original => Step::Write(with(Phase::Restoring)),
        Phase::Restored | Phase::Yielded => watch,
        Phase::Writing | Phase::Holding | Phase::Restoring => Step::Log(with(Phase::Restored)),
    }
}

/// A partition that exists always has replicas.
pub(crate) fn is_deleted(lease: &Lease, observed: &Observed) -> bool {
    observed.is_gone || matches!(lease.original, Value::Order(_)) && observed.value == Value::Unset
}

fn advance(mut lease: Lease, goals: &[TargetGoal], observed: &Observed, now: WallTime) -> Step {
    let input = StepInput { lease: &lease, goals, observed, now };
    let Some(next) = input.next_value() else { return Step::Wait };
    if next == observed.value && next == *lease.intended() {
        return Step::Wait;
    }
    let values = &mut lease.written_values;
    values.retain(|value| *value != next);
    values.drain(..values.len().saturating_sub(REMEMBERED - 1));
    values.push(next);
    Step::Write(Lease { phase: Phase::Writing, ..lease })
}
