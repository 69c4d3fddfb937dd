//! A thin client for the Kafka protocol.
//!
//! - A call owns its connection until the reply is read, so dropping its future is safe and a slow
//!   broker delays only the calls to that broker.
//! - A request is sent at most once to a broker, and a write that may have landed goes to no other.
//! - Every call has a deadline, and replies and connections have bounds.
//! - The protocol crate's types stay inside this module.

mod acls;
mod batch;
mod client;
mod cluster;
mod configs;
mod connection;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod groups;
mod leaders;
mod logs;
mod pool;
mod quotas;
mod records;
mod requests;
mod roaming;
mod sasl;
mod settings;
mod wire;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use acls::Acl;
pub use batch::Record;
pub use client::{Broker, Certificates, Client};
pub use cluster::{Address, Cluster, Partition, Quorum, QuorumMember, Reassignment, Topic};
pub use configs::{Setting, Settings, Source};
pub use error::Error;
pub use groups::{Commits, Group, Protocol};
pub use logs::{LogDir, Offset, Offsets, Replica};
pub use quotas::{Entity, Name, Quotas};
pub use records::Fetched;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The answer to a batch, whose items succeed or fail one by one.
pub type Each<K, V> = BTreeMap<K, Result<V>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: Arc<str>,
    pub index: i32,
}

impl PartitionId {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

/// As Kafka spells it, and names its folder.
impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

#[cfg(test)]
mod tests;
