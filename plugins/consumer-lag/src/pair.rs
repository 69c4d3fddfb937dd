//! Reads the figures of a pair: one group on one topic. Each query names the group, which is the
//! first label of its series. So the agent looks only at that group, however many pairs there are.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use brokerguard_sdk::{Alert, Query, prelude::*};

use crate::{ConsumerLag, LAG_TIME, MEMBERS, SHARE, STALL_LAG, STALL_TIME, UNSUBSCRIBED};

/// Identifies a pair in the policy's state, which is too small for names.
pub(crate) type PairKey = u64;

pub(crate) fn key_of(labels: &Labels) -> PairKey {
    let mut hasher = DefaultHasher::new();
    labels.hash(&mut hasher);
    hasher.finish()
}

/// One pair, as one rule sees it.
pub(crate) struct Pair<'r> {
    pub policy: &'r ConsumerLag,
    pub round: &'r Round<'r>,
    pub labels: &'r Labels,
    pub key: PairKey,
    /// The rule's window for this pair.
    pub window: Duration,
    /// The pair's pending or firing alert for this rule.
    pub alert: Option<&'r Alert>,
    /// Most brokers have no share group, and then no pair needs a query to rule it out.
    pub may_be_share: bool,
}

/// Who reads the topic.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    /// This includes a group whose members cannot be counted.
    Connected,
    NoMembers,
    /// The group has members, but they subscribe to other topics.
    NotSubscribed,
}

impl<'r> Pair<'r> {
    pub(crate) fn query(&self, name: &str) -> Query<'r> {
        self.round.query(name).matching_all(self.labels).over(self.window)
    }

    pub(crate) fn members(&self) -> Query<'r> {
        self.round.query(MEMBERS).matching("group", self.group()).over(self.window)
    }

    pub(crate) fn group(&self) -> &str {
        self.labels.get("group").unwrap_or_default()
    }

    pub(crate) fn topic(&self) -> &str {
        self.labels.get("topic").unwrap_or_default()
    }

    pub(crate) fn subject(&self) -> String {
        format!("{} on {}", self.group(), self.topic())
    }

    pub(crate) fn is_share(&self) -> bool {
        self.may_be_share
            && optional(self.round.query(SHARE).matching("group", self.group())).is_some()
    }

    /// Kafka's command for this kind of group.
    pub(crate) fn tool(&self) -> &'static str {
        if self.is_share() { "kafka-share-groups" } else { "kafka-consumer-groups" }
    }

    pub(crate) fn is_firing(&self) -> bool {
        self.alert.is_some_and(|alert| alert.firing)
    }

    /// Returns the age of the oldest unread record, in seconds. A very old backlog may have none.
    pub(crate) fn age(&self) -> Option<f64> {
        optional(self.query(LAG_TIME))
    }

    pub(crate) fn stall_time(&self) -> Option<f64> {
        optional(self.query(STALL_TIME))
    }

    /// Whether most of `lag` is on stalled partitions, and one has been stalled for `time`.
    pub(crate) fn is_mostly_stalled(&self, lag: f64, time: Duration) -> bool {
        self.stall_time().is_some_and(|stalled| stalled >= time.as_secs_f64())
            && optional(self.query(STALL_LAG)).is_some_and(|stuck| stuck > lag / 2.0)
    }

    pub(crate) fn readers(&self) -> Readers {
        if optional(self.members()) == Some(0.0) {
            Readers::NoMembers
        } else if optional(self.query(UNSUBSCRIBED)) == Some(1.0) {
            Readers::NotSubscribed
        } else {
            Readers::Connected
        }
    }

    /// Whether somebody reads the topic, or the operator has said that somebody must.
    pub(crate) fn is_in_use(&self, readers: Readers) -> bool {
        match readers {
            Readers::Connected => true,
            Readers::NoMembers => self.policy.is_critical(self.group()),
            Readers::NotSubscribed => false,
        }
    }

    /// Without an age, the deletion of the backlog cannot be predicted, so the pair stays watched.
    pub(crate) fn is_abandoned(&self, age: Option<f64>) -> bool {
        let is_old = age.is_some_and(|age| age >= self.policy.abandoned_after.as_secs_f64());
        // A consumer that assigns itself its partitions commits without being a member.
        is_old
            && !self.is_in_use(self.readers())
            && self.stall_time().is_some_and(|stalled| stalled > 0.0)
    }
}

/// Use this for a value that the rule can judge without.
pub(crate) fn optional(query: Query) -> Option<f64> {
    query.answer().sum()
}

/// Returns `None` only if the series is certainly absent.
pub(crate) fn read(query: Query) -> Result<Option<Row>, Unknown> {
    match query.answer() {
        Answer::Absent => Ok(None),
        answer => answer.seen().pop().map(Some).ok_or_else(missing),
    }
}

/// Use this for a series that every pair has.
pub(crate) fn required(query: Query) -> Result<Row, Unknown> {
    read(query)?.ok_or_else(missing)
}

pub(crate) fn missing() -> Unknown {
    Unknown::new("the figures of this group and topic could not be read")
}
