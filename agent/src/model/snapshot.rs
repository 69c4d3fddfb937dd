use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Node;
use crate::series::{Reading, Timestamp};

/// The settings of each topic that has a replica here, by topic and then by Kafka's own key.
pub type TopicSettings = BTreeMap<String, BTreeMap<String, String>>;

/// Everything that one round of collection saw.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub at: Timestamp,
    pub node: Node,
    /// Of JMX.
    pub sight: Sight,
    /// Of the Kafka listener. Clear where none is asked.
    pub listener: Sight,
    pub readings: Vec<Reading>,
    pub topics: Arc<TopicSettings>,
    pub certificates: Vec<Certificate>,
    /// What the operator should know about this round, each with its fix.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sight {
    #[default]
    Clear,
    /// Nothing answers. Whether that means the broker is down is for a policy to say.
    Silent { reason: String },
    /// Something answers, but the agent cannot read it.
    Blind { cause: String, reason: String },
}

impl Sight {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Clear => None,
            Self::Silent { reason } | Self::Blind { reason, .. } => Some(reason),
        }
    }
}

/// A certificate that the agent depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Such as a file's path.
    pub name: String,
    pub expires: Timestamp,
}
