//! Pending, firing, resolved.
//!
//! A finding fires once it has been stated for its rule's hold, and resolves once evaluations
//! that could see have left it out for the hold. Time spent undecided or stopped does neither.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    model::{Alert, AlertState, Finding, Maintenance, Mode, Muting, Rule, Transition, Verdict},
    series::{Labels, Timestamp},
};

/// A policy that is undecided and keeps stating new labels would otherwise grow without end.
const MAX_ALERTS_PER_POLICY: usize = 5_000;

#[derive(Debug, Default)]
pub struct Alerts {
    /// Plugins are still being compiled, so a policy with no verdict may yet come.
    pub awaits_policies: bool,
    /// These give no verdict, and so say nothing of their alerts.
    pub failed_policies: Vec<Arc<str>>,
    /// The latest, whether or not it has ended.
    pub maintenance: Option<Maintenance>,
    by_policy: BTreeMap<Arc<str>, BTreeMap<Key, Tracked>>,
    last_round: Option<Timestamp>,
}

type Key = (Arc<str>, Labels);

#[derive(Debug)]
struct Tracked {
    alert: Alert,
    gone_since: Option<Timestamp>,
    /// It is from before a restart, and has not been stated since.
    inherited: bool,
}

/// One policy's part of a round.
struct Step<'a> {
    verdict: &'a Verdict,
    now: Timestamp,
    /// Since the round before, if this process ran one.
    elapsed: Duration,
    maintenance: Option<&'a Maintenance>,
    changed: &'a mut Vec<Alert>,
}

impl Alerts {
    /// Takes up what an earlier run left pending or firing.
    pub fn resume(&mut self, alerts: impl IntoIterator<Item = Alert>) {
        for alert in alerts {
            let key = (alert.rule.clone(), alert.labels.clone());
            let tracked = self.by_policy.entry(alert.policy.clone()).or_default();
            tracked.insert(key, Tracked { alert, gone_since: None, inherited: true });
        }
    }

    /// `verdicts` has one entry for every policy in force. The alerts of one that is gone are withdrawn.
    pub fn advance(&mut self, verdicts: &[Verdict], now: Timestamp) -> Vec<Transition> {
        let elapsed = now.since(self.last_round.replace(now).unwrap_or(now));
        let maintenance = self.maintenance.as_ref();
        let mut changed = Vec::new();
        let mut before = std::mem::take(&mut self.by_policy);
        for verdict in verdicts {
            let mut step = Step { verdict, now, elapsed, maintenance, changed: &mut changed };
            let mut tracked = before.remove(&verdict.policy).unwrap_or_default();
            let stated = step.advance_stated(&mut tracked);
            tracked.retain(|key, each| stated.contains(key) || step.outlasts(each));
            self.by_policy.insert(verdict.policy.clone(), tracked);
        }
        let may_return =
            |policy: &Arc<str>| self.awaits_policies || self.failed_policies.contains(policy);
        self.by_policy.extend(before.extract_if(.., |policy, _| may_return(policy)));
        for orphan in before.values().flat_map(BTreeMap::values) {
            changed.extend(orphan.ended(AlertState::Withdrawn));
        }
        changed.into_iter().map(|alert| Transition { at: now, alert }).collect()
    }

    /// Pending and firing alerts.
    pub fn iter(&self) -> impl Iterator<Item = &Alert> {
        self.by_policy.values().flat_map(BTreeMap::values).map(|tracked| &tracked.alert)
    }
}

impl<'a> Step<'a> {
    fn advance_stated(&mut self, tracked: &mut BTreeMap<Key, Tracked>) -> BTreeSet<Key> {
        let mut stated = BTreeSet::new();
        let mut counts = BTreeMap::<&str, u32>::new();
        for finding in &self.verdict.findings {
            let Some(rule) = self.rule(&finding.rule, &finding.labels) else { continue };
            let key = (finding.rule.clone(), finding.labels.clone());
            let previous = tracked.get(&key).map(|each| &each.alert);
            if (previous.is_none() && tracked.len() >= MAX_ALERTS_PER_POLICY)
                || !stated.insert(key.clone())
            {
                continue;
            }
            let rank = *counts.entry(&finding.rule).and_modify(|count| *count += 1).or_insert(1);
            let mut alert = Alert { rank, ..self.restate(previous, finding, &rule) };
            alert.muted = self.mutes(&alert, previous, rule.hold);
            let outline = |alert: &Alert| (alert.state, alert.severity, alert.shadow, alert.muted);
            if alert.state == AlertState::Firing && previous.map(outline) != Some(outline(&alert)) {
                self.changed.push(alert.clone());
            }
            tracked.insert(key, Tracked { alert, gone_since: None, inherited: false });
        }
        stated
    }

