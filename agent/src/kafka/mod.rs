//! A thin client for the Kafka protocol.
//!
//! - A request stays outstanding until the broker is done with it, even if its future is dropped.
//!   The limits on outstanding requests hold for the whole process, so none piles up in a broker.
//! - A request is sent at most once to a broker, and a write that may have landed goes to no other.
//! - Every call has a deadline, and replies and connections have bounds.
//! - The protocol crate's types stay inside this module.

mod aborts;
mod acls;
mod batch;
mod client;
mod cluster;
mod configs;
mod connection;
mod cursor;
mod dependency;
mod error;
mod failover;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod groups;
pub mod known_brokers;
mod leaders;
mod logs;
mod outstanding;
mod pool;
mod probe;
mod producers;
mod quotas;
mod records;
mod registry;
mod rejection;
mod requests;
mod sasl;
mod settings;
mod transactions;
mod wire;
mod zookeeper;

use std::{collections::BTreeMap, sync::Arc};

pub use aborts::{KnownProducer, OpenTransaction, TRANSACTION_STATE};
pub use acls::Acl;
pub use batch::Record;
pub use client::{Broker, Client, Overdue};
pub use cluster::{Address, Cluster, Partition, Quorum, QuorumMember, Reassignment, Topic};
pub use configs::{Setting, SettingSource, Settings};
pub use cursor::Cursor;
pub use dependency::Dependency;
pub use error::{Error, ReplyError};
pub use groups::{Commits, Group, Members, Protocol};
pub use logs::{LogDir, Offset, Offsets, RecordTime, Replica};
pub use probe::{PROBE_TOPIC, ProbeLog, ProbeView};
pub use producers::{Producer, Producers};
pub use quotas::{Entity, Name, Quotas};
pub use records::{Appended, Fetched};
pub use rejection::Rejection;
pub use sasl::{KerberosError, TokenError};
pub use settings::{ClientFile, LoginFiles};
pub use transactions::{Transaction, TransactionAccess, Transactions};
pub use zookeeper::ZooKeeperSession;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The answer to a batch, whose items succeed or fail one by one.
pub type Each<K, V> = BTreeMap<K, Result<V>>;
type ByName<V> = Each<Arc<str>, V>;

/// It is shown in Kafka's notation, which is also the name of the partition's folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{topic}-{index}")]
pub struct PartitionId {
    pub topic: Arc<str>,
    pub index: i32,
}

impl PartitionId {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

#[cfg(test)]
mod tests;
