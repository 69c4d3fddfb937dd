//! What changed in a simulation, and what the policy used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    engine::Outcome,
    model::{ActionState, Alert, AlertState},
    series::Timestamp,
};

const MAX_EVENTS: usize = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    pub rounds: u64,
    pub events: Vec<Event>,
    pub events_left_out: u64,
    /// Rounds in which the policy failed or was quarantined.
    pub failed_rounds: u64,
    pub fuel: UsageStats,
    pub memory: UsageStats,
    #[serde(skip)]
    undecided: BTreeSet<Arc<str>>,
    #[serde(skip)]
    last_error: Option<String>,
}

/// What one evaluation used.
#[derive(Debug, Default, Serialize)]
pub struct UsageStats {
    pub mean: u64,
    pub most: u64,
    #[serde(skip)]
    total: u128,
}

#[derive(Debug, Serialize)]
pub struct Event {
    pub at: Timestamp,
    #[serde(flatten)]
    pub change: Change,
}

/// A finding changes when it fires, changes its severity or ends. An action changes when it is new,
/// or when the gate decides differently.
#[derive(Debug, derive_more::Display, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Change {
    #[display("{}", describe_finding(_0))]
    Finding(Alert),
    #[display("{}", describe_action(_0))]
    Action(ActionState),
    #[display("ended {}{}", _0.kind, _0.target)]
    ActionEnded(ActionState),
    #[display("undecided {rule}: {reason}")]
    Undecided { rule: Arc<str>, reason: String },
    #[display("decided {rule}")]
    Decided { rule: Arc<str> },
    #[display("the policy failed: {error}")]
    Failed { error: String },
    #[display("rounds missing from the recording: {rounds}")]
    Lost { rounds: u64 },
}

impl Timeline {
    pub(super) fn record(&mut self, at: Timestamp, outcome: &Outcome) {
        self.rounds += 1;
        for status in &outcome.policies {
            self.fuel.add(status.fuel, self.rounds);
            self.memory.add(status.memory, self.rounds);
        }
        for transition in &outcome.transitions {
            self.push(at, Change::Finding(transition.alert.clone()));
        }
        let error = outcome.policies.iter().find_map(|status| status.error.clone());
        if let Some(error) = &error {
            self.failed_rounds += 1;
            self.undecided.clear();
            if self.last_error.as_ref() != Some(error) {
                self.push(at, Change::Failed { error: error.clone() });
            }
        } else {
            self.record_undecided(at, outcome);
        }
        self.last_error = error;
        for change in &outcome.action_changes {
            let kind = if change.ended { Change::ActionEnded } else { Change::Action };
            self.push(at, kind(change.action.clone()));
        }
    }

    fn record_undecided(&mut self, at: Timestamp, outcome: &Outcome) {
        // In reverse, the first reason of each rule is the one that stays.
        let marks = outcome.verdicts.iter().flat_map(|verdict| &verdict.undecided).rev();
        let now = BTreeMap::from_iter(marks.map(|mark| (mark.rule.clone(), &mark.reason)));
        let before = std::mem::replace(&mut self.undecided, now.keys().cloned().collect());
        for (rule, reason) in now.iter().filter(|(rule, _)| !before.contains(*rule)) {
            self.push(at, Change::Undecided { rule: rule.clone(), reason: reason.to_string() });
        }
        for rule in before.into_iter().filter(|rule| !now.contains_key(rule)) {
            self.push(at, Change::Decided { rule });
        }
    }

    pub(super) fn push(&mut self, at: Timestamp, change: Change) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(Event { at, change });
        } else {
            self.events_left_out += 1;
        }
    }
}

impl UsageStats {
    fn add(&mut self, used: u64, rounds: u64) {
        self.total += u128::from(used);
        self.mean = (self.total / u128::from(rounds)) as u64;
        self.most = self.most.max(used);
    }
}

pub(super) fn describe_finding(alert: &Alert) -> String {
    let Alert { state, severity, rule, labels, cause, summary, .. } = alert;
    if *state > AlertState::Firing {
        return format!("{state} {rule}{labels}");
    }
    let cause = cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
    format!("{state} {severity} {rule}{labels}{cause}: {summary}")
}

pub(super) fn describe_action(action: &ActionState) -> String {
    let ActionState { state, kind, target, value, reason, obstacle, .. } = action;
    let value = value.map(|value| format!(" = {value}")).unwrap_or_default();
    let gate = obstacle.as_ref().map_or("allowed".into(), |why| format!("blocked: {why}"));
    format!("{state} {kind}{target}{value}: {reason} ({gate})")
}
