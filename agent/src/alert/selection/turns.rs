//! Decides which of the agents that see one outage notifies one receiver, and when its end is sent.
//!
//! Each agent publishes a claim, and waits until it can have seen the others'. The agent with
//! first-hand knowledge sends, or else the one on the lowest node. The rest follow it. The sender
//! holds the end back until nobody sees the outage. If the sender is gone, a follower sends the end.
//!
//! An agent that cannot read the claims waits for nobody. So a fault leads to a second message,
//! and never to none.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{OwnClaim, PeerClaims, ReceiverState, Selected};
use crate::{
    alert::AlertRound,
    model::{
        Alert, AlertState, ClusterView, NoticeClaim, NoticeStage, Outage, Severity, Transition,
    },
    series::Timestamp,
};

/// After this many rounds, agents that began at about the same time know of each other.
const SETTLE: u32 = 3;
/// The most agents that are waited for in turn.
const MAX_AHEAD: usize = 3;
/// The most agents whose word each adds to the time for which a critical finding is left to others.
const MAX_TRUSTED: usize = 4;
/// No claim holds an end back for longer.
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// For this many rounds, an end waits for claims that cannot be read, as during a leader election.
const BLIND_WAIT: u32 = 6;
/// A finding that began in the agent's first rounds may be one that others have sent already.
const FIRST_ROUNDS: u32 = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::alert) struct Turns {
    /// By [`Alert::identity`].
    entries: BTreeMap<String, Entry>,
    #[serde(skip)]
    pub first_round: Option<Timestamp>,
    #[serde(skip)]
    peers_seen_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    team: String,
    alert: Alert,
    /// Since when it has had this severity.
    since: Timestamp,
    ended_at: Option<Timestamp>,
    role: Role,
    /// The nodes that have claimed to have sent it.
    senders: BTreeSet<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    /// Since then, it has been for this agent to send unless another does.
    Waiting(Timestamp),
    /// This agent has sent it, or another finding of the same outage.
    Sender,
    /// The agent of this node has sent it.
    Follower(i32),
    /// Since then, its end has been for this agent to send, because its sender cannot.
    Adopter(Timestamp),
    /// The receiver has been handed its end.
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Send,
    /// The receiver is to hear nothing new.
    Keep,
    End,
    Forget,
}

/// What one entry is judged on.
struct Situation<'a> {
    round: &'a AlertRound<'a>,
    trust: Duration,
    is_failing: bool,
    /// The claims could be read in this round.
    sees_peers: bool,
    /// They could not, but could a moment ago.
    expects_peers: bool,
    first_round: Timestamp,
    /// The severity at which this agent has sent it.
    sent: Option<Severity>,
    /// The claims on its outage that are at least as severe.
    claims: Vec<(i32, &'a NoticeClaim)>,
    /// This agent has sent a finding of the outage that is at least as severe, and not its end.
    is_sent_here: bool,
    /// Such a finding still fires here.
    is_seen_here: bool,
    /// This agent is to send the end of such a finding in another's place.
    is_adopted_here: bool,
}

impl Turns {
    pub(in crate::alert) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether both have the same findings in the same roles.
    pub(in crate::alert) fn is_like(&self, other: &Self) -> bool {
        let outline = |entry: &Entry| (entry.role, entry.since, entry.ended_at);
        self.entries.keys().eq(other.entries.keys())
            && self.entries.values().map(outline).eq(other.entries.values().map(outline))
    }

