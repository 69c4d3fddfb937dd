//! Decides whether the config lets a wish be acted on. The sandbox has already checked that it was
//! declared. Pause, cooldown and budget belong to the whole cluster, so the lease table checks those.

use std::{error::Error, sync::Arc};

use super::kinds;
use crate::{
    config::Policies,
    model::{ActionKind, Mode, Stage, Wish},
};

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum GateDenial {
    #[error("{0}")]
    OutOfBounds(Arc<dyn Error + Send + Sync>),
    #[error("policy.{policy}.allow does not list {kind}")]
    NotAllowed { policy: String, kind: ActionKind },
    #[error("policy.{policy}.mode is {mode}, not enforce")]
    NotEnforced { policy: String, mode: Mode },
    #[error("{0} cannot be undone, so it needs `brokerguard actions approve`")]
    Irreversible(ActionKind),
}

impl GateDenial {
    pub(super) fn stage(&self) -> Stage {
        if matches!(self, Self::OutOfBounds(_)) { Stage::Refused } else { Stage::Proposed }
    }
}

/// Returns the value within the operator's bounds, and what keeps it from being applied. What is
/// out of bounds is named before what the operator has merely not switched on.
pub(super) fn check(
    wish: &Wish,
    policy: &str,
    mode: Mode,
    policies: &Policies,
) -> (Option<u64>, Option<GateDenial>) {
    let kind = wish.kind;
    let spec = kinds::spec(kind);
    let wished = wish.value.map(|it| it as u64);
    let value = match (spec.bound)(wish, &policies.remedy) {
        Ok(value) => value,
        Err(why) => return (wished, Some(GateDenial::OutOfBounds(why.into()))),
    };
    let mut allowed = policies.named.get(policy).into_iter().flat_map(|it| it.allowed_kinds());
    if !allowed.any(|each| each == kind || spec.also_allowed_by.contains(&each)) {
        return (value, Some(GateDenial::NotAllowed { policy: policy.into(), kind }));
    }
    if kinds::irreversible::KINDS.contains(&kind) {
        return (value, Some(GateDenial::Irreversible(kind)));
    }
    if mode != Mode::Enforce {
        return (value, Some(GateDenial::NotEnforced { policy: policy.into(), mode }));
    }
    (value, None)
}
