//! Pending, firing, resolved.
//!
//! A finding fires once it has been stated for its rule's hold, and resolves once evaluations
//! that could see have left it out for the hold. Time spent undecided or stopped does neither.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{maintenance::LONGEST, remove_least_important};
use crate::{
    model::{
        Alert, AlertState, Finding, Maintenance, Mode, Muting, Rule, StopLease, Transition, Verdict,
    },
    series::{Labels, Timestamp, WallTime},
};

/// A policy that is undecided and keeps stating new labels would otherwise grow without end.
pub const MAX_ALERTS_PER_POLICY: usize = 5_000;

#[derive(Debug, Default)]
pub struct Alerts {
    by_policy: BTreeMap<Arc<str>, BTreeMap<Key, Tracked>>,
    /// Only policies that are at their limit have one.
    overflows: BTreeMap<Arc<str>, Overflow>,
    last_round: Option<Timestamp>,
    /// The maintenance of other nodes.
    planned_stops: Vec<Maintenance>,
}

/// The alerts of one policy that there is no room for.
#[derive(Debug, Default)]
struct Overflow {
    /// Those that the last round stated.
    stated: BTreeSet<Key>,
    /// Those that are no longer stated, and not known to be over, since the limit was reached.
    forgotten: usize,
}

type Key = (Arc<str>, Labels);

#[derive(Debug)]
struct Tracked {
    alert: Alert,
    gone_since: Option<Timestamp>,
    /// It is from before a restart, and has not been stated since.
    inherited: bool,
    /// Another node's maintenance mutes it, and it has not been seen to be gone.
    is_planned: bool,
}

/// One policy's part of a round.
struct Step<'a> {
    verdict: &'a Verdict,
    now: Timestamp,
    wall_now: WallTime,
    /// The time since the round before, if this process ran one.
    elapsed: Duration,
    maintenance: Option<&'a Maintenance>,
    planned_stops: &'a [Maintenance],
    changed: &'a mut Vec<Alert>,
}

impl Alerts {
    /// Restores what an earlier run left pending or firing.
    pub fn resume(&mut self, alerts: impl IntoIterator<Item = Alert>) {
        for alert in alerts {
            let tracked = self.by_policy.entry(alert.policy.clone()).or_default();
            let each = Tracked { alert, gone_since: None, inherited: true, is_planned: false };
            tracked.insert(key_of(&each.alert), each);
        }
    }

    /// From now on, what the stop of one of these other nodes explains is muted.
    pub fn plan_stops(&mut self, leases: &[StopLease], own_node: Option<i32>) {
        let others = leases.iter().filter(|lease| Some(lease.node_id) != own_node);
        self.planned_stops = others.map(StopLease::maintenance).collect();
    }

    /// `verdicts` has one entry for every policy in force. The alerts of any other are withdrawn,
    /// unless it `may_return`. `maintenance` is the latest one, even if it has ended.
    pub fn advance(
        &mut self,
        verdicts: &[Verdict],
        now: Timestamp,
        maintenance: Option<&Maintenance>,
        may_return: impl Fn(&str) -> bool,
    ) -> Vec<Transition> {
        let elapsed = now.since(self.last_round.replace(now).unwrap_or(now));
        let mut changed = Vec::new();
        let mut before = std::mem::take(&mut self.by_policy);
        let mut overflows = std::mem::take(&mut self.overflows);
        let wall_now = now.to_wall();
        for verdict in verdicts {
            let (planned_stops, changed) = (&self.planned_stops[..], &mut changed);
            let mut step =
                Step { verdict, now, wall_now, elapsed, maintenance, planned_stops, changed };
            let mut tracked = before.remove(&verdict.policy).unwrap_or_default();
            let stated = step.advance_stated(&mut tracked);
            tracked.retain(|key, each| stated.contains(key) || step.stays(each));
            if tracked.len() >= MAX_ALERTS_PER_POLICY {
                let earlier = overflows.remove(&verdict.policy).unwrap_or_default();
                let overflow = step.cut_to_limit(&mut tracked, &stated, &earlier);
                self.overflows.insert(verdict.policy.clone(), overflow);
            }
            self.by_policy.insert(verdict.policy.clone(), tracked);
        }
        for (policy, mut tracked) in before.extract_if(.., |policy, _| may_return(policy)) {
            // Time without a verdict is no evidence that a fault is over.
            for each in tracked.values_mut() {
                each.gone_since = None;
            }
            self.by_policy.insert(policy, tracked);
        }
        let orphans = before.values().flat_map(BTreeMap::values);
        changed.extend(orphans.filter_map(|orphan| orphan.ended(AlertState::Withdrawn)));
        changed.into_iter().map(|alert| Transition { at: now, alert }).collect()
    }

