use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

/// Where the agent reads a node from. Its name is the value of the label `source`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum DataSource {
    Jmx,
    /// The broker's Kafka listener.
    Kafka,
}

/// Recordings store it under the names in the `serde` attributes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceHealth {
    #[default]
    #[serde(rename = "clear")]
    Up,
    /// Nothing answers. A policy decides whether that means that the broker is down.
    #[serde(rename = "silent")]
    Unreachable { reason: String },
    /// Something answers, but the agent cannot read it. The agent is blind.
    #[serde(rename = "blind")]
    Unreadable { cause: String, reason: String },
}

impl SourceHealth {
    pub fn is_up(&self) -> bool {
        *self == Self::Up
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Up => None,
            Self::Unreachable { reason } | Self::Unreadable { reason, .. } => Some(reason),
        }
    }
}

/// The health of each source in one round. A source that the agent does not read counts as up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    failing: BTreeMap<DataSource, SourceHealth>,
}

impl Sources {
    pub fn get(&self, source: DataSource) -> &SourceHealth {
        self.failing.get(&source).unwrap_or(&SourceHealth::Up)
    }

    pub fn iter(&self) -> impl Iterator<Item = (DataSource, &SourceHealth)> {
        DataSource::VARIANTS.iter().map(|&source| (source, self.get(source)))
    }

    pub fn are_all_up(&self) -> bool {
        self.failing.is_empty()
    }
}

impl<const N: usize> From<[(DataSource, SourceHealth); N]> for Sources {
    fn from(sources: [(DataSource, SourceHealth); N]) -> Self {
        Self { failing: sources.into_iter().filter(|(_, health)| !health.is_up()).collect() }
    }
}
