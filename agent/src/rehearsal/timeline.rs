//! What changed in a rehearsal, and what the policy used.

use std::{collections::BTreeMap, fmt, sync::Arc};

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
    /// Those past the limit.
    pub events_left_out: u64,
    /// Rounds in which the policy failed or was quarantined.
    pub failed_rounds: u64,
    pub fuel: Usage,
    pub memory: Usage,
    #[serde(skip)]
    last: Standing,
}

/// For one evaluation.
#[derive(Debug, Default, Serialize)]
pub struct Usage {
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

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Change {
    /// It fired, changed its severity or ended.
    Finding(Alert),
    /// It is new, or the gate says otherwise.
    Action(ActionState),
    ActionEnded(ActionState),
    Undecided {
        rule: Arc<str>,
        reason: String,
    },
    Decided {
        rule: Arc<str>,
    },
    Failed {
        error: String,
    },
    Lost {
        rounds: u64,
    },
}

#[derive(Debug, Default)]
struct Standing {
    /// The first reason of each rule.
    undecided: BTreeMap<Arc<str>, String>,
    error: Option<String>,
}

impl Timeline {
    pub(super) fn note(&mut self, at: Timestamp, outcome: &Outcome) {
        self.rounds += 1;
        for status in &outcome.policies {
            self.fuel.add(status.fuel, self.rounds);
            self.memory.add(status.memory, self.rounds);
        }
        let now = Standing::of(outcome);
        self.failed_rounds += u64::from(now.error.is_some());
        let findings = outcome.transitions.iter().map(|each| Change::Finding(each.alert.clone()));
        let actions = outcome.action_changes.iter().map(|each| match each.ended {
            true => Change::ActionEnded(each.action.clone()),
            false => Change::Action(each.action.clone()),
        });
        for change in findings.chain(now.since(&self.last)).chain(actions) {
            self.push(at, change);
        }
        self.last = now;
    }

    pub(super) fn push(&mut self, at: Timestamp, change: Change) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(Event { at, change });
        } else {
            self.events_left_out += 1;
        }
    }
}

impl Usage {
    fn add(&mut self, used: u64, rounds: u64) {
        self.total += u128::from(used);
        (self.mean, self.most) = ((self.total / u128::from(rounds)) as u64, self.most.max(used));
    }
}

impl Standing {
    fn of(outcome: &Outcome) -> Self {
        let error = outcome.policies.iter().find_map(|status| status.error.clone());
        // The failure says it all.
        let verdicts = outcome.verdicts.iter().filter(|_| error.is_none());
        let undecided = verdicts.flat_map(|verdict| &verdict.undecided).rev();
        Self {
            undecided: undecided.map(|each| (each.rule.clone(), each.reason.clone())).collect(),
            error,
        }
    }

    fn since(&self, last: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        if let Some(error) = self.error.clone().filter(|_| self.error != last.error) {
            changes.push(Change::Failed { error });
        }
        for (rule, reason) in &self.undecided {
            if !last.undecided.contains_key(rule) {
                changes.push(Change::Undecided { rule: rule.clone(), reason: reason.clone() });
            }
        }
        for rule in last.undecided.keys().filter(|_| self.error.is_none()) {
            if !self.undecided.contains_key(rule) {
                changes.push(Change::Decided { rule: rule.clone() });
            }
        }
        changes
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finding(Alert { state, severity, rule, labels, cause, summary, .. }) => {
                if *state > AlertState::Firing {
                    return write!(f, "{state} {rule}{labels}");
                }
                write!(f, "{state} {severity} {rule}{labels}")?;
                cause.iter().try_for_each(|cause| write!(f, " [{cause}]"))?;
                write!(f, ": {summary}")
            }
            Self::Action(ActionState { state, kind, target, value, reason, obstacle, .. }) => {
                write!(f, "{state} {kind}{target}")?;
                value.iter().try_for_each(|value| write!(f, " = {value}"))?;
                write!(f, ": {reason}")?;
                match obstacle {
                    Some(obstacle) => write!(f, " (blocked: {obstacle})"),
                    None => f.write_str(" (allowed)"),
                }
            }
            Self::ActionEnded(ActionState { kind, target, .. }) => {
                write!(f, "ended {kind}{target}")
            }
            Self::Undecided { rule, reason } => write!(f, "undecided {rule}: {reason}"),
            Self::Decided { rule } => write!(f, "decided {rule}"),
            Self::Failed { error } => write!(f, "the policy failed: {error}"),
            Self::Lost { rounds } => {
                write!(f, "rounds lost from the recording here: {rounds}")
            }
        }
    }
}
