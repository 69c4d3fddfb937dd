use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Severity;
use crate::series::{Labels, Timestamp};

/// How a new version of a policy has judged, beside the current one. This is also its form in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Comparison {
    pub policy: Arc<str>,
    pub current_digest: Option<String>,
    pub new_digest: Option<String>,
    /// The first round of these two versions, since the agent started.
    pub since: Timestamp,
    pub rounds: u64,
    /// The rounds in which both versions had a finding firing, with the same severity and cause.
    pub rounds_with_shared_findings: u64,
    pub differences: Vec<Difference>,
    /// Whether there were more differences than are kept.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    pub rule: Arc<str>,
    pub labels: Labels,
    pub current: Judgement,
    pub new: Judgement,
    /// The latest summary of the finding, or the reason why the rule was undecided.
    pub text: String,
    pub first: Timestamp,
    pub last: Timestamp,
    pub rounds: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Judgement {
    #[default]
    Quiet,
    Undecided,
    Firing {
        severity: Severity,
        cause: Option<String>,
    },
}