    /// How many alerts each policy has beyond those that are kept, if it has any.
    pub fn dropped(&self) -> BTreeMap<Arc<str>, usize> {
        let count = |overflow: &Overflow| overflow.stated.len() + overflow.forgotten;
        let counts = self.overflows.iter().map(|(policy, it)| (policy.clone(), count(it)));
        counts.filter(|&(_, count)| count > 0).collect()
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
            if !stated.insert(key.clone()) {
                continue;
            }
            let rank = *counts.entry(&finding.rule).and_modify(|count| *count += 1).or_insert(1);
            let mut alert = Alert { rank, ..self.restate(previous, finding, &rule) };
            let is_planned = !previous.is_some_and(Alert::should_notify) && self.is_planned(&alert);
            alert.muted = is_planned || self.mutes(&alert, previous, rule.hold);
            let outline = |alert: &Alert| (alert.state, alert.severity, alert.shadow, alert.muted);
            if alert.state == AlertState::Firing && previous.map(outline) != Some(outline(&alert)) {
                self.changed.push(alert.clone());
            }
            tracked.insert(key, Tracked { alert, gone_since: None, inherited: false, is_planned });
        }
        stated
    }

    /// The most severe stay. Among equals the older stay, so that the same ones are kept each round.
    fn cut_to_limit(
        &mut self,
        tracked: &mut BTreeMap<Key, Tracked>,
        stated: &BTreeSet<Key>,
        earlier: &Overflow,
    ) -> Overflow {
        let importance = |Tracked { alert, .. }: &Tracked| {
            (alert.severity, alert.state, Reverse(alert.since), Reverse(alert.rank))
        };
        let dropped = remove_least_important(tracked, MAX_ALERTS_PER_POLICY, importance);
        let policy = &self.verdict.policy;
        self.changed.retain(|it| it.policy != *policy || !dropped.contains_key(&key_of(it)));
        let fired_before = dropped.values().filter(|it| it.alert.fired_at != Some(self.wall_now));
        self.changed.extend(fired_before.filter_map(|it| it.ended(AlertState::Withdrawn)));

        let no_longer_stated = earlier.stated.difference(stated);
        let undecided =
            no_longer_stated.filter(|(rule, labels)| self.verdict.is_undecided(rule, labels));
        let forgotten = earlier.forgotten + undecided.count();
        let (stated, unstated): (BTreeSet<_>, BTreeSet<_>) =
            dropped.into_keys().partition(|key| stated.contains(key));
        Overflow { stated, forgotten: forgotten + unstated.len() }
    }

    fn restate(&self, previous: Option<&Alert>, finding: &Finding, rule: &Rule) -> Alert {
        let held = previous.map_or(0.0, |alert| alert.held_seconds + self.elapsed.as_secs_f64());
        let was_firing = previous.is_some_and(|alert| alert.state == AlertState::Firing);
        let skips_hold = finding.skips_hold && !rule.hold_is_fixed;
        let fires = was_firing || skips_hold || held >= rule.hold.as_secs_f64();
        let fired_at = match previous {
            Some(alert) if was_firing => alert.fired_at,
            _ => fires.then_some(self.wall_now),
        };
        let says_more = finding.labels.iter().any(|(key, _)| &**key != "broker");
        Alert {
            policy: self.verdict.policy.clone(),
            rule: rule.name.clone(),
            severity: match finding.severity {
                Some(severity) if !rule.severity_is_fixed => severity,
                _ => rule.severity,
            },
            state: if fires { AlertState::Firing } else { AlertState::Pending },
            labels: finding.labels.clone(),
            cause: finding.cause.clone(),
            summary: finding.summary.clone(),
            advice: finding.advice.clone(),
            since: previous.map_or(self.now, |alert| alert.since),
            fired_at,
            shadow: finding.shadow || self.verdict.mode == Mode::Shadow,
            held_seconds: held.min(rule.hold.as_secs_f64()),
            owner: rule.owner,
            muting: match finding.muting.unwrap_or(rule.muting) {
                Muting::Fleet if says_more => Muting::Agent,
                declared => declared,
            },
            runbook: rule.runbook.clone(),
            ..Alert::default()
        }
    }

    /// A finding that has been sent is never muted later. One that was muted must last its hold
    /// again, since a broker is back before the agent has seen that it is.
    fn mutes(&self, alert: &Alert, previous: Option<&Alert>, hold: Duration) -> bool {
        let margin = if previous.is_some_and(|each| each.muted) { hold } else { Duration::ZERO };
        !previous.is_some_and(Alert::should_notify)
            && self.maintenance.is_some_and(|it| self.now < it.end() + margin && it.covers(alert))
    }

    /// Whether it says no more than that a node under maintenance is away. If it names no broker and
    /// a second one is away, another finding says so.
    fn is_planned(&self, alert: &Alert) -> bool {
        let explains = |stop: &Maintenance| {
            // No command asks for more, even from a host whose clock is ahead.
            let left = stop.silenced_until.since(self.now);
            !left.is_zero()
                && left < LONGEST * 2
                && (alert.labels.is_empty() || stop.is_blamed_by(alert))
        };
        alert.muting == Muting::Fleet && self.planned_stops.iter().any(explains)
    }

    /// Whether another node's maintenance has run out. While this node is away too, it cannot tell.
    fn has_outlasted_plan(&self, tracked: &Tracked, hold: Duration) -> bool {
        let is_away = self.maintenance.is_some_and(|it| self.now < it.silenced_until + hold);
        tracked.is_planned && !is_away && !self.is_planned(&tracked.alert)
    }

    /// Whether the maintenance is over, and this report says that its broker is away.
    fn has_overrun(&self, alert: &Alert, hold: Duration) -> bool {
        let Some(maintenance) = self.maintenance else { return false };
        let is_over = self.now >= maintenance.end() + hold;
        is_over && alert.muting == Muting::Fleet && maintenance.is_blamed_by(alert)
    }

    /// Whether it stays, although the verdict left it out.
    fn stays(&mut self, tracked: &mut Tracked) -> bool {
        let key = key_of(&tracked.alert);
        let is_withdrawn = self.verdict.withdrawn.contains(&key);
        let rule = if is_withdrawn { None } else { self.rule(&key.0, &key.1) };
        let Some(rule) = rule else {
            self.end(tracked, AlertState::Withdrawn);
            return false;
        };
        tracked.alert.shadow |= self.verdict.mode == Mode::Shadow;
        // Otherwise a report on the previous broker of a rolling restart would stay while this one is away.
        tracked.alert.muted |= tracked.alert.muting == Muting::Fleet
            && self.maintenance.is_some_and(|it| self.now < it.end());
        if self.verdict.is_undecided(&rule.name, &tracked.alert.labels) {
            tracked.gone_since = None;
            let is_overdue = self.has_overrun(&tracked.alert, rule.hold)
                || self.has_outlasted_plan(tracked, rule.hold);
            if tracked.alert.muted && is_overdue {
                tracked.alert.muted = false;
                if tracked.alert.state == AlertState::Firing {
                    self.changed.push(tracked.alert.clone());
                }
            }
            return true;
        }
        tracked.is_planned = false;
        let wait = match tracked.alert.state {
            // The history was lost with the restart, and a policy may find nothing in too little.
            _ if tracked.inherited => rule.time_to_resolve().max(rule.window),
            AlertState::Firing => rule.time_to_resolve(),
            _ => Duration::ZERO,
        };
        let stays = self.now.since(*tracked.gone_since.get_or_insert(self.now)) < wait;
        if !stays {
            self.end(tracked, AlertState::Resolved);
        }
        stays
    }

    fn end(&mut self, tracked: &Tracked, state: AlertState) {
        if let Some(alert) = tracked.ended(state) {
            self.changed.push(alert);
        }
    }

    fn rule(&self, name: &str, labels: &Labels) -> Option<Cow<'a, Rule>> {
        self.verdict.rules.iter().find(|rule| &*rule.name == name)?.for_labels(labels)
    }
}

fn key_of(alert: &Alert) -> Key {
    (alert.rule.clone(), alert.labels.clone())
}

impl Tracked {
    /// An alert that never fired was never sent, so its end is not sent either.
    fn ended(&self, state: AlertState) -> Option<Alert> {
        (self.alert.state == AlertState::Firing).then(|| Alert { state, ..self.alert.clone() })
    }
}
