//! Agents on simulated time, with a topic between them, a webhook, and a model of PagerDuty.

use std::{collections::BTreeSet, ops::Range, sync::Arc, time::Duration};

use super::{at, reporter};
use crate::{
    alert::{
        AlertRound,
        messages::NotificationLog,
        pagerduty::{self, Action, Incidents},
        routing::{Routed, RoutedRound},
        selection::{self, ReceiverState, Selector},
    },
    model::{
        Alert, AlertState, ClusterView, Muting, Node, Peer, PeerState, Severity, StopLease,
        Summary, Transition,
    },
    series::Labels,
};

/// The first rounds of an agent are special, so faults begin here.
pub(super) const START: usize = 20;
pub(super) const FOR_EVER: usize = usize::MAX;
const ROUNDS_TO_SILENCE: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Webhook,
    PagerDuty,
}

#[derive(Default)]
pub(super) struct Agent {
    /// The rounds in which each finding fires.
    pub findings: Vec<(Alert, Range<usize>)>,
    /// The rounds in which it does not run, cannot deliver, and cannot use the topic.
    pub stopped: Range<usize>,
    pub failing: Range<usize>,
    pub cut_off: Range<usize>,
    pub has_other_routes: bool,
    /// It publishes this, whatever it has done.
    pub lie: Option<Summary>,
    pub summary: Summary,
    earlier_summary: Summary,
    published_in: usize,
    firing: Vec<Alert>,
    has_failed: bool,
    selector: Selector,
    log: NotificationLog,
    incidents: Incidents,
}

/// A message to the webhook, or an incident that opened or closed.
#[derive(Debug)]
pub(super) struct Notice {
    pub round: usize,
    pub node: i32,
    pub state: AlertState,
    pub main: Alert,
}

pub(super) struct Fleet {
    kind: Kind,
    pub has_cluster: bool,
    /// The node's id is its place.
    pub agents: Vec<Agent>,
    pub stop_leases: Vec<StopLease>,
    /// The order of the agents within a round.
    order: Vec<usize>,
    /// Summaries take a round longer to arrive.
    is_slow: bool,
    pub round: usize,
    pub notices: Vec<Notice>,
    pub open_incidents: BTreeSet<String>,
}

/// A critical one, such as `under-replicated`, that names `broker`.
pub(super) fn about(rule: &str, broker: i32) -> Alert {
    let is_sick = ["broker-slow", "broker-stuck"].contains(&rule);
    Alert {
        labels: Labels::new([("broker", broker.to_string())]),
        severity: Severity::Critical,
        muting: if is_sick { Muting::Agent } else { Muting::Fleet },
        ..warning(rule)
    }
}

pub(super) fn warning(rule: &str) -> Alert {
    Alert {
        policy: "p".into(),
        rule: rule.into(),
        state: AlertState::Firing,
        summary: format!("the words of {rule}"),
        muting: Muting::Never,
        ..Alert::default()
    }
}

impl Fleet {
    pub(super) fn new(kind: Kind, size: usize, rng: &mut fastrand::Rng) -> Self {
        let mut order = Vec::from_iter(0..size);
        rng.shuffle(&mut order);
        Self {
            kind,
            has_cluster: true,
            agents: (0..size).map(|_| Agent::default()).collect(),
            stop_leases: Vec::new(),
            order,
            is_slow: rng.bool(),
            round: 0,
            notices: Vec::new(),
            open_incidents: BTreeSet::new(),
        }
    }

    pub(super) fn sees(&mut self, node: usize, alert: Alert, rounds: Range<usize>) {
        let alert = Alert { since: at(rounds.start), ..alert };
        self.agents[node].findings.push((alert, rounds));
    }

    pub(super) fn run_until(&mut self, end: usize) {
        while self.round < end {
            for place in self.order.clone() {
                self.step(place);
            }
            self.round += 1;
        }
    }

    /// Such as `firing broker-down`.
    pub(super) fn outline(&self) -> Vec<String> {
        self.notices.iter().map(|it| format!("{} {}", it.state, it.main.rule)).collect()
    }

    pub(super) fn states(&self) -> Vec<AlertState> {
        self.notices.iter().map(|it| it.state).collect()
    }

    fn view(&self, reader: usize) -> ClusterView {
        if self.agents[reader].cut_off.contains(&self.round) {
            return ClusterView::Unknown(String::new());
        }
        let others = self.agents.iter().enumerate().filter(|(place, _)| *place != reader);
        let peers = others.map(|(place, agent)| {
            let age = self.round - agent.published_in;
            let is_late = self.is_slow && age == 0;
            let summary = if is_late { &agent.earlier_summary } else { &agent.summary };
            let summary = Arc::new(Summary { node_id: place as i32, ..summary.clone() });
            let state = if age > ROUNDS_TO_SILENCE {
                PeerState::Silent(summary)
            } else {
                PeerState::Current(summary)
            };
            Peer { node_id: place as i32, age: None, state }
        });
        ClusterView::Known(peers.collect())
    }

