use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::series::{Labels, Timestamp};

/// What has come of a wish. This is also its form in `status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ActionState {
    pub id: String,
    pub policy: Arc<str>,
    pub rule: Arc<str>,
    pub kind: Arc<str>,
    pub target: Labels,
    pub state: Stage,
    /// For an active one, the value in force, which may be short of the one wished for.
    pub value: Option<f64>,
    pub reason: String,
    /// Why it is not applied, or gets no further.
    pub obstacle: Option<String>,
    pub expires: Option<Timestamp>,
    /// Only an action that is not in force has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Proposal>,
}

/// What would be done, and how a person could do it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub changes: Vec<String>,
    /// Lines for a shell.
    pub commands: Vec<String>,
    pub undo: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    #[default]
    Proposed,
    Refused,
    Active,
    Releasing,
}

/// An action that began or ended, or whose state or obstacle changed.
#[derive(Clone, Debug, PartialEq)]
pub struct ActionChange {
    pub at: Timestamp,
    pub action: ActionState,
    pub ended: bool,
}

impl ActionChange {
    /// A value or a reason may differ every round, so neither makes a change.
    pub fn between(before: &[ActionState], after: &[ActionState], at: Timestamp) -> Vec<Self> {
        let mut before: BTreeMap<_, _> = before.iter().map(|each| (&each.id, each)).collect();
        let change = |action: &ActionState, ended| Self { at, action: action.clone(), ended };
        let mut changes = Vec::new();
        for action in after {
            let old = before.remove(&action.id);
            if old.is_none_or(|old| old.state != action.state || old.obstacle != action.obstacle) {
                changes.push(change(action, false));
            }
        }
        changes.extend(before.into_values().map(|each| change(each, true)));
        changes
    }

    pub fn state(&self) -> String {
        if self.ended { "ended".into() } else { self.action.state.to_string() }
    }
}

impl fmt::Display for ActionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, self.target)?;
        if let Some(value) = self.value {
            write!(f, " = {value}")?;
        }
        write!(f, " for {}: {}", self.policy, self.reason)?;
        self.obstacle.as_ref().map_or(Ok(()), |obstacle| write!(f, " ({obstacle})"))
    }
}
