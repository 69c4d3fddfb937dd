//! From findings to the people who should hear of them.
//!
//! [`Alerts`] says what fires, and is pure. [`Notifier`] deals that along the routes. What each
//! receiver is owed is pure again (`webhook::ledger`, `alertmanager::board`), and a task for each
//! receiver delivers it.

mod alertmanager;
pub mod drill;
mod endpoint;
mod file;
pub mod maintenance;
mod notifier;
mod outlet;
pub mod probe;
mod receivers;
mod reporter;
mod state;
mod tally;
mod webhook;

use std::{collections::BTreeMap, time::Duration};

pub use notifier::Notifier;
pub use receivers::{Kind, Receivers};
pub use state::Alerts;
pub use tally::metrics;

use crate::{
    locked,
    model::{Alert, Node, Transition},
    series::Timestamp,
};

/// What one round came to.
pub struct Round<'a> {
    pub at: Timestamp,
    pub interval: Duration,
    pub node: &'a Node,
    /// Pending and firing.
    pub alerts: &'a [Alert],
    pub transitions: &'a [Transition],
}

/// Cuts `queue` to `limit`, the least important first, and returns how many went.
fn shed<K: Ord + Clone, V, I: Ord>(
    queue: &mut BTreeMap<K, V>,
    limit: usize,
    importance: impl Fn(&V) -> I,
) -> usize {
    let excess = queue.len().saturating_sub(limit);
    if excess > 0 {
        let mut ranked: Vec<_> =
            queue.iter().map(|(key, it)| (importance(it), key.clone())).collect();
        ranked.sort();
        ranked[..excess].iter().for_each(|(_, key)| drop(queue.remove(key)));
    }
    excess
}

#[cfg(test)]
mod tests;
