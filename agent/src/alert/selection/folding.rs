//! Leaves out a symptom whose cause goes to the same receiver and team, and is at least as severe.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{PeerClaims, ReceiverState, TRUST, summaries};
use crate::{
    alert::{
        AlertRound,
        routing::{Routed, RoutedRound},
    },
    model::{Alert, NodeFinding, NoticeStage, Outage, Severity, text::shortened},
    series::Timestamp,
};

/// A symptom outlasts its cause by its window and its hold.
const AFTERMATH: Duration = Duration::from_secs(10 * 60);
const CRITICAL_AFTERMATH: Duration = Duration::from_secs(60);
/// Each finding is compared with this many of the node's causes, and of the other nodes'.
const MAX_CAUSES: usize = 50;
const QUOTE_LIMIT: usize = 400;

#[derive(Default)]
pub(super) struct Folding {
    /// By team and identity, when each symptom last had a cause that the receiver was sent, and
    /// how severe the symptom was then.
    explained_at: BTreeMap<(String, String), (Timestamp, Severity)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// Another agent is about to send it.
    Waiting,
    Sent,
}

struct Causes<'a> {
    round: &'a AlertRound<'a>,
    receiver: &'a ReceiverState,
    local: Vec<Routed<'a>>,
    of_peers: Vec<NodeFinding<'a>>,
    claims: PeerClaims<'a>,
}

impl Folding {
    pub(super) fn is_empty(&self) -> bool {
        self.explained_at.is_empty()
    }

    pub(super) fn without_symptoms<'a>(
        &mut self,
        routed: &RoutedRound<'a>,
        receiver: &ReceiverState,
    ) -> Vec<(String, Cow<'a, Alert>)> {
        let (causes, now) = (Causes::of(routed, receiver), routed.round.at);
        let before = std::mem::take(&mut self.explained_at);
        let mut kept = Vec::new();
        for &Routed { team, alert } in routed.firing {
            let key = (team.to_owned(), alert.identity());
            let is_critical = alert.severity == Severity::Critical;
            let is_overdue = is_critical && now.since(alert.since) >= TRUST;
            if !is_overdue && !receiver.sent.contains_key(&key.1) {
                let cause = causes.strongest(team, alert);
                let aftermath = if is_critical { CRITICAL_AFTERMATH } else { AFTERMATH };
                let explained_at = match cause {
                    Some(Cause::Sent) => Some((now, alert.severity)),
                    // A symptom that has risen since may be more severe than its cause was.
                    _ => before.get(&key).copied().filter(|&(at, severity)| {
                        now.since(at) < aftermath && severity >= alert.severity
                    }),
                };
                if let Some(at) = explained_at {
                    self.explained_at.insert(key, at);
                    continue;
                }
                if cause.is_some() {
                    continue;
                }
            }
            kept.push((key.0, causes.quoted_in(alert)));
        }
        kept
    }
}

impl<'a> Causes<'a> {
    fn of(routed: &RoutedRound<'a>, receiver: &'a ReceiverState) -> Self {
        let round = routed.round;
        let importance = |it: NodeFinding| Reverse((it.is_first_hand(), it.alert.severity));
        let mut local = routed.firing.to_vec();
        local.retain(|it| round.own(it.alert).can_explain());
        local.sort_by_cached_key(|it| importance(round.own(it.alert)));
        local.truncate(MAX_CAUSES);

        let mut of_peers = Vec::new();
        for summary in summaries(round) {
            let node = Some(summary.node_id);
            let findings = summary.findings.iter().map(|alert| NodeFinding { node, alert });
            of_peers.extend(findings.filter(|it| !it.alert.muted && it.blamed_broker().is_some()));
        }
        of_peers.sort_by_cached_key(|it| importance(*it));
        of_peers.truncate(MAX_CAUSES);
        Self { round, receiver, local, of_peers, claims: PeerClaims::of(round) }
    }

    fn strongest(&self, team: &str, alert: &Alert) -> Option<Cause> {
        let symptom = self.round.own(alert);
        let blamed = symptom.blamed_broker();
        let explains_here = |it: &Routed| {
            let cause = self.round.own(it.alert);
            // Two reports about another broker are one outage, and the first to end does not end it.
            let is_same_report =
                blamed.is_some() && cause.blamed_broker() == blamed && !cause.is_first_hand();
            it.team == team
                && it.alert.severity >= alert.severity
                && !is_same_report
                && cause.explains(symptom)
        };
        if self.local.iter().any(explains_here) || self.is_planned(symptom) {
            return Some(Cause::Sent);
        }
        // The agents take turns for a finding that names its broker.
        if blamed.is_some() {
            return None;
        }
        let causes = self.of_peers.iter().filter(|cause| cause.explains(symptom));
        let keys = causes.filter_map(|it| Some(self.receiver.claim_key(team, &it.outage()?)));
        let claims = keys.flat_map(|key| self.claims.at_least(key, alert.severity));
        let causes = claims.filter_map(|(_, claim)| match claim.stage {
            stage if stage.was_sent() => Some(Cause::Sent),
            NoticeStage::Waiting => Some(Cause::Waiting),
            _ => None,
        });
        causes.max()
    }

    /// Each stop of a rolling restart is one more change of the in-sync sets, for example.
    fn is_planned(&self, symptom: NodeFinding) -> bool {
        symptom.alert.severity < Severity::Critical
            && self.round.stop_leases.iter().any(|lease| Some(lease.node_id) != symptom.node)
            && symptom.is_symptom_of_a_peer()
    }

    /// A report that is sent although its cause is known, as a page for a warning is, names that cause.
    fn quoted_in<'b>(&self, alert: &'b Alert) -> Cow<'b, Alert> {
        let symptom = self.round.own(alert);
        if !matches!(symptom.outage(), Some(Outage::Broker(_) | Outage::UnnamedBroker)) {
            return Cow::Borrowed(alert);
        }
        let firing = self.round.alerts.iter().filter(|it| it.should_notify());
        let all = firing.map(|it| self.round.own(it)).chain(self.of_peers.iter().copied());
        let mut causes = all.filter(|it| it.is_first_hand() && it.explains(symptom));
        let Some(NodeFinding { node: Some(node), alert: cause }) = causes.next() else {
            return Cow::Borrowed(alert);
        };
        let name = match &cause.cause {
            Some(name) => format!("{} [{name}]", cause.rule),
            None => cause.rule.to_string(),
        };
        let quote = shortened(&format!("{name}: {}", cause.summary), QUOTE_LIMIT);
        let summary = format!("{}. The agent of node {node} reports {quote}", alert.summary);
        Cow::Owned(Alert { summary, ..alert.clone() })
    }
}
