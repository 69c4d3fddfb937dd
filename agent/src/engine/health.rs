use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Alert, Mode, PolicyState, PolicyStatus, Severity, Sight, Verdict};

/// The numbers are those of monitoring plugins' exit codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    #[default]
    Unknown = 3,
}

impl Health {
    /// Unknown outranks a warning, since what cannot be seen may be critical.
    pub(super) fn of(
        sight: &Sight,
        verdicts: &[Verdict],
        policies: &[PolicyStatus],
        alerts: &[Alert],
    ) -> Self {
        let undecided =
            |verdict: &Verdict| verdict.mode > Mode::Shadow && !verdict.undecided.is_empty();
        let failed = |policy: &PolicyStatus| {
            policy.mode > Mode::Shadow && policy.state != PolicyState::Active
        };
        let unsure =
            *sight != Sight::Clear || verdicts.iter().any(undecided) || policies.iter().any(failed);
        match alerts.iter().filter(|alert| alert.is_live()).map(|alert| alert.severity).max() {
            Some(Severity::Critical) => Self::Critical,
            _ if unsure => Self::Unknown,
            Some(Severity::Warning) => Self::Warning,
            Some(Severity::Info) | None => Self::Ok,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
