mod board;
mod clock;
mod file;
mod ledger;
mod routes;
mod state;

use std::time::Duration;

use super::Round;
use crate::{
    model::{Alert, AlertState, Node, Owner, Transition},
    series::{Labels, Timestamp},
};

fn at(round: usize) -> Timestamp {
    Timestamp::from_millis(round as u64 * 10_000)
}

/// A warning of an application team's that fires.
fn lagging(topic: &str) -> Alert {
    Alert {
        policy: "consumer-lag".into(),
        rule: "lag-growing".into(),
        state: AlertState::Firing,
        labels: Labels::new([("topic", topic), ("group", "readers")]),
        summary: format!("{topic} lags"),
        owner: Owner::Application,
        ..Alert::default()
    }
}

/// Hands `observe` the round in which `alerts` fire, and `ended` come to `state`.
fn in_round<T>(
    round: usize,
    alerts: &[Alert],
    (state, ended): (AlertState, &[Alert]),
    observe: impl FnOnce(&Round) -> T,
) -> T {
    let at = at(round);
    let end = |alert: &Alert| Transition { at, alert: Alert { state, ..alert.clone() } };
    let transitions: Vec<_> = ended.iter().map(end).collect();
    let node = Node { node_id: Some(1), cluster_id: Some("c".into()), ..Node::default() };
    observe(&Round {
        at,
        interval: Duration::from_secs(10),
        node: &node,
        alerts,
        transitions: &transitions,
    })
}
