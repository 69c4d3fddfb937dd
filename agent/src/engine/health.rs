use super::Outcome;
use crate::model::{Health, Mode, PolicyState, PolicyStatus, Severity, SourceHealth, Verdict};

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
