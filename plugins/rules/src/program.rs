//! The compiled rule files. The host keeps them from the load to each round.

use std::{collections::BTreeMap, time::Duration};

use brokerguard_sdk::Severity;
use serde::{Deserialize, Serialize};

use crate::expression::Expression;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Program {
    /// The most severe come first, so that a round which runs out of work has judged those.
    pub entries: Vec<Entry>,
    /// Each path has the whole message about it.
    pub refused_files: BTreeMap<String, String>,
    /// Each series that an alert reads, with the history that it needs.
    pub inputs: BTreeMap<String, Duration>,
}

/// One alerting rule of a file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// It is unique among all files.
    pub name: String,
    pub file: String,
    /// The name in the file, and how many earlier rules of the file have it too.
    pub written_as: (String, usize),
    /// If the rule is refused, this is its last version that was not.
    pub alert: Option<Alert>,
    pub refusal: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Alert {
    pub expression: Expression,
    /// The longest past that the expression looks at.
    pub history: Duration,
    pub hold: Duration,
    pub keep_firing: Duration,
    pub severity: Severity,
    pub is_about_groups: bool,
    pub runbook: String,
    /// The values, like the next two fields, are templates.
    pub labels: Vec<(String, String)>,
    pub summary: String,
    pub advice: String,
}

impl Program {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("every part has a known length")
    }

    /// Before the first load, there are no bytes.
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return Self::default();
        }
        postcard::from_bytes(bytes).expect("the host returns what this same plugin prepared")
    }
}

impl Entry {
    pub(crate) fn refusal_text(&self) -> Option<String> {
        let Self { name, file, .. } = self;
        let kept = if self.alert.is_some() { " Its earlier version keeps running." } else { "" };
        let reason = self.refusal.as_ref()?;
        let stop = if reason.ends_with('?') { "" } else { "." };
        Some(format!("{name} in {file} is refused: {reason}{stop}{kept}"))
    }
}
