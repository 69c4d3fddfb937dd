use crate::{Alert, Finding, Labels, Level, Wish};

/// What a policy reported in one round. Most entries begin with the name of their rule.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The findings that were reported.
    pub findings: Vec<(String, Finding)>,
    /// The wishes that were made.
    pub wishes: Vec<(String, Wish)>,
    /// What was left undecided, and why.
    pub undecided: Vec<(String, Labels, String)>,
    /// The findings that were ended without being resolved.
    pub withdrawn: Vec<(String, Labels)>,
    /// The values emitted, by the name of their series.
    pub series: Vec<(String, Labels, f64)>,
    /// The requests for detail, by the name of their series, in the order made.
    pub requests: Vec<(String, Labels)>,
    /// The lines logged.
    pub log: Vec<(Level, String)>,
    /// What is pending or firing after the round.
    pub alerts: Vec<(String, Alert)>,
}

impl Outcome {
    /// Returns the rule of each reported finding.
    pub fn stated(&self) -> Vec<&str> {
        self.findings.iter().map(|(rule, _)| rule.as_str()).collect()
    }

    /// The rule of each finding that is firing.
    pub fn firing(&self) -> Vec<&str> {
        let firing = self.alerts.iter().filter(|(_, alert)| alert.firing);
        firing.map(|(rule, _)| rule.as_str()).collect()
    }

    /// Returns the findings that a rule reported.
    pub fn findings_of(&self, rule: &str) -> Vec<&Finding> {
        self.findings.iter().filter(|(own, _)| own == rule).map(|(_, finding)| finding).collect()
    }

    /// Returns the only finding that a rule reported.
    ///
    /// # Panics
    ///
    /// If the rule reported no finding, or more than one.
    #[track_caller]
    pub fn finding(&self, rule: &str) -> &Finding {
        match self.findings_of(rule)[..] {
            [only] => only,
            _ => panic!("expected one finding of {rule:?} in {self:#?}"),
        }
    }

    /// Whether a rule was undecided, in whole or in part.
    pub fn is_undecided(&self, rule: &str) -> bool {
        self.undecided.iter().any(|(own, ..)| own == rule)
    }

    pub(super) fn leaves_undecided(&self, rule: &str, labels: &Labels) -> bool {
        self.undecided.iter().any(|(own, marked, _)| own == rule && labels.includes(marked))
    }

    /// Whether no rule was undecided, reported a finding or made a wish.
    pub fn is_quiet(&self) -> bool {
        self.findings.is_empty() && self.wishes.is_empty() && self.undecided.is_empty()
    }

    /// Returns the labels for which a series was requested, in the order asked.
    pub fn requested(&self, name: &str) -> Vec<&Labels> {
        self.requests.iter().filter(|(own, _)| own == name).map(|(_, labels)| labels).collect()
    }

    /// The value emitted for one series.
    pub fn emitted(&self, name: &str, labels: impl Into<Labels>) -> Option<f64> {
        let labels = labels.into();
        self.series.iter().rfind(|each| each.0 == name && each.1 == labels).map(|each| each.2)
    }
}
