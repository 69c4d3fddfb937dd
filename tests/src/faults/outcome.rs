//! The rows of the table, and the score.

use std::time::Duration;

use brokerguard::model::{Alert, Severity};

use super::{Fault, List};

#[derive(Debug)]
pub struct Outcome {
    pub fault: &'static str,
    pub version: String,
    /// As `rule/cause`.
    pub expected: String,
    pub(super) trial: Trial,
}

#[derive(Debug)]
pub(super) enum Trial {
    /// It cannot be caused on this machine, for this reason, and is not counted.
    Impossible(String),
    /// The lab failed to carry it out. That counts as a miss.
    Broken(String),
    Done(Seen, Ending),
}

#[derive(Debug, Default)]
pub(super) struct Seen {
    /// Each cause that the rule fired with, in order.
    pub found: Vec<String>,
    /// From the injection to the expected finding.
    pub detected: Option<Duration>,
    /// The summary of the last finding.
    pub summary: String,
    /// After a miss, all that the agent said.
    pub instead: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Ending {
    Resolved(bool),
    /// The firing findings that the receiver got.
    Notified(Vec<Alert>),
}

impl Outcome {
    pub(super) fn new(fault: &Fault, version: &str, trial: Trial) -> Self {
        let expected = spelled(fault.rule, fault.cause);
        Self { fault: fault.name, version: version.into(), expected, trial }
    }

    pub fn passed(&self) -> bool {
        match &self.trial {
            Trial::Done(_, Ending::Resolved(false)) => false,
            Trial::Done(seen, _) => seen.detected.is_some(),
            Trial::Impossible(_) | Trial::Broken(_) => false,
        }
    }

    pub fn failed(&self) -> bool {
        !self.passed() && !matches!(self.trial, Trial::Impossible(_))
    }

    /// The findings that the receiver got as they fired. Only an incident's are counted.
    pub fn notifications(&self) -> &[Alert] {
        match &self.trial {
            Trial::Done(_, Ending::Notified(alerts)) => alerts,
            _ => &[],
        }
    }

    /// Its row, and the details under it.
    pub fn lines(&self, with_summaries: bool) -> String {
        let row = |found: &str, seconds: &str, ending: &str| {
            row([self.fault, &self.version, &self.expected, found, seconds, ending])
        };
        let (seen, ending) = match &self.trial {
            Trial::Impossible(why) => return format!("{}\n    {why}", row("not counted", "-", "")),
            Trial::Broken(why) => {
                return format!("{}\n    {why}", row("the lab failed", "MISSED", ""));
            }
            Trial::Done(seen, ending) => (seen, ending),
        };
        let found =
            if seen.found.is_empty() { "nothing".into() } else { seen.found.join(", then ") };
        let seconds = seen.detected.map_or("MISSED".into(), |time| time.as_secs().to_string());
        let ending = match ending {
            Ending::Resolved(true) => "yes".into(),
            Ending::Resolved(false) => "NO".into(),
            Ending::Notified(all) => format!("{:>5}  {:>6}", pages(all), all.len() - pages(all)),
        };
        let mut lines = vec![row(&found, &seconds, &ending)];
        if with_summaries {
            lines.extend(seen.detected.map(|_| seen.summary.clone()));
            lines.extend(self.notifications().iter().map(|it| format!("sent: {}", described(it))));
        }
        lines.extend_from_slice(&seen.instead);
        lines.join("\n    ")
    }
}

pub fn heading(list: List) -> String {
    let (name, ending) = match list {
        List::Faults => ("FAULT", "RESOLVED"),
        List::Incidents => ("INCIDENT", "PAGES  OTHERS"),
    };
    row([name, "KAFKA", "EXPECTED", "FOUND", "SECONDS", ending])
}

pub fn score(version: &str, outcomes: &[Outcome]) -> String {
    let names = |chosen: fn(&Outcome) -> bool| {
        let own = outcomes.iter().filter(|each| each.version == version && chosen(each));
        Vec::from_iter(own.map(|each| each.fault))
    };
    let (passed, failed) = (names(Outcome::passed).len(), names(Outcome::failed));
    let mut text = format!("Kafka {version}: {passed} of {} passed.", passed + failed.len());
    let impossible = names(|each| matches!(each.trial, Trial::Impossible(_)));
    for (what, names) in [("Failed", failed), ("Not counted", impossible)] {
        if !names.is_empty() {
            text += &format!(" {what}: {}.", names.join(", "));
        }
    }
    text
}

pub(super) fn spelled(rule: &str, cause: &str) -> String {
    if cause.is_empty() { rule.into() } else { format!("{rule}/{cause}") }
}

pub(super) fn described(alert: &Alert) -> String {
    let name = spelled(&alert.rule, alert.cause.as_deref().unwrap_or_default());
    format!("{} {name}{}: {}", alert.severity, alert.labels, alert.summary)
}

fn pages(notifications: &[Alert]) -> usize {
    notifications.iter().filter(|alert| alert.severity == Severity::Critical).count()
}

fn row([fault, version, expected, found, seconds, ending]: [&str; 6]) -> String {
    format!("{fault:<26} {version:<6} {expected:<38} {found:<38} {seconds:>7}  {ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_caused_is_not_counted_and_what_breaks_is_a_miss() {
        let hit = Seen { detected: Some(Duration::ZERO), ..Seen::default() };
        let trials = [
            ("hit", Trial::Done(hit, Ending::Notified(Vec::new()))),
            ("miss", Trial::Done(Seen::default(), Ending::Notified(Vec::new()))),
            ("broken", Trial::Broken(String::new())),
            ("impossible", Trial::Impossible(String::new())),
        ];
        let outcomes = trials
            .map(|(name, trial)| Outcome::new(&Fault { name, ..Fault::USUAL }, "4.4.0", trial));
        assert_eq!(
            score("4.4.0", &outcomes),
            "Kafka 4.4.0: 1 of 3 passed. Failed: miss, broken. Not counted: impossible."
        );
    }
}
