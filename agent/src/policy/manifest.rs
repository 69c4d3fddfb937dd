use std::{sync::Arc, time::Duration};

use crate::{model::Rule, series::Metric};

/// What a plugin declares, under the settings that it was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub name: Arc<str>,
    pub version: String,
    pub summary: String,
    /// The plugin's own text, values and all, so it is not yet safe to show.
    pub default_settings: serde_json::Map<String, serde_json::Value>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The kinds of action that it may wish for.
    pub actions: Vec<Arc<str>>,
    /// With their own defaults, not as the operator tuned them.
    pub rules: Vec<Rule>,
}

/// A series that a plugin reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: Arc<str>,
    /// Unset, it is the longest window of any rule.
    pub history: Option<Duration>,
}

/// A series that a plugin emits.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub metric: Arc<Metric>,
    pub labels: Vec<String>,
}
