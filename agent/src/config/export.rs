//! What is exported, and where to: `[export]` and `[otlp]`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer};
use smart_default::SmartDefault;

use super::{
    sources::check_timeout,
    toml_file::{Invalid, require},
    units,
};
use crate::{
    model::{Glob, PEER_SERIES},
    series::{Labels, Metric, Scope},
};

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    pub partitions: Partitions,
    /// Adds Kafka's own 1, 5 and 15 minute rates.
    pub rates: bool,
    pub topics: Filter,
    pub groups: Filter,
    /// The most series that a round holds, exported or not. Broker-wide ones are never cut.
    #[default(50_000)]
    pub max_series: usize,
}

impl Export {
    pub fn wants_metric(&self, metric: &Metric) -> bool {
        (metric.scope != Scope::Partition || self.partitions.admits(&metric.name))
            && (self.rates || !metric.name.ends_with(".moving_rate"))
            && !metric.name.starts_with(PEER_SERIES)
            && !metric.is_private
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
        for name in known {
            unused.retain(|(_, glob)| !glob.matches(&name));
        }
        let (name, _) = unused.first()?;
        Some(format!(
            "export.partitions has {name:?}, but there is no such series; see docs/metrics.md"
        ))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected true, false, or a list of series such as [\"kafka.log.size\"]")]
pub struct NotPartitions;

impl TryFrom<toml::Value> for Partitions {
    type Error = NotPartitions;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let names: Vec<String> = match value {
            toml::Value::Boolean(true) => vec!["*".into()],
            toml::Value::Boolean(false) => Vec::new(),
            other => other.try_into().map_err(|_| NotPartitions)?,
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
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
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
    /// Whether findings, actions and the like go out as log events.
    #[default(true)]
    pub events: bool,
    /// The memory for data that waits.
    #[serde(deserialize_with = "units::size")]
    #[default(16_000_000)]
    pub queue_size: u64,
    #[serde(deserialize_with = "optional_size")]
    pub disk_size: Option<u64>,
    /// Points that have waited longer are dropped.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(3 * 24 * 3600))]
    pub max_age: Duration,
    /// Further resource attributes.
    pub resource: BTreeMap<String, String>,
}

fn optional_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    units::size(deserializer).map(Some)
}

impl Otlp {
    /// The disk space for data that waits. Whoever has raised `queue_size` expects that much to fit.
    pub fn disk_limit(&self) -> u64 {
        self.disk_size.unwrap_or(self.queue_size.max(512_000_000))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_key_pair("otlp", self.cert_file.is_some(), self.key_file.is_some())?;
        require(self.queue_size >= 1_000_000, "otlp.queue_size", "must be at least \"1MB\"")?;
        require(self.disk_limit() >= 1_000_000, "otlp.disk_size", "must be at least \"1MB\"")?;
        require(self.max_age.as_secs() >= 60, "otlp.max_age", "must be at least \"1m\"")?;
        self.timeout.map_or(Ok(()), |timeout| check_timeout(timeout, "otlp.timeout"))
    }
}

pub(super) fn check_key_pair(section: &str, has_cert: bool, has_key: bool) -> Result<(), Invalid> {
    require(has_key || !has_cert, &format!("{section}.cert_file"), "needs key_file too")?;
    require(has_cert || !has_key, &format!("{section}.key_file"), "needs cert_file too")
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
