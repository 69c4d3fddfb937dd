//! Turns findings into alerts, and delivers them.
//!
//! [`Alerts`] decides what fires, with no I/O. [`Notifier`] routes that to the receivers. Each
//! receiver has its own state (`messages::log`, `pagerduty::incidents` or `alertmanager::state`),
//! again with no I/O, and a task that delivers it. Before that, `selection` leaves out symptoms,
//! and what another agent sends. The kinds of receiver are listed in `receivers`.

mod alertmanager;
mod endpoint;
pub mod maintenance;
mod messages;
mod notifier;
mod pagerduty;
pub mod probe;
mod receivers;
mod reporter;
mod routing;
mod selection;
mod state;
mod stats;
mod store;
pub mod test_alert;
mod worker;

use std::{collections::BTreeMap, time::Duration};

pub use notifier::Notifier;
pub use receivers::ReceiverKind;
pub use routing::Receivers;
pub use state::{Alerts, MAX_ALERTS_PER_POLICY};
pub use stats::metrics;

use crate::{
    locked,
    model::{AgentRule, Alert, ClusterView, Node, NodeFinding, Severity, StopLease, Transition},
    series::Timestamp,
};

/// Waits are counted in rounds, but in rounds of no more than this.
const LONGEST_WAIT_UNIT: Duration = Duration::from_secs(10);

/// The result of one round.
#[derive(Clone, Copy)]
pub struct AlertRound<'a> {
    pub at: Timestamp,
    pub interval: Duration,
    pub node: &'a Node,
    /// Pending and firing.
    pub alerts: &'a [Alert],
    pub transitions: &'a [Transition],
    /// `None` without `[cluster]`.
    pub cluster: Option<&'a ClusterView>,
    pub stop_leases: &'a [StopLease],
}

impl AlertRound<'_> {
    fn wait_unit(&self) -> Duration {
        self.interval.min(LONGEST_WAIT_UNIT)
    }

    fn own<'a>(&self, alert: &'a Alert) -> NodeFinding<'a> {
        NodeFinding { node: self.node.node_id, alert }
    }

    /// It allows for rounds that are not evenly spaced to the millisecond.
    fn has_waited(&self, since: Timestamp, rounds: u32) -> bool {
        let unit = self.wait_unit();
        self.at.since(since) + unit / 2 >= unit * rounds
    }
}

/// Whether a failure to deliver it loses a page. The finding about that failure does not count,
/// or it would keep itself critical.
fn is_page(rule: &str, severity: Severity) -> bool {
    severity == Severity::Critical && rule != AgentRule::NotifyFailing.name()
}

/// Cuts `queue` to `limit`, the least important first, and returns those that went.
fn remove_least_important<K: Ord + Clone, V, I: Ord>(
    queue: &mut BTreeMap<K, V>,
    limit: usize,
    importance: impl Fn(&V) -> I,
) -> BTreeMap<K, V> {
    let excess = queue.len().saturating_sub(limit);
    if excess == 0 {
        return BTreeMap::new();
    }
    let mut ranked: Vec<_> = queue.iter().map(|(key, it)| (importance(it), key.clone())).collect();
    ranked.sort();
    ranked[..excess].iter().filter_map(|(_, key)| queue.remove_entry(key)).collect()
}

#[cfg(test)]
mod tests;
