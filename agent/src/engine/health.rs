use serde::{Deserialize, Serialize};
use strum::Display;

use super::Outcome;
use crate::model::{Mode, PolicyState, PolicyStatus, Severity, SourceHealth, Verdict};

/// The numbers are those of monitoring plugins' exit codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    #[default]
    Unknown = 3,
}

impl Health {
    /// Unknown outranks a warning, since what cannot be seen may be critical.
    pub(super) fn of(jmx: &SourceHealth, outcome: &Outcome) -> Self {
        let Outcome { verdicts, policies, alerts, .. } = outcome;
        let undecided =
            |verdict: &Verdict| verdict.mode > Mode::Shadow && !verdict.undecided.is_empty();
        let failed = |policy: &PolicyStatus| {
            policy.mode > Mode::Shadow && policy.state != PolicyState::Active
        };
        let is_unsure =
            !jmx.is_up() || verdicts.iter().any(undecided) || policies.iter().any(failed);
        match alerts.iter().filter(|alert| alert.is_live()).map(|alert| alert.severity).max() {
            Some(Severity::Critical) => Self::Critical,
            _ if is_unsure => Self::Unknown,
            Some(Severity::Warning) => Self::Warning,
            Some(Severity::Info) | None => Self::Ok,
        }
    }
}
