use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

use crate::Labels;

/// How urgent a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// For dashboards.
    Info,
    /// Makes a ticket.
    Warning,
    /// Pages.
    Critical,
}

/// Something that holds now. Its rule and labels identify it from one round to the next, so
/// numbers belong in the summary and never in a label.
///
/// ```
/// # use brokerguard_sdk::{Finding, Severity};
/// let finding = Finding::new("orders has 3 GiB waiting for upload")
///     .label("topic", "orders")
///     .cause("backend-errors")
///     .advice("Check the remote store's credentials.")
///     .severity(Severity::Critical);
/// assert_eq!(finding.labels.get("topic"), Some("orders"));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use = "pass it to Round::report"]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub labels: Labels,
    /// What is wrong, with the numbers that show it.
    pub summary: String,
    /// What to do next.
    pub advice: String,
    /// The likely cause, as a word such as `upload-hung`.
    pub cause: Option<String>,
    /// In place of the rule's, unless the operator has set that.
    pub severity: Option<Severity>,
}

impl Finding {
    /// A finding about the node as a whole, until it is given labels.
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    /// Adds a label. `topic` and `group` route it to a team; `broker` names the one at fault.
    pub fn label(self, key: &str, value: impl Display) -> Self {
        Self { labels: self.labels.with(key, value), ..self }
    }

    /// Adds each of these labels.
    pub fn labels(self, labels: &Labels) -> Self {
        labels.iter().fold(self, |finding, (key, value)| finding.label(key, value))
    }

    /// Sets the advice.
    pub fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// Sets the cause.
    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Sets the severity.
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity: Some(severity), ..self }
    }
}

/// A finding of an earlier round that is still pending or firing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Alert {
    /// Those of its finding.
    pub labels: Labels,
    /// It has outlasted the rule's hold.
    pub firing: bool,
    /// When it was first stated, on the clock of [`Round::now`](crate::Round::now).
    pub since: Duration,
    /// As it was last stated.
    pub severity: Severity,
    /// As it was last stated.
    pub cause: Option<String>,
}
