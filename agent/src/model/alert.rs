use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Muting, Owner, Severity};
use crate::series::{Labels, Timestamp, WallTime};

/// A finding together with its place in time. This is also its form in `status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alert {
    pub policy: Arc<str>,
    pub rule: Arc<str>,
    pub severity: Severity,
    pub state: AlertState,
    pub labels: Labels,
    pub cause: Option<String>,
    pub summary: String,
    pub advice: String,
    /// When the finding was first stated.
    pub since: Timestamp,
    /// When it began to fire. It never changes, so it separates this outage from the next.
    pub fired_at: Option<WallTime>,
    /// Its policy, or the one that it is about, is in shadow mode.
    pub shadow: bool,
    /// Maintenance keeps it from the routes.
    pub muted: bool,
    /// How much of its rule's hold it has been seen for.
    pub held_seconds: f64,
    /// Its place among the findings of its rule, from 1 for the worst.
    pub rank: u32,
    pub owner: Owner,
    pub muting: Muting,
    pub runbook: Option<String>,
}

impl Alert {
    /// What stays the same for as long as it lasts.
    pub fn identity(&self) -> String {
        format!("{}/{}{}", self.policy, self.rule, self.labels)
    }

    /// Whether it counts towards health.
    pub fn is_live(&self) -> bool {
        self.state == AlertState::Firing && !self.shadow
    }

    /// Whether it goes to the routes.
    pub fn should_notify(&self) -> bool {
        self.is_live() && !self.muted
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display)]
#[strum(serialize_all = "lowercase")]
pub enum AlertState {
    #[default]
    Pending,
    Firing,
    /// Seen only in a [`Transition`].
    Resolved,
    /// Seen only in a [`Transition`]: its rule, policy or subject went away, so nothing shows that it is fixed.
    Withdrawn,
}

/// An alert that began or ceased to fire, or whose severity changed while it fired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub at: Timestamp,
    pub alert: Alert,
}
