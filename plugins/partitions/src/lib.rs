//! Finds partitions that are stuck or unsafe: open transactions, logs that are not compacted or
//! deleted, forgotten throttles, and topics that cannot lose a broker.

mod compaction;
mod retention;
mod throttle;
mod transactions;
mod unsafe_topics;

use std::{str::FromStr, time::Duration};

use brokerguard_sdk::{Alert, Rule, TopicSetting, prelude::*};
use serde::{Deserialize, Serialize};

const TOPIC_SIZE: &str = "kafka.topic.size";
/// These are the labels of the finding that stands for all that are beyond `max_topics`.
const MORE: [(&str, &str); 1] = [("findings", "more")];
/// The agent answers this many requests for one series.
const MOST_REQUESTS: usize = 20;

/// `docs/policies/partitions.md` explains each setting.
#[derive(Serialize, Deserialize)]
struct Partitions {
    max_topics: u32,
    overdue_share: f64,
}

impl Default for Partitions {
    fn default() -> Self {
        Self { max_topics: 5, overdue_share: 0.25 }
    }
}

impl Policy for Partitions {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([TOPIC_SIZE]);
        transactions::describe(policy);
        compaction::describe(policy);
        retention::describe(policy);
        throttle::describe(policy);
        unsafe_topics::describe(policy);
    }

    fn check(&self) -> Result<(), Invalid> {
        require((1..=100).contains(&self.max_topics), "max_topics", "must be from 1 to 100")?;
        let is_share = (0.0..=10.0).contains(&self.overdue_share);
        require(is_share, "overdue_share", "must be from 0 to 10, such as 0.25")
    }
}

export!(Partitions);

/// Declares a rule that maintenance never mutes, because a restart causes none of these faults.
fn rule<'p>(
    policy: &'p mut Manifest<Partitions>,
    name: &str,
    judge: fn(&Partitions, &Round) -> Judged,
) -> &'p mut Rule {
    policy.rule(name, judge).runbook(format!("docs/policies/partitions.md#{name}")).never_muted()
}

/// Returns for how long `holds` has been true in every call with this key, if it is true now.
/// The history of a series cannot tell this, because the agent thins it.
fn lasted(round: &Round, key: &'static str, holds: bool) -> Option<Duration> {
    let earlier: Option<Duration> = round.recall(key);
    let since = holds.then(|| earlier.unwrap_or(round.now()));
    if since != earlier {
        round.remember(key, &since);
    }
    since.map(|since| round.now().saturating_sub(since))
}

/// An input about a topic could not be read.
struct Hidden;

/// Unlike [`Round::topic_setting`], this leaves it to the rule to say what is undecided.
fn setting<T: FromStr>(round: &Round, topic: &str, key: &str) -> Result<Option<T>, Hidden> {
    match round.lookup_topic_setting(topic, key) {
        TopicSetting::Unknown(_) => Err(Hidden),
        known => Ok(known.seen()),
    }
}

fn topic_labels(topic: &str) -> Labels {
    [("topic", topic)].into()
}

fn alert_of<'a>(alerts: &'a [Alert], topic: &str) -> Option<&'a Alert> {
    alerts.iter().find(|alert| alert.labels.get("topic") == Some(topic))
}

fn has_cause(alert: &Alert, cause: &str) -> bool {
    alert.cause.as_deref() == Some(cause)
}

/// Formats a series' value in seconds.
fn time(value: f64) -> String {
    human::duration(seconds(value as u64))
}

#[cfg(test)]
mod tests;
