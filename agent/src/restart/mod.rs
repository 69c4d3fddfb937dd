//! The two gates of a rolling restart: may this node stop, and is it back?
//!
//! An answer uses what the node and its cluster say at that moment, never an earlier round.
//! [`gather`] asks them, and [`decide`] is pure.

mod decide;
mod gather;
mod peers;
mod quorum;
mod remote_metadata;

use std::collections::BTreeMap;

use quorum::QuorumFacts;
use serde::{Deserialize, Serialize};

use crate::{
    config::Config,
    engine::Health,
    kafka::{Partition, PartitionId},
};

const MIN_ISR: &str = "min.insync.replicas";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    /// The topics that match a glob of `except` may go under min ISR.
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
    match gather::facts(config, gate) {
        Ok(facts) => decide::answer(&facts, gate),
        Err(error) => decide::without_facts(error, gate),
    }
}

#[derive(Clone, Debug)]
struct Facts {
    id: i32,
    /// It is `None` under ZooKeeper.
    quorum: Option<QuorumFacts>,
    /// It is `None` on a node that is only a controller.
    broker: Option<BrokerFacts>,
}

#[derive(Clone, Debug, Default)]
struct BrokerFacts {
    /// The cluster lists this broker as alive.
    registered: bool,
    /// This is the broker's own count of its replicas.
    count: usize,
    /// These are the replicas that the agent can see.
    replicas: Vec<Replica>,
    /// These other brokers are in sync with it and have just answered. Each has its default min
    /// ISR, if the agent may read it.
    peers: BTreeMap<i32, Option<usize>>,
    /// This is its lag in each partition of the remote-log metadata that it needs, if known.
    metadata_lag: BTreeMap<i32, Option<f64>>,
}

#[derive(Clone, Debug)]
struct Replica {
    id: PartitionId,
    partition: Partition,
    /// This is the value on this broker. Unless the topic sets it, another leader may differ.
    min_isr: usize,
    topic_sets_min_isr: bool,
    /// A reassignment is still adding it.
    is_new: bool,
}

#[cfg(test)]
mod tests;
