//! When the batches of a demotion take their steps.

use super::store::StateStore;
use crate::{
    model::ActionKind,
    remedy::{Cluster, DesiredState, Phase, Target, target::demotion},
};

/// Batches that nobody claims return this share of a lease apart, which is 30 seconds by default.
const STEPS_A_LEASE: u32 = 20;

pub(super) fn is_own_broker_slow(
    store: &StateStore<impl Cluster>,
    desired: Option<&DesiredState>,
) -> bool {
    let mut wished = desired.iter().flat_map(|desired| &desired.wished);
    let mut leases = store.state().leases.iter().filter(|(_, lease)| !lease.is_watched());
    let own = store.state().cluster.broker;
    wished.any(|wished| wished.kind == ActionKind::DemoteBroker)
        || leases.any(|(it, _)| it.as_demotion().is_some_and(|it| Some(it.broker) == own))
}

/// The last step has the lease topic and half of the load. So it is the first to leave.
pub(super) fn turn(target: &Target, is_claimed: bool) -> u8 {
    let step = target.as_demotion().map_or(0, |demotion| demotion.step);
    if is_claimed && target.as_demotion().is_some() { u8::MAX - step } else { step }
}

/// Whether it is a marker, or a batch that must not return so soon after another. A stop and a
/// release do not wait.
pub(super) fn needs_no_step(store: &StateStore<impl Cluster>, target: &Target) -> bool {
    if target.as_order().is_some_and(demotion::is_marker) {
        return true;
    }
    let table = store.table();
    let (Some(own), Some(lease)) = (target.as_demotion(), table.lease(target)) else {
        return false;
    };
    if store.is_stopping
        || store.is_releasing
        || lease.applied().is_none()
        || table.is_claimed(target)
    {
        return false;
    }
    table.leases.iter().any(|other| {
        other.target.as_demotion().is_some_and(|it| it.broker == own.broker)
            && other.lease.phase == Phase::Restored
            && store.topic_time().since(other.lease.at) < lease.watch / STEPS_A_LEASE
    })
}
