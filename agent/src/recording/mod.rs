//! What an agent saw, round by round, in a file. `docs/testing-policies.md` gives the format.
//!
//! Each line of JSON is a gzip member of its own. So the file is whole after every round, each
//! round has a checksum, and `zcat` reads it. A round holds only what differs from the one before.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod read;
mod write;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use read::{Error, Reader};
use serde::{Deserialize, Serialize};
pub use write::{Encoder, seal};

use crate::{
    model::{Node, Sight, Snapshot, TopicSettings},
    series::{Kind, Labels},
};

const FORMAT: &str = "brokerguard-recording";
const VERSION: u64 = 1;
/// Uncompressed.
pub const LINE_BYTES: u64 = 32 << 20;
/// Objects, members and elements of a line, since three bytes of JSON can take fifty in memory.
const LINE_ITEMS: usize = 2_000_000;
/// In one round.
const NAMES: usize = 10_000;
const SERIES: usize = 1_000_000;
/// In memory. Labels stay from line to line, so the limits on one line do not bound them.
const LABEL_BYTES: usize = 128 << 20;

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The agent's count of its rounds. A number that is passed over is a round that was lost.
    pub number: u64,
    pub interval: Duration,
    pub snapshot: Snapshot,
}

impl Frame {
    /// Takes over what the counters gained in a round that is lost, so that no rate dips.
    pub fn absorb(&mut self, lost: Frame) {
        let counters = self.snapshot.readings.iter_mut();
        for reading in counters.filter(|each| each.metric.kind == Kind::Counter) {
            let earlier = lost.snapshot.readings.iter().filter(|it| it.metric == reading.metric);
            let gained: BTreeMap<_, _> =
                earlier.flat_map(|each| &each.values).map(|(labels, by)| (labels, by)).collect();
            for (labels, increase) in &mut reading.values {
                *increase += gained.get(labels).map_or(0.0, |by| **by);
            }
        }
    }
}

/// The first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    format: String,
    version: u64,
    /// The release that made it.
    #[serde(default)]
    agent: String,
}

impl Default for Header {
    fn default() -> Self {
        Self { format: FORMAT.into(), version: VERSION, agent: env!("CARGO_PKG_VERSION").into() }
    }
}

/// Every later line. The maps are keyed by a place in the last `series` that was given.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub round: u64,
    /// In milliseconds, as is `interval`.
    pub at: u64,
    pub interval: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<Node>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sight: Option<[Sight; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topics: Option<Arc<TopicSettings>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<Vec<(Arc<str>, Kind)>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partial: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<usize, Vec<Labels>>,
    /// As text, since a JSON parser may be off in a number's last digit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<usize, String>,
}

#[cfg(test)]
mod tests;
