//! Which incidents one PagerDuty service should have open, and what it must still be sent.
//!
//! All agents derive the same key for an outage that several can see, so it is one incident. Any of
//! them can also resolve it. So each waits before it does, and repeats its trigger while it sees the
//! outage. The severity is part of the key, since an acknowledged incident never notifies again.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::event::{Action, Event};
use crate::{
    alert::{AlertRound, is_page, routing::RoutedRound},
    files,
    model::{Alert, AlertState, ClusterView, Outage, Severity},
    series::Timestamp,
};

/// Above this, the findings of one rule and severity share one more incident.
const INCIDENTS_PER_RULE: usize = 5;
const FINDINGS_LISTED: usize = 10;
/// The rounds for which a resolve waits, if other agents may still see the outage.
const LINGER: u32 = 12;
const REPEAT: u32 = 6;
/// After refusals for the rate, the repeats are at most this many times rarer.
const MAX_SLOWDOWN: u32 = 4;
/// A critical finding that ended unsent is still sent for this long.
const STALE: Duration = Duration::from_secs(10 * 60);
/// A resolve is given up once PagerDuty has refused it for this long.
const REFUSED_END_KEPT: Duration = Duration::from_secs(24 * 3600);
/// Ends that wait while PagerDuty is away. An incident that it may hold is kept regardless.
const MAX_UNSENT_ENDS: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::alert) struct Incidents {
    /// By what each is about, and its severity.
    by_subject: BTreeMap<String, Incident>,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    slowdown: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Incident {
    key: String,
    is_shared: bool,
    severity: Severity,
    identities: BTreeSet<String>,
    /// The few that say most, the best first.
    findings: Vec<Alert>,
    stage: Stage,
    since: Timestamp,
    ended_at: Option<Timestamp>,
    /// It ended before it was sent, and must be sent all the same.
    is_owed: bool,
    #[serde(skip)]
    triggered_at: Timestamp,
    /// It has gained a finding since then.
    #[serde(skip)]
    has_news: bool,
    #[serde(skip)]
    due: Option<Action>,
    #[serde(skip)]
    refusals: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Unsent,
    /// A request that got no answer may have arrived.
    Tried,
    Open,
    Resolving,
}

impl Incidents {
    pub(in crate::alert) fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    /// Whether both have the same incidents at the same stages.
    pub(in crate::alert) fn is_like(&self, other: &Self) -> bool {
        let outline = |it: &Incident| (it.stage, it.since, it.ended_at);
        self.by_subject.keys().eq(other.by_subject.keys())
            && self.by_subject.values().map(outline).eq(other.by_subject.values().map(outline))
    }

    /// The findings that have an open incident.
    pub(in crate::alert) fn sent(&self) -> BTreeMap<String, Severity> {
        let mut sent = BTreeMap::new();
        for incident in self.by_subject.values() {
            if matches!(incident.stage, Stage::Open | Stage::Resolving) {
                for identity in &incident.identities {
                    let severity = sent.entry(identity.clone()).or_insert(incident.severity);
                    *severity = incident.severity.max(*severity);
                }
            }
        }
        sent
    }

    /// Another agent has opened its incident, and this one is to resolve it.
    pub(in crate::alert) fn adopt(
        &mut self,
        alert: &Alert,
        routed: &RoutedRound,
        id: &str,
        team: &str,
    ) {
        let subject = subject_of(alert, routed.round);
        let mut incident = Incident::new(&subject, alert, routed, id, team);
        incident.update(vec![alert], routed.round);
        incident.stage = Stage::Open;
        self.by_subject.entry(subject).or_insert(incident);
    }

    /// `id` is the receiver's. Returns how many incidents were given up.
    pub(in crate::alert) fn observe(&mut self, routed: &RoutedRound, id: &str) -> usize {
        let round = routed.round;
        self.now = round.at;
        let mut wanted = self.assign(routed);
        for (subject, alerts) in &wanted {
            // A receiver of this kind serves one team.
            let new = || Incident::new(subject, alerts[0], routed, id, routed.firing[0].team);
            self.by_subject.entry(subject.clone()).or_insert_with(new);
        }
        let repeat = REPEAT * (1 + self.slowdown);
        for (subject, incident) in &mut self.by_subject {
            match wanted.remove(subject) {
                Some(alerts) => incident.update(alerts, round),
                None => incident.end(round),
            }
            incident.due = incident.next_action(round, repeat);
        }

        let (mut dropped, mut unsent_ends) = (0, 0);
        self.by_subject.retain(|_, incident| {
            let Some(ended_at) = incident.ended_at else { return true };
            if incident.stage == Stage::Unsent {
                unsent_ends += 1;
                return incident.is_owed && unsent_ends <= MAX_UNSENT_ENDS;
            }
            let is_given_up = incident.refusals > 0 && round.at.since(ended_at) > REFUSED_END_KEPT;
            dropped += usize::from(is_given_up);
            !is_given_up
        });
        if self.is_empty() {
            self.slowdown = 0;
        }
        dropped
    }

    /// The firing findings, by subject. A finding stays in the incident that it is in.
    fn assign<'a>(&self, routed: &RoutedRound<'a>) -> BTreeMap<String, Vec<&'a Alert>> {
        let round = routed.round;
        let mut all =
            Vec::from_iter(routed.firing.iter().map(|it| (subject_of(it.alert, round), it.alert)));
        all.sort_by_key(|(subject, alert)| (!self.by_subject.contains_key(subject), alert.rank));
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        let mut counts = BTreeMap::new();
        for (mut subject, alert) in all {
            let is_about_a_broker = round.own(alert).blamed_broker().is_some();
            if !is_about_a_broker {
                let count = counts.entry((&alert.policy, &alert.rule, alert.severity)).or_insert(0);
                *count += 1;
                let rest = format!("{} rest of {}/{}", alert.severity, alert.policy, alert.rule);
                let holds_it = |it: &Incident| it.identities.contains(&alert.identity());
                if *count > INCIDENTS_PER_RULE || self.by_subject.get(&rest).is_some_and(holds_it) {
                    *count -= 1;
                    subject = rest;
                }
            }
            wanted.entry(subject).or_default().push(alert);
        }
        wanted
    }

    pub(in crate::alert) fn is_due(&self) -> bool {
        self.by_subject.values().any(|it| it.due.is_some())
    }

    pub(in crate::alert) fn queued(&self) -> usize {
        self.by_subject
            .values()
            .filter(|it| it.due.is_some_and(|due| due != Action::Repeat))
            .count()
    }

    pub(in crate::alert) fn has_queued_page(&self) -> bool {
        let triggers = self.by_subject.values().filter(|it| it.due == Some(Action::Trigger));
        triggers.flat_map(|it| it.findings.first()).any(|it| is_page(&it.rule, it.severity))
    }

    /// The next event to try. It stays due until it is delivered. What was refused least goes first.
    pub(in crate::alert) fn take_due(&mut self) -> Option<Event> {
        let due = self.by_subject.values_mut().filter(|it| it.due.is_some());
        let incident =
            due.min_by_key(|it| (it.refusals, it.due, Reverse(it.severity), it.since))?;
        let action = incident.due?;
        incident.stage = match action {
            Action::Trigger => Stage::Tried,
            Action::Resolve if incident.stage == Stage::Open => Stage::Resolving,
            Action::Resolve | Action::Repeat => incident.stage,
        };
        Some(incident.event(action))
    }

    pub(in crate::alert) fn mark_delivered(&mut self, event: &Event) {
        self.by_subject.retain(|_, incident| {
            if incident.key != event.key {
                return true;
            }
            incident.refusals = 0;
            if event.action == Action::Resolve {
                // A round may have brought the finding back while the request was under way.
                incident.stage = Stage::Unsent;
                incident.due = None;
                return incident.ended_at.is_none();
            }
            incident.stage = Stage::Open;
            incident.triggered_at = self.now;
            (incident.due, incident.is_owed, incident.has_news) = (None, false, false);
            true
        });
    }

    pub(in crate::alert) fn mark_refused(&mut self, event: &Event) {
        for incident in self.by_subject.values_mut().filter(|it| it.key == event.key) {
            incident.refusals += 1;
        }
    }

    /// The whole fleet shares the rate limit, and a new page must get through.
    pub(in crate::alert) fn repeat_less_often(&mut self) {
        self.slowdown = (self.slowdown + 1).min(MAX_SLOWDOWN);
        for incident in self.by_subject.values_mut().filter(|it| it.due == Some(Action::Repeat)) {
            (incident.due, incident.triggered_at) = (None, self.now);
        }
    }

    /// Returns the resolves of all that may be open. What still fires is then sent again.
    pub(in crate::alert) fn start_over(&mut self) -> Vec<Event> {
        let mut resolves = Vec::new();
        for incident in self.by_subject.values_mut() {
            if incident.stage != Stage::Unsent && incident.refusals == 0 {
                resolves.push(incident.event(Action::Resolve));
            }
            (incident.stage, incident.due, incident.refusals) = (Stage::Unsent, None, 0);
        }
        resolves
    }
}

