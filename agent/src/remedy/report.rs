//! What the reconciler hands back to the next round.

use std::time::Duration;

use super::{DesiredState, Pause, desired::WishedAction};
use crate::model::{ActionState, AgentFault, Stage};

pub const JOURNAL_ADVICE: &str = "The agent begins no action. Run `brokerguard actions release --all`, undo any hook by hand, and move the file away. A running agent then makes a new one.";
pub(super) const STALE: &str = "the last evaluation did not wish for it";

#[derive(Clone, Debug, Default)]
pub struct ReconcilerReport {
    pub(super) actions: Vec<ActionState>,
    pub faults: Vec<AgentFault>,
    pub warnings: Vec<String>,
    pub paused: Option<Pause>,
}

impl ReconcilerReport {
    /// As if whatever passes the gate were applied at once, and held for its lease.
    pub fn simulated(desired: &DesiredState, lease: Duration) -> Self {
        let applied = desired.wished.iter().filter_map(|wished| {
            let expires = wished.last_wished? + lease;
            (wished.denial.is_none() && desired.at < expires).then(|| ActionState {
                expires: Some(expires),
                ..wished.request.state(Stage::Active, None)
            })
        });
        Self { actions: applied.collect(), ..Self::default() }
    }

    /// Whether any action is being applied, is in force, or is being undone.
    pub fn has_actions(&self) -> bool {
        self.actions.iter().any(has_lease)
    }

    /// What has come of each wish, and then what outlives its wish.
    pub fn actions(&self, desired: &DesiredState) -> Vec<ActionState> {
        let mut actions = Vec::new();
        for WishedAction { request, denial, last_wished, .. } in &desired.wished {
            let known = self.actions.iter().find(|each| each.id == request.id);
            actions.push(match (known, denial) {
                (Some(known), _) => ActionState { reason: request.reason.clone(), ..known.clone() },
                (None, Some(denial)) => request.state(denial.stage(), Some(denial.to_string())),
                (None, None) => {
                    let stale = (*last_wished != Some(desired.at)).then(|| STALE.into());
                    request.state(Stage::Proposed, stale)
                }
            });
        }
        for action in &self.actions {
            if action.state >= Stage::Active && desired.find(&action.id).is_none() {
                actions.push(ActionState { state: Stage::Releasing, ..action.clone() });
            }
        }
        actions
    }
}

/// Only an action that the reconciler has taken on has a lease, and so an end.
pub(super) fn has_lease(action: &ActionState) -> bool {
    action.state >= Stage::Active || action.expires.is_some()
}
