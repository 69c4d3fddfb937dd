//! The two gates of a rolling restart: may this node stop, and is it back?
//!
//! An answer uses what the node and its cluster say at that moment, never an earlier round.
//! [`gather`] asks them, and [`decide`] is pure. [`right`] lets only a safe set of nodes stop at once.

mod decide;
mod gather;
mod load;
mod peers;
mod quorum;
mod remote_metadata;
pub mod right;
#[cfg(test)]
pub(crate) mod simulation;
mod stop;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use load::{Load, Loads};
use quorum::QuorumFacts;
use right::Rights;
use serde::{Deserialize, Serialize};
use stop::Question;

use crate::{
    config::Config,
    kafka::{Partition, PartitionId},
    model::Health,
};

const MIN_ISR: &str = "min.insync.replicas";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gate {
    /// The topics that match a glob of `except` may go under min ISR.
    SafeToStop {
        except: Vec<String>,
    },
    /// An agent of an earlier release must refuse this, so it is no field of the other.
    RackSafeToStop {
        rack: String,
        except: Vec<String>,
    },
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Health,
    pub summary: String,
    pub reasons: Vec<String>,
    /// They do not change the verdict, since scripts take any exit code but 0 for a no.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn unknown(reason: impl ToString) -> Self {
        let summary = "cannot tell".into();
        Self {
            verdict: Health::Unknown,
            summary,
            reasons: vec![reason.to_string()],
            warnings: Vec::new(),
        }
    }
}

/// Blocks, with a deadline on every call.
pub fn ask(config: &Config, gate: &Gate, loads: &Loads) -> Answer {
    // A node that stops after its right has run out here would be missed, so the rights come first.
    let gathered = gather::rights(config, gate)
        .and_then(|rights| Ok((gather::facts(config, gate, &rights)?, rights)));
    match gathered {
        Ok((facts, rights)) => {
            let loads = config.cluster.enabled.then_some(loads);
            decide::answer(
                &facts,
                &Question { gate, rights: &rights, loads, is_for_a_right: false },
            )
        }
        Err(error) => decide::without_facts(error, gate),
    }
}

/// Whether `node` may take the right to stop, even if it is down. It blocks as [`ask`] does.
pub fn may_take(
    config: &Config,
    node: i32,
    except: Vec<String>,
    rights: &Rights,
    loads: &Loads,
) -> Answer {
    let gate = &Gate::SafeToStop { except };
    let facts = match gather::facts(config, gate, rights) {
        Err(error) if error.is_of_the_local_node() => {
            gather::facts_from_others(config, gate, node, rights)
        }
        facts => facts,
    };
    let question = Question { gate, rights, loads: Some(loads), is_for_a_right: true };
    match facts {
        Ok(facts) => decide::answer(&facts, &question),
        Err(error) => decide::without_facts(error, gate),
    }
}

#[derive(Clone, Debug)]
struct Facts {
    /// It plays no part in the answer for a rack.
    id: i32,
    /// The node, or the live brokers of the rack.
    leaving: BTreeSet<i32>,
    /// The facts come from any brokers that answer, so nothing is known of the node's own state.
    is_from_others: bool,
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
    /// These are the replicas that the agent can see on the nodes that leave.
    replicas: Vec<Replica>,
    /// These are the other partitions that a holder of the right to stop leads.
    led_by_holders: Vec<Replica>,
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

impl Replica {
    fn others_in_sync<'a>(&'a self, gone: &'a BTreeSet<i32>) -> impl Iterator<Item = i32> + 'a {
        let in_sync = self.partition.isr.iter().copied();
        in_sync.filter(|peer| !gone.contains(peer) && !self.partition.offline.contains(peer))
    }
}

#[cfg(test)]
mod tests;
