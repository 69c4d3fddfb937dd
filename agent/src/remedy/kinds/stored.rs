//! How a target is written in the lease topic and the journal.
//!
//! The first release knows four types of target, and stops acting when it meets a fifth. But it
//! keeps the lease on a pool of a broker that is away, and never reads or writes that pool. So each
//! later type is stored as a pool of broker -1, whose key is the real target in JSON.

use serde::{Deserialize, Serialize};

use super::{Target, irreversible::OneChange, limit_remote_fetch::FetchLimit, resize_pool::Pool};
use crate::remedy::target::{
    demotion::Demotion, quota::Quota, replica_order::ReplicaOrder, retention::Retention,
    unknown::UnknownTarget,
};

const NO_BROKER: i32 = -1;

/// The names of the variants and their fields never change.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum StoredTarget {
    Quota(Quota),
    FetchLimit(FetchLimit),
    Pool(Pool),
    Order(ReplicaOrder),
    #[serde(untagged)]
    Unknown(UnknownTarget),
}

/// The names of the variants and their fields never change.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum LaterTarget {
    Demotion(Demotion),
    Retention(Retention),
    Irreversible(OneChange),
}

impl LaterTarget {
    fn key(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Every release must agree on which targets are equal. So a key that would be written back
    /// differently, such as one with a field of a newer release, stays a pool.
    fn parse(pool: &Pool) -> Option<Self> {
        if pool.broker != NO_BROKER {
            return None;
        }
        serde_json::from_str(&pool.key).ok().filter(|later: &Self| later.key() == pool.key)
    }
}

impl From<Target> for StoredTarget {
    fn from(target: Target) -> Self {
        let later = match target {
            Target::Quota(it) => return Self::Quota(it),
            Target::FetchLimit(it) => return Self::FetchLimit(it),
            Target::Pool(it) => return Self::Pool(it),
            Target::Order(it) => return Self::Order(it),
            Target::Unknown(it) => return Self::Unknown(it),
            Target::Demotion(it) => LaterTarget::Demotion(it),
            Target::Retention(it) => LaterTarget::Retention(it),
            Target::Irreversible(it) => LaterTarget::Irreversible(it),
        };
        Self::Pool(Pool { broker: NO_BROKER, key: later.key() })
    }
}

impl From<StoredTarget> for Target {
    fn from(stored: StoredTarget) -> Self {
        match stored {
            StoredTarget::Quota(it) => Self::Quota(it),
            StoredTarget::FetchLimit(it) => Self::FetchLimit(it),
            StoredTarget::Order(it) => Self::Order(it),
            StoredTarget::Unknown(it) => Self::Unknown(it),
            StoredTarget::Pool(pool) => match LaterTarget::parse(&pool) {
                Some(LaterTarget::Demotion(it)) => Self::Demotion(it),
                Some(LaterTarget::Retention(it)) => Self::Retention(it),
                Some(LaterTarget::Irreversible(it)) => Self::Irreversible(it),
                None => Self::Pool(pool),
            },
        }
    }
}