    fn restate(&self, previous: Option<&Alert>, finding: &Finding, rule: &Rule) -> Alert {
        let held = previous.map_or(0.0, |alert| alert.held_seconds + self.elapsed.as_secs_f64());
        let was_firing = previous.is_some_and(|alert| alert.state == AlertState::Firing);
        let fires = was_firing || held >= rule.hold.as_secs_f64();
        let says_more = finding.labels.iter().any(|(key, _)| &**key != "broker");
        Alert {
            policy: self.verdict.policy.clone(),
            rule: rule.name.clone(),
            severity: finding.severity.filter(|_| !rule.severity_is_fixed).unwrap_or(rule.severity),
            state: if fires { AlertState::Firing } else { AlertState::Pending },
            labels: finding.labels.clone(),
            cause: finding.cause.clone(),
            summary: finding.summary.clone(),
            advice: finding.advice.clone(),
            since: previous.map_or(self.now, |alert| alert.since),
            shadow: self.verdict.mode == Mode::Shadow,
            held_seconds: held.min(rule.hold.as_secs_f64()),
            owner: rule.owner,
            muting: match rule.muting {
                Muting::Fleet if says_more => Muting::Agent,
                declared => declared,
            },
            runbook: rule.runbook.clone(),
            ..Alert::default()
        }
    }

    /// Whoever has heard of a finding hears how it goes on. One that was muted must last its hold
    /// again, since a broker is back before the agent has seen that it is.
    fn mutes(&self, alert: &Alert, previous: Option<&Alert>, hold: Duration) -> bool {
        let margin = if previous.is_some_and(|each| each.muted) { hold } else { Duration::ZERO };
        !previous.is_some_and(Alert::is_told)
            && self.maintenance.is_some_and(|it| self.now < it.end() + margin && it.covers(alert))
    }

    /// Whether it stays, although the verdict left it out.
    fn outlasts(&mut self, tracked: &mut Tracked) -> bool {
        let key = (tracked.alert.rule.clone(), tracked.alert.labels.clone());
        let withdrawn = self.verdict.withdrawn.contains(&key);
        let Some(rule) = self.rule(&key.0, &key.1).filter(|_| !withdrawn) else {
            self.changed.extend(tracked.ended(AlertState::Withdrawn));
            return false;
        };
        tracked.alert.shadow |= self.verdict.mode == Mode::Shadow;
        // Or a report on the last broker of a rolling restart would stand while this one is away.
        tracked.alert.muted |= tracked.alert.muting == Muting::Fleet
            && self.maintenance.is_some_and(|it| self.now < it.end());
        if self.verdict.is_undecided(&rule.name, &tracked.alert.labels) {
            tracked.gone_since = None;
            return true;
        }
        let wait = match tracked.alert.state {
            // The history was lost with the restart, and a policy may find nothing in too little.
            _ if tracked.inherited => rule.hold.max(rule.window),
            AlertState::Firing => rule.hold,
            _ => Duration::ZERO,
        };
        let stays = self.now.since(*tracked.gone_since.get_or_insert(self.now)) < wait;
        if !stays {
            self.changed.extend(tracked.ended(AlertState::Resolved));
        }
        stays
    }

    fn rule(&self, name: &str, labels: &Labels) -> Option<Cow<'a, Rule>> {
        self.verdict.rules.iter().find(|rule| &*rule.name == name)?.for_labels(labels)
    }
}

impl Tracked {
    /// Nobody heard of an alert that never fired, so nobody hears of its end.
    fn ended(&self, state: AlertState) -> Option<Alert> {
        (self.alert.state == AlertState::Firing).then(|| Alert { state, ..self.alert.clone() })
    }
}
