//! The settings that actions change. Their serialised form is part of the journal and the lease topic.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::kafka::{Entity, Name, PartitionId};

/// A client id that nobody uses. A quota on it makes the brokers meter every client.
const METER: &str = "brokerguard-meter";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum Target {
    Quota { entity: Entity, key: String },
    FetchLimit { broker: i32 },
    Pool { broker: i32, key: String },
    Order { topic: String, partition: i32 },
}

/// What is set at the very level that the agent writes, whatever shows through from below.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Value {
    #[default]
    Unset,
    Number(u64),
    Order(Vec<i32>),
}

/// A target as the cluster shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Seen {
    pub value: Value,
    /// Where the value in effect comes from.
    pub source: String,
    /// What would be in effect with the target unset.
    pub beneath: Option<u64>,
    /// Why it must be left alone for now.
    pub wait: Option<&'static str>,
    /// The preferred leader is in sync, and does not lead.
    pub needs_election: bool,
}

impl Target {
    pub(super) fn meter(key: &str) -> Self {
        let entity = Entity { user: None, client_id: Some(Name::Exact(METER.into())) };
        Self::Quota { entity, key: key.into() }
    }

    pub(super) fn order(partition: &PartitionId) -> Self {
        Self::Order { topic: partition.topic.to_string(), partition: partition.index }
    }

    /// It limits nobody, so it has no cooldown and costs no budget.
    pub(super) fn is_meter(&self) -> bool {
        matches!(self, Self::Quota { entity: Entity { client_id: Some(Name::Exact(id)), .. }, .. } if id == METER)
    }

    pub(super) fn is_order(&self) -> bool {
        matches!(self, Self::Order { .. })
    }

    /// Whether the agent of another broker may want it too.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Quota { .. } | Self::Order { .. })
    }
}

impl Value {
    pub(super) fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Unset | Self::Order(_) => None,
        }
    }
}

impl From<Option<u64>> for Value {
    fn from(number: Option<u64>) -> Self {
        number.map_or(Self::Unset, Self::Number)
    }
}

pub(super) fn describe(Entity { user, client_id }: &Entity) -> String {
    let part = |(kind, name): (&str, &Option<Name>)| match name.as_ref()? {
        Name::Default => Some(format!("the default {kind}")),
        Name::Exact(name) => Some(format!("{kind} {name:?}")),
    };
    let parts = [("user", user), ("client id", client_id)].into_iter().filter_map(part);
    parts.collect::<Vec<_>>().join(" with ")
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota { entity, key } => write!(f, "{key} of {}", describe(entity)),
            Self::FetchLimit { broker } => write!(f, "the remote fetch rate of broker {broker}"),
            Self::Pool { broker, key } => write!(f, "{key} of broker {broker}"),
            Self::Order { topic, partition } => write!(f, "the replicas of {topic}-{partition}"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => f.write_str("unset"),
            Self::Number(number) => number.fmt(f),
            Self::Order(replicas) => write!(f, "{replicas:?}"),
        }
    }
}