impl Incident {
    fn new(subject: &str, alert: &Alert, routed: &RoutedRound, id: &str, team: &str) -> Self {
        let RoutedRound { round, reporter, .. } = routed;
        let is_shared = round.node.cluster_id.is_some()
            && round.own(alert).outage().is_some()
            && subject == subject_of(alert, round);
        let owner = if is_shared {
            format!("{}\n{team}", reporter.cluster)
        } else {
            // Hosts may share a name, as containers do, and none may resolve another's incident.
            format!("{}\n{id}\n{:?}\n{}", reporter.cluster, reporter.node, reporter.host)
        };
        let digest = files::digest(format!("{owner}\n{subject}").as_bytes());
        Self {
            key: digest.replace("sha256:", "brokerguard-"),
            is_shared,
            severity: alert.severity,
            identities: BTreeSet::new(),
            findings: Vec::new(),
            stage: Stage::Unsent,
            since: round.at,
            ended_at: None,
            is_owed: false,
            triggered_at: round.at,
            has_news: false,
            due: None,
            refusals: 0,
        }
    }

    fn update(&mut self, mut alerts: Vec<&Alert>, round: &AlertRound) {
        let identities = BTreeSet::from_iter(alerts.iter().map(|alert| alert.identity()));
        self.has_news |= !identities.is_subset(&self.identities);
        self.identities = identities;
        alerts.sort_by_key(|alert| (!round.own(alert).is_first_hand(), alert.rank));
        self.findings = alerts.into_iter().take(FINDINGS_LISTED).cloned().collect();
        (self.ended_at, self.is_owed) = (None, false);
        if self.stage == Stage::Resolving {
            self.stage = Stage::Tried;
        }
    }

