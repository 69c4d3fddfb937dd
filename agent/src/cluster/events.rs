//! The other nodes' findings as events, so that this host's history can tell of them in a report.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use crate::{
    engine::finding_event,
    model::{Alert, AlertState, ClusterView, Event, EventKind, Peer, Severity, Summary},
    series::{Labels, Timestamp},
};

/// An event's label that names the node, such as `broker 2`.
pub const NODE_LABEL: &str = "node";
/// They must not push this node's own events out of history. Those that wait come in later rounds.
const MAX_STARTS_PER_ROUND: usize = 10;
const MAX_OPEN: usize = 200;

type Key = (i32, Arc<str>, Arc<str>, Labels);

#[derive(Default)]
pub struct PeerEvents {
    /// Each with the name of its node.
    open: BTreeMap<Key, (String, Alert)>,
}

impl PeerEvents {
    /// While the view is unknown, nothing starts and nothing ends.
    pub fn advance(&mut self, view: &ClusterView, at: Timestamp) -> Vec<Event> {
        let ClusterView::Known(peers) = view else { return Vec::new() };
        let mut events = Vec::new();
        self.open.retain(|(node_id, ..), (node, alert)| {
            let peer = peers.iter().find(|peer| peer.node_id == *node_id);
            let Some(state) = end_of(alert, peer.and_then(Peer::current)) else { return true };
            events.push(event(node, &Alert { state, ..alert.clone() }, at));
            false
        });

        let mut news = Vec::new();
        for summary in view.summaries() {
            for alert in summary.findings.iter().filter(|alert| alert.severity > Severity::Info) {
                let key = (
                    summary.node_id,
                    alert.policy.clone(),
                    alert.rule.clone(),
                    alert.labels.clone(),
                );
                let is_same = |(_, old): &(String, Alert)| {
                    (old.severity, &old.cause) == (alert.severity, &alert.cause)
                };
                if !self.open.get(&key).is_some_and(is_same) {
                    news.push((key, summary, alert));
                }
            }
        }
        news.sort_by_key(|(_, _, alert)| (Reverse(alert.severity), alert.rank, alert.since));
        for (key, summary, alert) in news.into_iter().take(MAX_STARTS_PER_ROUND) {
            // Half of the room is kept for critical findings.
            let most = if alert.severity == Severity::Critical { MAX_OPEN } else { MAX_OPEN / 2 };
            if self.open.len() < most || self.open.contains_key(&key) {
                let role =
                    if summary.controller && !summary.broker { "controller" } else { "broker" };
                let node = format!("{role} {}", summary.node_id);
                events.push(event(&node, alert, at));
                self.open.insert(key, (node, alert.clone()));
            }
        }
        events
    }
}

/// A finding that a cut list lacks has not ended.
fn end_of(alert: &Alert, summary: Option<&Summary>) -> Option<AlertState> {
    let Some(summary) = summary else { return Some(AlertState::Withdrawn) };
    let is_it = |it: &Alert| {
        (&it.policy, &it.rule, &it.labels) == (&alert.policy, &alert.rule, &alert.labels)
    };
    match summary.findings.iter().find(|finding| is_it(finding)) {
        Some(finding) if finding.severity > Severity::Info => None,
        None if summary.findings_left_out > 0 => None,
        _ => Some(AlertState::Resolved),
    }
}

fn event(node: &str, alert: &Alert, at: Timestamp) -> Event {
    let event = finding_event(alert, at);
    let labels = event.labels.iter().map(|(key, value)| (&**key, &**value));
    let labels = Labels::new(labels.chain([(NODE_LABEL, node)]));
    Event { at, kind: EventKind::PeerFinding, labels, text: event.text }
}
