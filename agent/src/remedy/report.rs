//! What the steward hands back to the next round.

use std::time::Duration;

use super::{Agenda, Pause, agenda::Item};
use crate::{
    model::{ActionState, Stage},
    series::Labels,
};

pub(super) const STALE: &str = "the last evaluation did not wish for it";

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) actions: Vec<ActionState>,
    pub troubles: Vec<Trouble>,
    pub warnings: Vec<String>,
    pub paused: Option<Pause>,
}

/// What a person must be told. Each is a finding of the agent about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub rule: &'static str,
    pub labels: Labels,
    pub summary: String,
    pub advice: String,
}

impl Trouble {
    pub const UNDO_FAILED: &str = "undo-failed";
    pub const JOURNAL_DAMAGED: &str = "journal-damaged";
    pub const BUDGET_SPENT: &str = "budget-spent";
    pub const COLLISION: &str = "collision";
    pub const RULES: [&str; 4] =
        [Self::UNDO_FAILED, Self::JOURNAL_DAMAGED, Self::BUDGET_SPENT, Self::COLLISION];
    pub const JOURNAL_ADVICE: &str = "The agent begins no action. Run `brokerguard actions release --all`, undo any hook by hand, move the file away, and restart the agent.";
}

impl Report {
    /// As if whatever passes the gate were applied at once, and held for its lease.
    pub fn rehearsed(agenda: &Agenda, lease: Duration) -> Self {
        let applied = agenda.items.iter().filter_map(|item| {
            let expires = item.stated? + lease;
            (item.obstacle.is_none() && agenda.at < expires).then(|| ActionState {
                expires: Some(expires),
                ..item.want.state(Stage::Active, None)
            })
        });
        Self { actions: applied.collect(), ..Self::default() }
    }

    /// What has come of each wish, and then what outlives its wish.
    pub fn actions(&self, agenda: &Agenda) -> Vec<ActionState> {
        let wished = agenda.items.iter().map(|item| {
            let Some(known) = self.actions.iter().find(|each| each.id == item.want.id) else {
                return item.by_the_gate(agenda);
            };
            ActionState { reason: item.want.reason.clone(), ..known.clone() }
        });
        let outliving = self.actions.iter().filter(|each| {
            each.state >= Stage::Active && !agenda.items.iter().any(|item| item.want.id == each.id)
        });
        let releasing =
            |each: &ActionState| ActionState { state: Stage::Releasing, ..each.clone() };
        wished.chain(outliving.map(releasing)).collect()
    }
}

impl Item {
    pub(super) fn by_the_gate(&self, agenda: &Agenda) -> ActionState {
        match &self.obstacle {
            Some(obstacle) => self.want.state(obstacle.stage(), Some(obstacle.text())),
            None => {
                let stale = (self.stated != Some(agenda.at)).then(|| STALE.into());
                self.want.state(Stage::Proposed, stale)
            }
        }
    }
}
