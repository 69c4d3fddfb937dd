//! A recording holds what an agent read in each round. `docs/history.md` gives the format.
//!
//! Each line of JSON is a gzip member of its own. So the file is whole after every round, each
//! round has a checksum, and `zcat` reads it. A round holds only what differs from the one before.

mod counts;
mod encode;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod read;
mod status;
mod write;

use std::{collections::BTreeMap, sync::Arc};

pub use counts::Counts;
pub use encode::{Detail, Encoder};
pub use frame::{Frame, MAX_EVENTS, limit_events};
pub use read::{Error, LineError, Reader, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smart_default::SmartDefault;
pub use status::RoundStatus;
pub use write::{Compressor, Writer, compress_line};

use crate::{
    model::{Alert, BrokerSettings, Event, Node, PolicyStatus, SourceHealth, TopicSettings},
    series::{Gap, Kind, Labels},
};

const FORMAT: &str = "brokerguard-recording";
const VERSION: u64 = 2;
/// This limits a line before it is compressed.
pub const LINE_BYTES: u64 = 32 << 20;
/// The JSON items of a line are limited too, since three bytes of JSON can take fifty in memory.
const LINE_ITEMS: usize = 2_000_000;
const NAMES: usize = 10_000;
const SERIES: usize = 1_000_000;
/// Labels stay in memory from line to line, so the limits on one line do not bound them.
const LABEL_BYTES: usize = 128 << 20;

/// The first line.
#[derive(Debug, SmartDefault, Serialize, Deserialize)]
pub struct Header {
    #[default(FORMAT.into())]
    format: String,
    #[default(VERSION)]
    version: u64,
    /// The release that made it.
    #[default(env!("CARGO_PKG_VERSION").into())]
    #[serde(default)]
    agent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
}

impl Header {
    /// The header of a recording that this host makes.
    pub fn of_this_host() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { host: Some(host), ..Self::default() }
    }
}

/// Every later line. The maps are keyed by an index into the last `series` that was given.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub round: u64,
    /// `at` and `interval` are in milliseconds.
    pub at: u64,
    pub interval: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<Node>,
    #[serde(default, rename = "sight", skip_serializing_if = "Option::is_none")]
    sources: Option<[SourceHealth; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topics: Option<KnownTopics>,
    /// It goes with `topics`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topics_gap: Option<Gap>,
    /// A topic without settings is gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    topic_changes: BTreeMap<String, Option<BTreeMap<String, String>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    broker_settings: Option<Arc<BrokerSettings>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<Vec<(Arc<str>, Kind)>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partial: Option<Vec<usize>>,
    /// It goes with `partial`. An index that it leaves out could not be read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    gaps: BTreeMap<usize, Gap>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<usize, Vec<Labels>>,
    /// For a series that is on request, the requests that were answered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    answered: BTreeMap<usize, Option<Vec<Labels>>>,
    /// The values are text, since a JSON parser may be off in a number's last digit.
    /// `=5` stands for five values that have not changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<usize, String>,
    /// This and `events` hold for this line only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    thinned: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    events: Vec<Event>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<RoundStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    findings: Option<Vec<Alert>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policies: Option<Vec<PolicyStatus>>,
}

/// The settings of all topics are large, so a line shares them with the collector.
#[derive(Debug)]
struct KnownTopics(Arc<TopicSettings>);

impl Serialize for KnownTopics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.known.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for KnownTopics {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let known = BTreeMap::deserialize(deserializer)?;
        Ok(Self(Arc::new(TopicSettings { known, gap: None })))
    }
}

#[cfg(test)]
mod tests;
