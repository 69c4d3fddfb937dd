use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What all series of one name have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: Arc<str>,
    pub kind: Kind,
    /// In UCUM, as OpenTelemetry spells it.
    pub unit: Arc<str>,
    pub help: Arc<str>,
    pub scope: Scope,
    /// It is read only for a policy, and never exported.
    #[serde(skip)]
    pub is_private: bool,
}

impl Metric {
    /// One in which the agent reports on itself.
    pub fn own(name: &str, kind: Kind, unit: &str, help: &str) -> Arc<Self> {
        let (name, unit, help) = (name.into(), unit.into(), help.into());
        Arc::new(Self { name, kind, unit, help, scope: Scope::Broker, is_private: false })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Gauge,
    /// A gauge whose values may be added up across labels.
    Level,
    /// A total since the agent started, which never falls.
    Counter,
}

/// How many series a name can have. Whatever has to be cut is cut from the last scope first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// A handful, however large the cluster.
    Broker,
    /// One for each topic, group or client.
    Topic,
    Partition,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Broker, Self::Topic, Self::Partition];

    pub fn of_labels<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        let scopes = keys.into_iter().map(|key| match key {
            "partition" => Self::Partition,
            "topic" | "group" | "client_id" | "user" => Self::Topic,
            _ => Self::Broker,
        });
        scopes.max().unwrap_or(Self::Broker)
    }
}

/// The subset of OpenTelemetry's instrument names that every backend can store.
pub fn is_series_name(name: &str) -> bool {
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_');
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_lowercase());
    name.len() <= 128 && starts_with_letter && name.chars().all(is_allowed)
}