    fn end(&mut self, round: &AlertRound) {
        if let Some(ended_at) = self.ended_at {
            self.is_owed &= round.at.since(ended_at) < STALE;
            return;
        }
        self.ended_at = Some(round.at);
        let mut resolved =
            round.transitions.iter().filter(|it| it.alert.state == AlertState::Resolved);
        self.is_owed = self.severity == Severity::Critical
            && self.stage != Stage::Open
            && resolved.any(|it| self.identities.contains(&it.alert.identity()));
    }

    fn next_action(&self, round: &AlertRound, repeat: u32) -> Option<Action> {
        match self.ended_at {
            Some(_) if self.is_owed => Some(Action::Trigger),
            Some(_) if self.stage == Stage::Unsent => None,
            Some(ended_at) => {
                let is_due = round.has_waited(ended_at, self.rounds_before_resolve(round));
                is_due.then_some(Action::Resolve)
            }
            None if self.stage == Stage::Open => {
                // If only its end is held back, a repeat could come after another agent's resolve.
                let fires = |alert: &Alert| self.identities.contains(&alert.identity());
                let is_due = round.has_waited(self.triggered_at, repeat)
                    && (self.is_shared || self.has_news)
                    && round.alerts.iter().any(fires);
                is_due.then_some(Action::Repeat)
            }
            None => {
                let is_due = round.has_waited(self.since, self.rounds_before_trigger(round));
                is_due.then_some(Action::Trigger)
            }
        }
    }

    /// The first trigger gives an incident its title, so a symptom gives its cause time to come.
    fn rounds_before_trigger(&self, round: &AlertRound) -> u32 {
        let is_report = self.findings.first().map(|alert| round.own(alert)).is_some_and(|it| {
            matches!(it.outage(), Some(Outage::Broker(_) | Outage::UnnamedBroker))
                && !it.is_first_hand()
        });
        match self.severity {
            Severity::Critical if is_report => 2,
            Severity::Critical => 0,
            Severity::Warning | Severity::Info => 5,
        }
    }

    fn rounds_before_resolve(&self, round: &AlertRound) -> u32 {
        // With the others' claims, the end has been held back until none of them sees the outage.
        let is_agreed = matches!(round.cluster, Some(ClusterView::Known(_)));
        // A severity that has fallen may rise again, and must not page each time.
        let has_fallen = |alert: &Alert| {
            alert.severity < self.severity && self.identities.contains(&alert.identity())
        };
        if (self.is_shared && !is_agreed) || round.alerts.iter().any(has_fallen) {
            LINGER
        } else {
            0
        }
    }

    fn event(&self, action: Action) -> Event {
        let (key, findings) = (self.key.clone(), self.findings.clone());
        Event { action, key, findings, count: self.identities.len() }
    }
}

fn subject_of(alert: &Alert, round: &AlertRound) -> String {
    let outage = round.own(alert).outage();
    format!("{} {}", alert.severity, outage.map_or_else(|| alert.identity(), |it| it.to_string()))
}