    /// Takes from `selected` what is not for this agent to send yet, and returns its claims.
    pub(super) fn advance(
        &mut self,
        selected: &mut Selected,
        round: &AlertRound,
        receiver: &ReceiverState,
        trust: Duration,
    ) -> Vec<OwnClaim> {
        self.take_from(selected, round);
        let sees_peers = matches!(round.cluster, Some(ClusterView::Known(_)));
        if sees_peers {
            self.peers_seen_at = Some(round.at);
        }
        let was_recent = |at| !round.has_waited(at, BLIND_WAIT);
        let expects_peers = !sees_peers && self.peers_seen_at.is_some_and(was_recent);
        let first_round = *self.first_round.get_or_insert(round.at);

        let (mut sent_here, mut seen_here) = (BTreeSet::new(), BTreeSet::new());
        let (mut adopted_here, mut keyed) = (BTreeSet::new(), Vec::new());
        for (identity, entry) in std::mem::take(&mut self.entries) {
            let Some(outage) = round.own(&entry.alert).outage() else { continue };
            let key = receiver.claim_key(&entry.team, &outage);
            let sent = receiver.sent.get(&identity).copied();
            if entry.role != Role::Closed {
                sent_here.extend(sent.map(|severity| (key, severity)));
            }
            if entry.ended_at.is_none() {
                seen_here.insert((key, entry.alert.severity));
            }
            if matches!(entry.role, Role::Adopter(_)) {
                adopted_here.insert((key, entry.alert.severity));
            }
            keyed.push((identity, entry, key, sent, matches!(outage, Outage::Broker(_))));
        }

        let peer_claims = PeerClaims::of(round);
        let mut claims = Vec::new();
        for (identity, mut entry, key, sent, is_about_a_broker) in keyed {
            let severity = match sent {
                Some(sent) if entry.ended_at.is_some() => sent,
                _ => entry.alert.severity,
            };
            let is_in = |set: &BTreeSet<(u64, Severity)>| {
                set.range((key, severity)..=(key, Severity::Critical)).next().is_some()
            };
            let step = entry.advance(&Situation {
                round,
                trust,
                is_failing: receiver.is_failing,
                sees_peers,
                expects_peers,
                first_round,
                sent,
                claims: peer_claims.at_least(key, severity),
                is_sent_here: is_in(&sent_here),
                is_seen_here: is_in(&seen_here),
                is_adopted_here: is_in(&adopted_here),
            });
            if step == Step::Forget {
                continue;
            }
            entry.hand_over(step, sent, round.at, selected);
            let first_hand = round.own(&entry.alert).is_first_hand();
            for (severity, stage) in entry.stages(sent, receiver.is_failing) {
                let claim = NoticeClaim { key, severity, stage, first_hand };
                claims.push(OwnClaim { is_about_a_broker, claim });
            }
            self.entries.insert(identity, entry);
        }
        claims
    }

    /// Moves the findings that other agents can see too, and their ends, into the entries.
    fn take_from(&mut self, selected: &mut Selected, round: &AlertRound) {
        let mut before = std::mem::take(&mut self.entries);
        let is_shared = |alert: &Alert| round.own(alert).outage().is_some();
        let has_peers = round.cluster.is_some();
        let shared = selected.firing.extract_if(.., |(_, alert)| has_peers && is_shared(alert));
        for (team, alert) in shared {
            let (identity, alert) = (alert.identity(), alert.into_owned());
            let goes_on = |entry: &Entry| {
                entry.alert.severity >= alert.severity
                    && !matches!(entry.role, Role::Adopter(_) | Role::Closed)
            };
            let entry = match before.remove(&identity).filter(goes_on) {
                Some(entry) => Entry { alert, ended_at: None, ..entry },
                None => {
                    Entry::new(team, alert, before.values().chain(self.entries.values()), round)
                }
            };
            self.entries.insert(identity, entry);
        }
        if before.is_empty() {
            return;
        }
        selected.transitions.to_mut().retain(|change| {
            let is_end = matches!(change.alert.state, AlertState::Resolved | AlertState::Withdrawn);
            let entry = before.get_mut(&change.alert.identity());
            let Some(entry) = entry.filter(|it| is_end && it.ended_at.is_none()) else {
                return true;
            };
            entry.alert.state = change.alert.state;
            entry.ended_at = Some(round.at);
            false
        });
        self.entries.extend(before.into_iter().filter(|(_, entry)| entry.ended_at.is_some()));
    }
}

