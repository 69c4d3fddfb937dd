//! Partitions that the cleaner has given up. Kafka counts them by log dir, and names no topic.

use brokerguard_sdk::{Alert, prelude::*};

use super::compacted_topics;
use crate::{Partitions, TOPIC_SIZE};

pub(crate) const COUNT: &str = "kafka.cleaner.uncleanable.count";
pub(crate) const SIZE: &str = "kafka.cleaner.uncleanable.size";
pub(crate) const TOPIC_SIZE_BY_DIR: &str = "kafka.log_dir.topic.size";

const ASKED: &str = "uncleanable dirs";
const ADVICE: &str = "Search the broker's log-cleaner.log for \"as uncleanable\". That line names \
    the partition and the error. A restart of the broker makes the cleaner try again. If a segment \
    is damaged and another in-sync replica is sound, reassign this replica to another broker. A \
    shorter retention frees nothing.";

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([COUNT, SIZE, TOPIC_SIZE_BY_DIR]);
}

pub(super) fn judge(round: &Round, alerts: &[Alert]) -> Judged {
    let counts = round.query(COUNT).above(0);
    let is_complete = counts.clone().answer().is_complete();
    let dirs = counts.rows()?;
    let asked: Vec<String> = round.recall(ASKED);
    for dir in &dirs {
        round.request(SIZE, &dir.labels);
        let alert = alerts.iter().find(|alert| alert.labels.includes(&dir.labels));
        // The size helps to name the topic, so a new finding waits one round for it.
        if alert.is_some() || asked.iter().any(|path| path == dir.label("log_dir")) {
            round.report(finding(round, dir, alert));
        }
    }
    if !is_complete {
        let is_seen = |alert: &&Alert| dirs.iter().any(|dir| alert.labels.includes(&dir.labels));
        for alert in alerts.iter().filter(|alert| !is_seen(alert)) {
            round.undecided(&alert.labels, "the cleaner's figures could not be read");
        }
    }
    if !dirs.is_empty() || !asked.is_empty() {
        round.remember(ASKED, &Vec::from_iter(dirs.iter().map(|dir| dir.label("log_dir"))));
    }
    Ok(())
}

fn finding(round: &Round, dir: &Row, alert: Option<&Alert>) -> Finding {
    let size = round.query(SIZE).matching_all(&dir.labels).answer().sum();
    // The largest of the partitions has at least an even share of the bytes.
    let candidates = candidates(round, dir, size.unwrap_or_default() / dir.value);
    let mut summary = format!(
        "The log cleaner has given up {} in {}",
        human::count(dir.value, "partition"),
        dir.label("log_dir")
    );
    if let Some(size) = size {
        summary += &format!(", with {} waiting for compaction", human::bytes(size));
    }
    let mut labels = dir.labels.clone();
    match &candidates[..] {
        [] => summary += ". Kafka does not say in which topic",
        [topic] => {
            summary += &format!(". The only compacted topic there that is large enough is {topic}");
            labels = labels.with("topic", topic);
        }
        topics => {
            let topics = human::list(topics, 5);
            summary += &format!(". Kafka does not say in which topic. The candidates are {topics}");
        }
    }
    // Other labels would make a second alert of the same fault.
    if let Some(alert) = alert.filter(|alert| alert.firing) {
        labels = alert.labels.clone();
    }
    Finding::new(summary).labels(&labels).cause("uncleanable").advice(ADVICE)
}

/// Returns the compacted topics that have `least` bytes in the dir, the largest first. It returns
/// none unless every topic could be read.
fn candidates(round: &Round, dir: &Row, least: f64) -> Vec<String> {
    let sizes = match round.query(TOPIC_SIZE_BY_DIR).sum_by([]).answer() {
        Answer::Values { .. } => round.query(TOPIC_SIZE_BY_DIR).matching_all(&dir.labels),
        _ => round.query(TOPIC_SIZE),
    };
    let sizes = sizes.above((least - 1.0).max(0.0)).top(u32::MAX).answer();
    if !sizes.is_complete() {
        return Vec::new();
    }
    let sizes = sizes.seen();
    let (compacted, None) = compacted_topics(round, &sizes) else { return Vec::new() };
    compacted.iter().map(|row| row.label("topic").to_owned()).collect()
}
