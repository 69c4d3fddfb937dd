//! Folds this policy's other findings into `broker-slow`, so that one fault is one notification.

use std::time::Duration;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::State;

const MEMORY: &str = "slow at";

/// The last rounds in which `broker-slow` was reported, and in which it was firing.
#[derive(Default, Serialize, Deserialize)]
struct Last {
    reported: Duration,
    firing: Duration,
}

pub(super) fn note(round: &Round, state: State) {
    let firing = round.alerts().pop().filter(|alert| alert.firing);
    // A finding that notifies nobody must not hide those that would.
    let is_silent = firing.as_ref().is_some_and(|alert| alert.severity == Severity::Info);
    if !is_silent && (firing.is_some() || matches!(state, State::Slow { .. })) {
        let earlier: Last = round.recall(MEMORY);
        let firing = if firing.is_some() { round.now() } else { earlier.firing };
        round.remember(MEMORY, &Last { reported: round.now(), firing });
    }
}

/// Reports another rule's finding, unless it is no page and a slow broker explains it.
/// Returns whether a slow broker explains it.
///
/// The symptom stays folded until the slow time has left its rule's window.
pub(crate) fn report_symptom(round: &Round, finding: Finding) -> bool {
    let last: Last = round.recall(MEMORY);
    let is_explained = last.firing + round.window() > round.now();
    // A warning must not hide a page. The agent folds this one if `broker-slow` pages too.
    if round.severity_for(&finding.labels) == Some(Severity::Critical) {
        round.report(finding);
    } else if is_explained {
        if round.alerts().iter().any(|alert| alert.labels == finding.labels) {
            round.withdraw(finding.labels);
        }
    } else if last.reported < round.now() || round.is_firing(&finding.labels) {
        round.report(finding);
    }
    is_explained
}
