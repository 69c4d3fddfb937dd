//! Chooses which of a receiver's findings this agent sends, so that one outage is one message.
//!
//! It does no I/O. What other agents claim can only delay a critical finding, for a limited time.

mod folding;
mod turns;

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use folding::Folding;
pub(super) use turns::Turns;

use super::{AlertRound, routing::RoutedRound};
use crate::{
    files,
    model::{Alert, ClusterView, NoticeClaim, NoticeStage, Outage, Severity, Summary, Transition},
};

/// How long a critical finding is left to another finding, or to the word of another agent.
pub(super) const TRUST: Duration = Duration::from_secs(15 * 60);

/// One receiver, in one round.
pub(super) struct ReceiverState {
    /// It is equal on all agents that send to the same place.
    pub fingerprint: String,
    /// What it has been sent and knows no end of, by [`Alert::identity`].
    pub sent: BTreeMap<String, Severity>,
    pub is_failing: bool,
    /// `None` if the receiver itself makes one page of many agents' alerts.
    pub trust: Option<Duration>,
}

/// What the receiver is to get of one round.
pub(super) struct Selected<'a> {
    /// With the team of each. A finding stays here while its end is held back.
    pub firing: Vec<(String, Cow<'a, Alert>)>,
    pub transitions: Cow<'a, [Transition]>,
    /// Another agent sent these, and this one sends their ends in its place.
    pub adopted: Vec<Alert>,
}

#[derive(Default)]
pub(super) struct Selector {
    folding: Folding,
    pub turns: Turns,
    pub claims: Vec<OwnClaim>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct OwnClaim {
    /// These stay if there is no room for all.
    pub is_about_a_broker: bool,
    pub claim: NoticeClaim,
}

impl Selector {
    pub(super) fn resume(turns: Turns) -> Self {
        Self { turns, ..Self::default() }
    }

    /// If it is, a round in which nothing fires needs no call of [`Self::select`].
    pub(super) fn is_idle(&self) -> bool {
        self.folding.is_empty() && self.turns.is_empty() && self.claims.is_empty()
    }

    pub(super) fn select<'a>(
        &mut self,
        routed: &RoutedRound<'a>,
        receiver: &ReceiverState,
    ) -> Selected<'a> {
        let round = routed.round;
        let mut selected = Selected {
            firing: self.folding.without_symptoms(routed, receiver),
            transitions: Cow::Borrowed(round.transitions),
            adopted: Vec::new(),
        };
        self.claims = match receiver.trust {
            Some(trust) => self.turns.advance(&mut selected, round, receiver, trust),
            None => claims_of_sent(&selected, round, receiver),
        };
        selected
    }
}

impl ReceiverState {
    fn claim_key(&self, team: &str, outage: &Outage) -> u64 {
        let digest = files::digest(format!("{}\n{team}\n{outage}", self.fingerprint).as_bytes());
        u64::from_str_radix(&digest[digest.len() - 12..], 16).unwrap_or_default()
    }
}

/// The others need these only to fold their symptoms into a broker's fault.
fn claims_of_sent(
    selected: &Selected,
    round: &AlertRound,
    receiver: &ReceiverState,
) -> Vec<OwnClaim> {
    if round.cluster.is_none() || receiver.is_failing {
        return Vec::new();
    }
    let claims = selected.firing.iter().filter_map(|(team, alert)| {
        let finding = round.own(alert);
        let outage = finding.outage().filter(|it| matches!(it, Outage::Broker(_)))?;
        let claim = NoticeClaim {
            key: receiver.claim_key(team, &outage),
            severity: alert.severity,
            stage: NoticeStage::Sent,
            first_hand: finding.is_first_hand(),
        };
        Some(OwnClaim { is_about_a_broker: true, claim })
    });
    claims.collect()
}

fn summaries<'a>(round: &AlertRound<'a>) -> impl Iterator<Item = &'a Summary> + use<'a> {
    round.cluster.into_iter().flat_map(ClusterView::summaries)
}

/// The other agents' claims, by key, each with the node that makes it.
struct PeerClaims<'a>(BTreeMap<u64, Vec<(i32, &'a NoticeClaim)>>);

impl<'a> PeerClaims<'a> {
    fn of(round: &AlertRound<'a>) -> Self {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for summary in summaries(round) {
            for claim in summary.claims.iter().take(NoticeClaim::LIMIT) {
                by_key.entry(claim.key).or_default().push((summary.node_id, claim));
            }
        }
        Self(by_key)
    }

    /// A less severe message stands for no more severe one. The lowest node comes first.
    fn at_least(&self, key: u64, severity: Severity) -> Vec<(i32, &'a NoticeClaim)> {
        let all = self.0.get(&key).into_iter().flatten().copied();
        all.filter(|(_, claim)| claim.severity >= severity).collect()
    }
}