    fn step(&mut self, place: usize) {
        let (number, id) = (self.round, place as i32);
        let view = self.has_cluster.then(|| self.view(place));
        let agent = &mut self.agents[place];
        if agent.stopped.contains(&number) {
            return agent.restart();
        }
        let (alerts, transitions) = agent.judge(number);
        let node = Node { node_id: Some(id), cluster_id: Some("c".into()), ..Node::default() };
        let round = &AlertRound {
            at: at(number),
            interval: Duration::from_secs(10),
            node: &node,
            alerts: &alerts,
            transitions: &transitions,
            cluster: view.as_ref(),
            stop_leases: &self.stop_leases,
        };
        agent.observe(self.kind, round);
        if !agent.cut_off.contains(&number) {
            let claims = agent.selector.claims.iter().map(|it| it.claim.clone()).collect();
            let own = Summary { findings: alerts.clone(), claims, ..Summary::default() };
            let summary = agent.lie.clone().unwrap_or(own);
            agent.earlier_summary = std::mem::replace(&mut agent.summary, summary);
            agent.published_in = number;
        }

        let is_due = agent.log.is_due() || agent.incidents.is_due();
        agent.has_failed = is_due && agent.failing.contains(&number);
        if agent.has_failed {
            return;
        }
        let mut notices = Vec::new();
        while let Some(batch) = agent.log.due(usize::MAX) {
            agent.log.mark_delivered(&batch);
            notices.push((batch.state, batch.alerts[0].clone()));
        }
        while let Some(event) = agent.incidents.take_due() {
            agent.incidents.mark_delivered(&event);
            let (state, is_change) = match event.action {
                _ if agent.has_other_routes => continue,
                Action::Resolve => (AlertState::Resolved, self.open_incidents.remove(&event.key)),
                _ => (AlertState::Firing, self.open_incidents.insert(event.key)),
            };
            notices.extend(is_change.then(|| (state, event.findings[0].clone())));
        }
        if !agent.has_other_routes {
            let notice = |(state, main)| Notice { round: number, node: id, state, main };
            self.notices.extend(notices.into_iter().map(notice));
        }
    }
}

impl Agent {
    fn judge(&mut self, number: usize) -> (Vec<Alert>, Vec<Transition>) {
        let firing = self.findings.iter().filter(|(_, rounds)| rounds.contains(&number));
        let firing = Vec::from_iter(firing.map(|(alert, _)| alert.clone()));
        let mut ended = std::mem::replace(&mut self.firing, firing.clone());
        ended.retain(|old| firing.iter().all(|new| new.identity() != old.identity()));
        let resolve = |alert| Transition {
            at: at(number),
            alert: Alert { state: AlertState::Resolved, ..alert },
        };
        (firing, ended.into_iter().map(resolve).collect())
    }

    fn observe(&mut self, kind: Kind, round: &AlertRound) {
        let reporter = &reporter(round.node.node_id.unwrap());
        let (sent, trust) = match kind {
            Kind::Webhook => (self.log.sent(), selection::TRUST),
            Kind::PagerDuty => (self.incidents.sent(), pagerduty::TRUST),
        };
        let fingerprint = self.has_other_routes.to_string();
        let state =
            ReceiverState { fingerprint, sent, is_failing: self.has_failed, trust: Some(trust) };
        let firing = Vec::from_iter(round.alerts.iter().map(|alert| Routed { team: "t", alert }));
        let routed = RoutedRound { firing: &firing, round, reporter };
        let selected = self.selector.select(&routed, &state);
        for alert in &selected.adopted {
            match kind {
                Kind::Webhook => self.log.adopt(alert),
                Kind::PagerDuty => self.incidents.adopt(alert, &routed, "id", "t"),
            }
        }
        let firing =
            Vec::from_iter(selected.firing.iter().map(|(team, alert)| Routed { team, alert }));
        let round = &AlertRound { transitions: &selected.transitions, ..*round };
        let routed = RoutedRound { firing: &firing, round, reporter };
        match kind {
            Kind::Webhook => self.log.observe(&routed),
            Kind::PagerDuty => self.incidents.observe(&routed, "id"),
        };
    }

    /// Only what is stored stays.
    fn restart(&mut self) {
        let stored =
            serde_json::to_string(&(&self.selector.turns, &self.log.saved, &self.incidents));
        let (turns, log, incidents) = serde_json::from_str(&stored.unwrap()).unwrap();
        self.selector = Selector::resume(turns);
        self.log = NotificationLog::resume(log);
        self.incidents = incidents;
    }
}
