use std::collections::BTreeMap;

use smart_default::SmartDefault;

use super::text::suggestion;
use crate::series::Gap;

/// By Kafka's own key.
type Values = BTreeMap<String, String>;

/// The settings of the topics that have a replica here. By default, all are unknown.
#[derive(Clone, Debug, SmartDefault, PartialEq)]
pub struct TopicSettings {
    pub known: BTreeMap<String, Values>,
    /// Why there may be other topics.
    #[default(Some(Gap::Unreadable))]
    pub gap: Option<Gap>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the agent does not collect the topic setting {0:?}{near_miss} (it collects {all}, and those that a policy declares)",
    near_miss = suggestion(.0, TopicSettings::KEYS.iter().copied()),
    all = TopicSettings::KEYS.join(", ")
)]
pub struct UnknownTopicKey(String);

impl TopicSettings {
    /// What bears on a policy's judgement. All of a topic's settings would take ten times the memory.
    pub const KEYS: &[&str] = &[
        "cleanup.policy",
        "follower.replication.throttled.replicas",
        "leader.replication.throttled.replicas",
        "local.retention.bytes",
        "local.retention.ms",
        "max.message.bytes",
        "message.timestamp.type",
        "min.cleanable.dirty.ratio",
        "min.insync.replicas",
        "remote.copy.lag.bytes",
        "remote.copy.lag.ms",
        "remote.log.copy.disable",
        "remote.storage.enable",
        "retention.bytes",
        "retention.ms",
        "segment.bytes",
        "segment.ms",
        "unclean.leader.election.enable",
    ];

    pub fn unknown(gap: Gap) -> Self {
        Self { known: BTreeMap::new(), gap: Some(gap) }
    }

    pub fn check_key(key: &str) -> Result<(), UnknownTopicKey> {
        if Self::KEYS.contains(&key) { Ok(()) } else { Err(UnknownTopicKey(key.into())) }
    }

    /// `None` if the topic has no replica here or no such value, for certain.
    pub fn lookup(&self, topic: &str, key: &str) -> Result<Option<&String>, Gap> {
        match (self.known.get(topic), self.gap) {
            // Every topic has every key that Kafka knows, so this one was not read, or is misspelt.
            (Some(values), _) if !values.contains_key(key) && !Self::KEYS.contains(&key) => {
                Err(Gap::Unreadable)
            }
            (Some(values), _) => Ok(values.get(key)),
            (None, Some(gap)) => Err(gap),
            (None, None) => Ok(None),
        }
    }

    /// Why other topics than those which have this key may have it too.
    pub fn gap_of(&self, key: &str) -> Option<Gap> {
        let lacks = || self.known.values().any(|values| !values.contains_key(key));
        self.gap.or((!Self::KEYS.contains(&key) && lacks()).then_some(Gap::Unreadable))
    }

    pub fn contains_key(&self, topic: &str) -> bool {
        self.known.contains_key(topic)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Values)> {
        self.known.iter()
    }
}

/// These topics, and no others.
impl FromIterator<(String, Values)> for TopicSettings {
    fn from_iter<I: IntoIterator<Item = (String, Values)>>(topics: I) -> Self {
        Self { known: topics.into_iter().collect(), gap: None }
    }
}
