//! Decides whether the config lets a wish be acted on. The sandbox has already seen that it was
//! declared. Pause, cooldown and budget are the fleet's, so the ledger judges those.

use crate::{
    config::{Policies, Remedy},
    model::{
        Mode, Stage, Wish,
        action_kind::{
            LIMIT_REMOTE_FETCH, METER_CLIENTS, RESIZE_POOL, RUN_HOOK, SHED_LEADERS,
            THROTTLE_CONSUMER, THROTTLE_PRODUCER,
        },
        text::suggestion,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Obstacle {
    /// It is out of bounds.
    Refused(String),
    NotAllowed(String),
    NotEnforced(String),
}

impl Obstacle {
    pub(super) fn stage(&self) -> Stage {
        if matches!(self, Self::Refused(_)) { Stage::Refused } else { Stage::Proposed }
    }

    /// A person's approval stands in for `enforce` alone.
    pub(super) fn stops(&self, is_approved: bool) -> bool {
        !(is_approved && matches!(self, Self::NotEnforced(_)))
    }

    pub(super) fn text(&self) -> String {
        let (Self::Refused(text) | Self::NotAllowed(text) | Self::NotEnforced(text)) = self;
        text.clone()
    }
}

/// The value within the operator's bounds, and what keeps it from being applied. What is out of
/// bounds is named before what the operator has merely not switched on.
pub(super) fn rule_on(
    wish: &Wish,
    policy: &str,
    mode: Mode,
    policies: &Policies,
) -> (Option<u64>, Option<Obstacle>) {
    let value = wish.value.map(|value| value as u64);
    match bounded(wish, value, &policies.remedy) {
        Err(why) => (value, Some(Obstacle::Refused(why))),
        Ok(value) => (value, permitted(&wish.kind, policy, mode, policies).err()),
    }
}

fn bounded(wish: &Wish, value: Option<u64>, remedy: &Remedy) -> Result<Option<u64>, String> {
    let kind = &*wish.kind;
    let rate = || value.ok_or_else(|| format!("{kind} needs a rate"));
    let count = || value.filter(|&it| it >= 1).ok_or(format!("{kind} needs a value of 1 or more"));
    Ok(match kind {
        THROTTLE_PRODUCER | THROTTLE_CONSUMER => Some(remedy.floor(&wish.target)?.max(rate()?)),
        LIMIT_REMOTE_FETCH => Some(rate()?.max(remedy.remote_fetch_floor)),
        RESIZE_POOL => Some(count()?),
        SHED_LEADERS => Some(count()?.min(remedy.max_shed)),
        RUN_HOOK => {
            let name = wish.target.get("hook").unwrap_or_default();
            if !remedy.hook.contains_key(name) {
                let near = suggestion(name, remedy.hook.keys().map(String::as_str));
                return Err(format!("the config has no [remedy.hook.{name}]{near}"));
            }
            None
        }
        _ => None,
    })
}

fn permitted(kind: &str, name: &str, mode: Mode, policies: &Policies) -> Result<(), Obstacle> {
    let lists = |kind: &str| {
        policies.named.get(name).is_some_and(|policy| policy.allow.iter().any(|each| each == kind))
    };
    // No client can be ranked, or throttled in bounded steps, unless it is metered.
    let is_implied =
        kind == METER_CLIENTS && (lists(THROTTLE_PRODUCER) || lists(THROTTLE_CONSUMER));
    if !lists(kind) && !is_implied {
        return Err(Obstacle::NotAllowed(format!("policy.{name}.allow does not list {kind}")));
    }
    if mode != Mode::Enforce {
        return Err(Obstacle::NotEnforced(format!("policy.{name}.mode is {mode}, not enforce")));
    }
    Ok(())
}
