//! A recording holds what an agent read in each round. `docs/testing-policies.md` gives the format.
//!
//! Each line of JSON is a gzip member of its own. So the file is whole after every round, each
//! round has a checksum, and `zcat` reads it. A round holds only what differs from the one before.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod read;
mod write;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use read::{Error, LineError, Reader, Result};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
pub use write::{Encoder, compress_line};

use crate::{
    model::{Node, Snapshot, SourceHealth},
    series::{Gap, Kind, Labels},
};

const FORMAT: &str = "brokerguard-recording";
const VERSION: u64 = 1;
/// This limits a line before it is compressed.
pub const LINE_BYTES: u64 = 32 << 20;
/// The JSON items of a line are limited too, since three bytes of JSON can take fifty in memory.
const LINE_ITEMS: usize = 2_000_000;
const NAMES: usize = 10_000;
const SERIES: usize = 1_000_000;
/// Labels stay in memory from line to line, so the limits on one line do not bound them.
const LABEL_BYTES: usize = 128 << 20;

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The agent's count of its rounds. A number that is skipped is a round that was lost.
    pub number: u64,
    pub interval: Duration,
    pub snapshot: Snapshot,
}

impl Frame {
    /// Takes over what the counters gained in a round that is lost, so that no rate dips.
    pub fn add_lost_counts(&mut self, lost: Frame) {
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
    topics: Option<BTreeMap<String, BTreeMap<String, String>>>,
    /// It goes with `topics`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topics_gap: Option<Gap>,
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
    answered: BTreeMap<usize, Vec<Labels>>,
    /// The values are text, since a JSON parser may be off in a number's last digit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<usize, String>,
}

#[cfg(test)]
mod tests;
