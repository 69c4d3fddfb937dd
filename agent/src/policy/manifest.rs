use std::{sync::Arc, time::Duration};

use crate::{
    model::{Extras, Rule},
    names::otel,
    series::Metric,
};

/// What a plugin declares, under the settings that it was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub name: Arc<str>,
    pub version: String,
    pub summary: String,
    /// This is the plugin's own text, so it is not yet safe to show.
    pub default_settings: serde_json::Map<String, serde_json::Value>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The kinds of action that it may wish for.
    pub actions: Vec<crate::model::ActionKind>,
    /// These have the plugin's defaults, without the operator's tuning.
    pub rules: Vec<Rule>,
    pub extras: Extras,
    /// Every evaluation gets these bytes.
    pub prepared: Arc<[u8]>,
    pub warnings: Vec<String>,
    /// It asked for the files in its settings, so its rules may change with them.
    pub reads_files: bool,
}

/// A series that a plugin reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: Arc<str>,
    /// If it is not set, it is the longest window of any rule.
    pub history: Option<Duration>,
    /// Its history is not thinned.
    pub every_point: bool,
    /// The keys of its labels, where they are declared. The host fills them in when the plugin loads.
    pub labels: Option<Vec<String>>,
    /// The host fills this in too.
    pub on_request: bool,
}

/// A series that a plugin emits.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub metric: Arc<Metric>,
    pub labels: Vec<String>,
}

/// A series that the agent has. A plugin may read it, and may not emit it.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownSeries {
    pub name: Arc<str>,
    /// The keys of its labels, where they are declared.
    pub labels: Option<Vec<String>>,
    /// It is read only for the labels that a policy asks for.
    pub on_request: bool,
    pub in_prometheus: String,
}

impl From<&str> for KnownSeries {
    fn from(name: &str) -> Self {
        Self {
            name: name.into(),
            labels: None,
            on_request: false,
            in_prometheus: name.replace('.', "_"),
        }
    }
}

impl From<&Metric> for KnownSeries {
    fn from(metric: &Metric) -> Self {
        Self { in_prometheus: otel::metric_name(metric), ..Self::from(&*metric.name) }
    }
}
