//! What all the clients of this process share about one broker, so that a second client, or a new
//! one after a reload, keeps to the same limits.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use super::{Address, ZooKeeperSession, outstanding::Outstanding};
use crate::locked;

/// An entry lives for as long as a client or an outstanding request refers to it.
static BROKERS: Mutex<BTreeMap<(String, u16), Weak<BrokerState>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub(super) struct BrokerState {
    pub(super) outstanding: Arc<Outstanding>,
    /// It is learned from the latest connection.
    pub(super) uses_zookeeper: Mutex<Option<bool>>,
    /// It is known only for the local broker.
    pub(super) id: Mutex<Option<i32>>,
    /// It is known only for the local broker.
    pub(super) session: Mutex<ZooKeeperSession>,
}

pub(super) fn broker_at(address: &Address) -> Arc<BrokerState> {
    let mut brokers = locked(&BROKERS);
    brokers.retain(|_, state| state.strong_count() > 0);
    let entry = brokers.entry((address.host.clone(), address.port)).or_default();
    let state = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&state);
    state
}

/// Call it when the agent starts to use another address of the same broker.
pub(super) fn add_address(state: &Arc<BrokerState>, address: &Address) {
    locked(&BROKERS).insert((address.host.clone(), address.port), Arc::downgrade(state));
}
