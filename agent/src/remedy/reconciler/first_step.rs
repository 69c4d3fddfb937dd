//! Where a throttle starts.
//!
//! A quota reaches every broker, and each pauses the client by its own rate. So the first step must
//! start from the highest rate on any broker. Each agent knows only its own broker's, and reports it
//! in the lease topic while a first step waits.

use std::time::Duration;

use super::{store::StateStore, writer::TargetWriter};
use crate::remedy::{Cluster, DesiredState, LeaseTable, Pace, Result, Target, TargetGoal};

/// Every agent reads the lease topic at least once in this time.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

impl<C: Cluster> TargetWriter<'_, C> {
    /// Raises the rate that the goals start from to cover every broker. Returns false while it is
    /// worth waiting for reports.
    pub(super) async fn prepare_first_step(&mut self, goals: &mut [TargetGoal]) -> Result<bool> {
        let Self { store, state, target } = self;
        if !goals.iter().any(|goal| awaits_first_step(store.table(), goal)) {
            state.waiting_since.remove(target);
            return Ok(true);
        }
        let brokers = store.cluster.live_brokers().await?;
        let rates = Vec::from_iter(brokers.into_iter().map(|id| rate_on(store, id, target)));
        if rates.contains(&None) {
            let since = *state.waiting_since.entry(target.clone()).or_insert(store.now());
            if store.now().since(since) < LONGEST_WAIT.min(2 * store.config.interval) {
                return Ok(false);
            }
        }
        let highest = rates.into_iter().map(|rate| rate.unwrap_or(Pace::UNKNOWN_RATE)).max();
        TargetGoal::start_all_from(goals, highest.unwrap_or(Pace::UNKNOWN_RATE));
        Ok(true)
    }
}

/// Reports this broker's traffic while another broker's throttle has yet to take its first step.
pub(super) async fn report_traffic(
    store: &mut StateStore<impl Cluster>,
    desired: Option<&DesiredState>,
) -> Result<()> {
    let Some(desired) = desired else { return Ok(()) };
    let Some(broker) = desired.node.node_id else { return Ok(()) };
    let is_fresh = store.now().since(desired.at) < store.config.fresh_for();
    let is_needed = store.table().live().flat_map(|each| &each.claim.goals).any(|goal| {
        awaits_first_step(store.table(), goal) && rate_on(store, broker, &goal.target).is_none()
    });
    if is_fresh && is_needed && store.traffic(broker).is_none() {
        store.report_traffic(broker, desired.traffic).await?;
    }
    Ok(())
}

fn awaits_first_step(table: &LeaseTable, goal: &TargetGoal) -> bool {
    goal.pace.is_some() && table.lease(&goal.target).is_none_or(|lease| lease.applied().is_none())
}

/// The most that the client can be sending to or reading from that broker, if its agent has said.
fn rate_on(store: &StateStore<impl Cluster>, broker: i32, target: &Target) -> Option<u64> {
    let own = store.table().claims_on(target).filter(|(each, _)| each.claim.broker == broker);
    let claimed = own.filter_map(|(_, goal)| Some(goal.pace?.rate)).max();
    claimed.or_else(|| store.traffic(broker)?.limited_by(target))
}