impl Entry {
    /// A further report about one broker goes on from where the first has come to.
    fn new<'a>(
        team: String,
        alert: Alert,
        mut others: impl Iterator<Item = &'a Self>,
        round: &AlertRound,
    ) -> Self {
        let blamed = round.own(&alert).blamed_broker();
        let is_first_report = |other: &&Self| {
            other.ended_at.is_none()
                && other.alert.severity == alert.severity
                && round.own(&other.alert).blamed_broker() == blamed
        };
        if blamed.is_some()
            && let Some(first) = others.find(is_first_report)
        {
            return Self { alert, ..first.clone() };
        }
        let role = Role::Waiting(round.at);
        Self { team, alert, since: round.at, ended_at: None, role, senders: BTreeSet::new() }
    }

    fn advance(&mut self, at: &Situation) -> Step {
        let Some(ended_at) = self.ended_at else { return self.begin(at) };
        // What has ended need not be sent a second time.
        if let (Role::Waiting(_), Some(&sender)) = (self.role, self.senders.first()) {
            self.role = Role::Follower(sender);
        }
        match self.role {
            Role::Closed if at.sent.is_some() => Step::Keep,
            Role::Closed => Step::Forget,
            _ if at.sent.is_some() => {
                self.role = Role::Sender;
                self.end(ended_at, at)
            }
            Role::Sender => Step::Forget,
            Role::Follower(sender) => self.watch_for_end(sender, ended_at, at),
            Role::Adopter(since) => self.end_for_another(since, ended_at, at),
            Role::Waiting(_) if self.alert.state == AlertState::Withdrawn => Step::Forget,
            // The receiver's own queue takes it from here.
            Role::Waiting(_) if at.is_failing => Step::End,
            // It ended before its turn came, and the receiver must still hear of it.
            Role::Waiting(_) => self.begin(at),
        }
    }

    fn begin(&mut self, at: &Situation) -> Step {
        let round = at.round;
        if at.sent >= Some(self.alert.severity) {
            self.role = Role::Sender;
            return Step::Send;
        }
        let is_first_hand = round.own(&self.alert).is_first_hand();
        if at.is_sent_here && !is_first_hand {
            self.role = Role::Sender;
            return Step::Keep;
        }
        // A cause is news, unless its host was away while the others reported that.
        let began_at_start = self.alert.since <= at.first_round + round.wait_unit() * FIRST_ROUNDS;
        let is_news = is_first_hand && !began_at_start;
        if !is_news && let Some(sender) = self.trusted_sender(at) {
            self.role = Role::Follower(sender);
            return Step::Keep;
        }
        let since = if let Role::Waiting(since) = self.role { since } else { round.at };
        self.role = Role::Waiting(since);
        if is_first_hand || !at.sees_peers {
            return Step::Send;
        }
        let is_ahead = |(node, claim): &&(i32, &NoticeClaim)| {
            let is_lower = round.node.node_id.is_none_or(|own| *node < own);
            claim.stage == NoticeStage::Waiting && (claim.first_hand || is_lower)
        };
        let ahead = BTreeSet::from_iter(at.claims.iter().filter(is_ahead).map(|(node, _)| node));
        // An agent's turn covers its own wait, the grouping of its messages, and its next claim.
        let turn = if self.alert.severity == Severity::Critical { 12 } else { 24 };
        let wait = SETTLE + turn * ahead.len().min(MAX_AHEAD) as u32;
        if round.has_waited(since, wait) { Step::Send } else { Step::Keep }
    }

    fn trusted_sender(&mut self, at: &Situation) -> Option<i32> {
        let senders = at.claims.iter().filter(|(_, claim)| claim.stage.was_sent());
        for (node, _) in senders.clone() {
            if self.senders.len() < MAX_TRUSTED {
                self.senders.insert(*node);
            }
        }
        let trust = at.trust * self.senders.len() as u32;
        if self.alert.severity == Severity::Critical && at.round.at.since(self.since) >= trust {
            return None;
        }
        // A sender that has fallen silent has not taken its message back.
        let silent = match self.role {
            Role::Follower(sender) if !at.is_current(sender) => Some(sender),
            _ => None,
        };
        senders.map(|(node, _)| *node).next().or(silent)
    }

    fn end(&self, ended_at: Timestamp, at: &Situation) -> Step {
        let is_seen_elsewhere = at.claims.iter().any(|(_, claim)| claim.stage.sees_it());
        let may_go_on = at.is_seen_here || is_seen_elsewhere || at.expects_peers;
        if may_go_on && at.round.at.since(ended_at) < LONGEST_HOLD { Step::Keep } else { Step::End }
    }

    /// A follower stays until the end has been sent, since its sender may not live to send it.
    fn watch_for_end(&mut self, sender: i32, ended_at: Timestamp, at: &Situation) -> Step {
        let has_claim =
            |(node, claim): &(i32, &NoticeClaim)| *node == sender && claim.stage.was_sent();
        if at.is_adopted_here || (at.is_current(sender) && !at.claims.iter().any(has_claim)) {
            return Step::Forget;
        }
        let will_end = |(_, claim): &&(i32, &NoticeClaim)| {
            matches!(claim.stage, NoticeStage::Sent | NoticeStage::Ended)
        };
        match at.claims.iter().find(will_end) {
            Some(_) if at.round.at.since(ended_at) >= LONGEST_HOLD * 2 => return Step::Forget,
            Some((node, _)) => self.role = Role::Follower(*node),
            None if at.expects_peers => {}
            None => self.role = Role::Adopter(at.round.at),
        }
        Step::Keep
    }

    fn end_for_another(&mut self, since: Timestamp, ended_at: Timestamp, at: &Situation) -> Step {
        let goes_first = |(node, claim): &&(i32, &NoticeClaim)| match claim.stage {
            NoticeStage::Sent => true,
            NoticeStage::Ended => at.round.node.node_id.is_none_or(|own| *node < own),
            _ => false,
        };
        if let Some((node, _)) = at.claims.iter().find(goes_first) {
            self.role = Role::Follower(*node);
            return Step::Keep;
        }
        if at.round.has_waited(since, SETTLE) { self.end(ended_at, at) } else { Step::Keep }
    }

    fn hand_over(&mut self, step: Step, sent: Option<Severity>, now: Timestamp, to: &mut Selected) {
        let severity = match step {
            Step::Send => Some(self.alert.severity),
            Step::Keep if self.role != Role::Closed => sent,
            _ => None,
        };
        if let Some(severity) = severity {
            let alert = Alert { severity, state: AlertState::Firing, ..self.alert.clone() };
            to.firing.push((self.team.clone(), Cow::Owned(alert)));
        }
        if step == Step::End {
            if matches!(self.role, Role::Adopter(_)) {
                to.adopted.push(self.alert.clone());
            }
            to.transitions.to_mut().push(Transition { at: now, alert: self.alert.clone() });
            self.role = Role::Closed;
        }
    }

    /// A finding whose severity has risen has two: one for what was sent, and one for the rise.
    fn stages(&self, sent: Option<Severity>, is_failing: bool) -> Vec<(Severity, NoticeStage)> {
        let severity = self.alert.severity;
        let has_ended = self.ended_at.is_some();
        let mut stages = Vec::new();
        let is_adopted =
            matches!(self.role, Role::Adopter(_)) || (self.role == Role::Closed && !is_failing);
        if sent.is_some() || is_adopted {
            let stage = match (has_ended, is_failing) {
                (false, _) => NoticeStage::Sent,
                (true, false) => NoticeStage::Ended,
                (true, true) => NoticeStage::EndFailing,
            };
            stages.push((sent.unwrap_or(severity), stage));
        }
        if sent < Some(severity) {
            if matches!(self.role, Role::Waiting(_)) && !is_failing {
                stages.push((severity, NoticeStage::Waiting));
            } else if !has_ended {
                stages.push((severity, NoticeStage::Quiet));
            }
        }
        stages
    }
}

impl Situation<'_> {
    fn is_current(&self, node: i32) -> bool {
        self.round.cluster.is_some_and(|view| view.summary_of(node).is_some())
    }
}
