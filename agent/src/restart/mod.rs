//! The two gates of a rolling restart: may this node stop, and is it back?
//!
//! An answer rests on what the node and its cluster say at that moment, never on an earlier round.
//! [`survey`] asks them, and [`judge`] is pure.

mod judge;
mod remote_metadata;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    config::Config,
    engine::Health,
    kafka::{Partition, PartitionId, Quorum},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    /// The topics that match a glob of `except` may go without their replicas.
    SafeToStop {
        except: Vec<String>,
    },
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Health,
    pub summary: String,
    pub reasons: Vec<String>,
}

impl Answer {
    pub fn unknown(reason: impl ToString) -> Self {
        let summary = "cannot tell".into();
        Self { verdict: Health::Unknown, summary, reasons: vec![reason.to_string()] }
    }
}

/// Blocks, with a deadline on every call.
pub fn ask(config: &Config, gate: &Gate) -> Answer {
    survey::take(config, gate).map_or_else(|early| early, |facts| judge::answer(&facts, gate))
}

#[derive(Clone, Debug)]
struct Facts {
    id: i32,
    /// None under ZooKeeper.
    quorum: Option<Quorum>,
    /// None on a node that is only a controller.
    broker: Option<Hosted>,
}

#[derive(Clone, Debug, Default)]
struct Hosted {
    /// The cluster lists this broker as alive.
    registered: bool,
    /// The broker's own count of its replicas.
    count: usize,
    /// Those that the agent can see.
    replicas: Vec<Replica>,
    /// Brokers that pass for in sync, and do not answer.
    silent: BTreeSet<i32>,
    /// The broker's lag in each partition of the remote-log metadata that it needs, where known.
    metadata_lag: BTreeMap<i32, Option<f64>>,
}

#[derive(Clone, Debug)]
struct Replica {
    id: PartitionId,
    partition: Partition,
    min_isr: usize,
    /// A reassignment is still adding it.
    is_new: bool,
}

#[cfg(test)]
mod tests;
