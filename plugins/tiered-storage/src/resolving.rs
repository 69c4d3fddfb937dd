//! A finding resolves only on evidence that its fault is over.

use brokerguard_sdk::{Query, prelude::*};

use crate::topics;

/// Use this for data that a rule needs to end a finding, but not to begin one. Findings stay
/// undecided while the query cannot read their data.
pub(crate) fn depends_on(round: &Round, query: Query) {
    if round.alerts().is_empty() {
        return;
    }
    if let Err(unknown) = query.top(1).rows() {
        round.undecided([], &unknown.to_string());
    }
}

/// Withdraws the findings of topics whose series are certainly absent. Those topics have moved or
/// were deleted, which does not show that the fault is over.
pub(crate) fn withdraw_departed(round: &Round, query: Query) {
    for topic in topics::alerts(round).keys() {
        if query.clone().matching("topic", topic).answer() == Answer::Absent {
            round.withdraw(topics::labels(topic));
        }
    }
}
