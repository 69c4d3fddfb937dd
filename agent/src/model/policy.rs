use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Mode;
use crate::series::Timestamp;

/// How a policy is doing. This is also its form in `status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyStatus {
    /// For a file that did not get as far as a name of its own, the file's.
    pub name: Arc<str>,
    pub state: PolicyState,
    pub mode: Mode,
    pub digest: Option<String>,
    /// On an active policy: why a newer file or newer settings were not taken.
    pub error: Option<String>,
    pub version: Option<String>,
    /// `built-in`, or a path.
    pub source: String,
    /// What the last evaluation used.
    pub fuel: u64,
    /// In bytes, likewise.
    pub memory: u64,
    /// When a quarantined policy is next tried.
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyState {
    #[default]
    Active,
    /// It did not load, or its last evaluation failed.
    Failed,
    /// It failed several times running, and is rested.
    Quarantined,
    Off,
}

impl fmt::Display for PolicyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
