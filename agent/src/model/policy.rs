use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::Mode;
use crate::series::Timestamp;

/// A new version that runs beside a policy has that policy's name with this after it.
pub const SHADOW_SUFFIX: &str = "@shadow";

/// How a policy is doing. This is also its form in `status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyStatus {
    /// If the plugin failed before it gave its name, this is the name of its file.
    pub name: Arc<str>,
    pub state: PolicyState,
    pub mode: Mode,
    pub digest: Option<String>,
    /// On an active policy: why a newer file or newer settings were refused.
    pub error: Option<String>,
    pub version: Option<String>,
    /// `built-in`, or a path.
    pub source: String,
    /// What the last evaluation used.
    pub fuel: u64,
    /// The bytes of memory that the last evaluation used.
    pub memory: u64,
    /// When a quarantined policy is next tried.
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PolicyState {
    #[default]
    Active,
    /// It did not load, or its last evaluation failed.
    Failed,
    /// It failed several times in a row, and is not run for a while.
    Quarantined,
    Off,
}
