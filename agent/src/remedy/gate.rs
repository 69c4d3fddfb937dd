//! Decides whether a wish may be acted on. The sandbox has already seen that it was declared.

use crate::{
    config::{Policies, Remedy},
    model::{Mode, Verdict, Wish},
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ruling {
    /// The wished-for value, brought within the operator's bounds.
    pub value: Option<f64>,
    /// What keeps it from being applied, and what would change that.
    pub obstacle: Option<String>,
}

/// What no setting can mend is named before what the operator has merely not switched on.
pub(super) fn rule_on(wish: &Wish, verdict: &Verdict, policies: &Policies) -> Ruling {
    match bounded(wish, &policies.remedy) {
        Err(obstacle) => Ruling { value: wish.value, obstacle: Some(obstacle) },
        Ok(value) => Ruling { value, obstacle: permitted(wish, verdict, policies).err() },
    }
}

fn bounded(wish: &Wish, remedy: &Remedy) -> Result<Option<f64>, String> {
    let amount = || {
        let whole = wish.value.map(f64::floor).filter(|&value| value >= 1.0);
        whole.ok_or_else(|| format!("{} needs a value of 1 or more", wish.kind))
    };
    match &*wish.kind {
        "throttle-producer" | "throttle-consumer" => {
            let floor = remedy.floor(&wish.target)?;
            let rate = wish.value.ok_or_else(|| format!("{} needs a rate", wish.kind))?;
            Ok(Some(rate.floor().max(floor as f64)))
        }
        "limit-remote-fetch" | "resize-pool" | "shed-leaders" => amount().map(Some),
        _ => Ok(None),
    }
}

fn permitted(wish: &Wish, verdict: &Verdict, policies: &Policies) -> Result<(), String> {
    let (name, kind) = (&verdict.policy, &wish.kind);
    if !policies
        .named
        .get(&**name)
        .is_some_and(|policy| policy.allow.iter().any(|each| each == &**kind))
    {
        return Err(format!("policy.{name}.allow does not list {kind}"));
    }
    if verdict.mode != Mode::Enforce {
        return Err(format!("policy.{name}.mode is {}, not enforce", verdict.mode));
    }
    Ok(())
}
