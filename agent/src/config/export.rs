//! What is exported, and where to: `[export]` and `[otlp]`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    sources::check_timeout,
    toml_file::{Invalid, require},
    units,
};
use crate::{
    model::Glob,
    series::{Labels, Metric, Scope},
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    pub partitions: Partitions,
    /// Adds Kafka's own 1, 5 and 15 minute rates.
    pub rates: bool,
    pub topics: Filter,
    pub groups: Filter,
    /// The most series that a round holds, exported or not. Broker-wide ones are never cut.
    pub max_series: usize,
}

impl Default for Export {
    fn default() -> Self {
        Self {
            partitions: Partitions::default(),
            rates: false,
            topics: Filter::default(),
            groups: Filter::default(),
            max_series: 50_000,
        }
    }
}

impl Export {
    pub fn wants_metric(&self, metric: &Metric) -> bool {
        (metric.scope != Scope::Partition || self.partitions.admits(&metric.name))
            && (self.rates || !metric.name.ends_with(".moving_rate"))
    }

    pub fn wants_labels(&self, labels: &Labels) -> bool {
        [("topic", &self.topics), ("group", &self.groups)].into_iter().all(|(key, filter)| {
            *filter == Filter::default() || labels.get(key).is_none_or(|name| filter.admits(name))
        })
    }
}

/// Which of the series with a `partition` label: all, none, or those whose names match a glob.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Partitions(Vec<(String, Glob)>);

impl Partitions {
    fn admits(&self, name: &str) -> bool {
        self.0.iter().any(|(_, glob)| glob.matches(name))
    }

    /// A warning about a name of Kafka's that selects nothing. Plugins may have any other.
    pub fn misspelt(&self, known: impl Iterator<Item = Arc<str>>) -> Option<String> {
        let mut unused = Vec::from_iter(self.0.iter().filter(|(it, _)| it.starts_with("kafka.")));
        known.for_each(|name| unused.retain(|(_, glob)| !glob.matches(&name)));
        let (name, _) = unused.first()?;
        Some(format!(
            "export.partitions has {name:?}, but there is no such series; see docs/metrics.md"
        ))
    }
}

impl TryFrom<toml::Value> for Partitions {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let names: Vec<String> = match value {
            toml::Value::Boolean(all) => all.then(|| "*".into()).into_iter().collect(),
            other => other.try_into().map_err(
                |_| "expected true, false, or a list of series such as [\"kafka.log.size\"]",
            )?,
        };
        Ok(Self(names.into_iter().map(|name| (name.clone(), name.into())).collect()))
    }
}

/// Admits a name that matches a glob of `include`, if there is one, and none of `exclude`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
}

impl Filter {
    pub fn admits(&self, name: &str) -> bool {
        let any = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(name));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

/// Whatever is left unset here may come from the `OTEL_*` variables.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Otlp {
    pub endpoint: Option<String>,
    pub protocol: Option<Protocol>,
    pub compression: Option<Compression>,
    pub temporality: Option<Temporality>,
    #[serde(deserialize_with = "units::optional_duration")]
    pub timeout: Option<Duration>,
    pub headers_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Whether changes of findings go out as log events.
    pub events: bool,
    #[serde(deserialize_with = "units::size")]
    pub queue_size: u64,
    /// Further resource attributes.
    pub resource: BTreeMap<String, String>,
}

impl Default for Otlp {
    fn default() -> Self {
        Self {
            endpoint: None,
            protocol: None,
            compression: None,
            temporality: None,
            timeout: None,
            headers_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            events: true,
            queue_size: 16_000_000,
            resource: BTreeMap::new(),
        }
    }
}

impl Otlp {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        require(
            self.cert_file.is_none() || self.key_file.is_some(),
            "otlp.cert_file",
            "needs otlp.key_file too",
        )?;
        require(
            self.key_file.is_none() || self.cert_file.is_some(),
            "otlp.key_file",
            "needs otlp.cert_file too",
        )?;
        require(self.queue_size >= 1_000_000, "otlp.queue_size", "must be at least \"1MB\"")?;
        self.timeout.map_or(Ok(()), |timeout| check_timeout(timeout, "otlp.timeout"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Protocol {
    #[default]
    #[serde(rename = "http/protobuf")]
    Http,
    #[serde(rename = "grpc")]
    Grpc,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Gzip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Temporality {
    #[default]
    #[serde(alias = "lowmemory")]
    Cumulative,
    Delta,
}
