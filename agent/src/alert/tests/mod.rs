mod alertmanager;
mod caps;
mod clock;
mod fleet;
mod log;
mod message;
mod notifier;
mod one_message;
mod pagerduty;
mod pages;
mod receivers;
mod routes;
mod server;
mod state;
mod store;
mod teams;

use std::time::Duration;

use super::{
    AlertRound,
    messages::{Batch, Message},
    receivers::{MessageFormat, webhook::Webhook},
    reporter::{Reporter, SiteConfig},
    routing::{Routed, RoutedRound},
};
use crate::{
    model::{Alert, AlertState, Node, Owner, Severity, Transition},
    series::{Labels, Timestamp},
    tls::Secret,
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

fn critical(topic: &str) -> Alert {
    Alert { severity: Severity::Critical, ..lagging(topic) }
}

/// The agent of this node, on a host of its own.
fn reporter(node: i32) -> Reporter {
    Reporter {
        cluster: "c".into(),
        node: Some(node),
        host: format!("kafka-{node}"),
        site: SiteConfig::default(),
    }
}

fn webhook_body(batch: &Batch, team: &str, reporter: &Reporter) -> serde_json::Value {
    Webhook.body(&Message { batch, team, reporter, is_test: false }, &Secret::default())
}

/// Hands `observe` the round in which `alerts` fire, and `ended` come to `state`.
fn in_round<T>(
    round: usize,
    alerts: &[Alert],
    (state, ended): (AlertState, &[Alert]),
    observe: impl FnOnce(&AlertRound) -> T,
) -> T {
    let at = at(round);
    let end = |alert: &Alert| Transition { at, alert: Alert { state, ..alert.clone() } };
    let transitions: Vec<_> = ended.iter().map(end).collect();
    let node = Node { node_id: Some(1), cluster_id: Some("c".into()), ..Node::default() };
    observe(&AlertRound {
        at,
        interval: Duration::from_secs(10),
        node: &node,
        alerts,
        transitions: &transitions,
        cluster: None,
        stop_leases: &[],
    })
}

/// The same round at node 1, as a receiver gets it if all `alerts` are routed to it.
fn in_routed_round<T>(
    round: usize,
    alerts: &[Alert],
    ended: (AlertState, &[Alert]),
    observe: impl FnOnce(&RoutedRound) -> T,
) -> T {
    let firing: Vec<_> = alerts.iter().map(|alert| Routed { team: "t", alert }).collect();
    in_round(round, alerts, ended, |round| {
        observe(&RoutedRound { firing: &firing, round, reporter: &reporter(1) })
    })
}
