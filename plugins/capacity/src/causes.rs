//! Finds the topics that use a disk, and why they grow.

use std::time::Duration;

use brokerguard_sdk::{Query, prelude::*};

use crate::{Capacity, value_of};

pub(crate) const TOPICS: &str = "kafka.topic.size";
pub(crate) const TOPICS_BY_DIR: &str = "kafka.log_dir.topic.size";
pub(crate) const UPLOADS: &str = "kafka.tiered.topic.io";
pub(crate) const COPY_LAG: &str = "kafka.tiered.copy.lag";

pub(crate) const OTHER_FILES: &str = "other-files";
const NAMED: u32 = 3;
pub(crate) const MAKE_ROOM: &str = "Lower retention.ms or retention.bytes on a large topic, move partitions away with kafka-reassign-partitions, or grow the disk. Never delete segment files by hand.";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([TOPICS, TOPICS_BY_DIR, UPLOADS]);
    policy.reads_latest([COPY_LAG]);
}

/// Queries the topics in the dir if they are known, and otherwise those of the whole broker.
fn sizes<'r>(round: &'r Round, dir: &Labels) -> Query<'r> {
    match round.query(TOPICS_BY_DIR).sum_by([]).answer().sum() {
        Some(_) => round.query(TOPICS_BY_DIR).matching_all(dir).sum_by(["topic"]),
        None => round.query(TOPICS),
    }
}

pub(crate) fn are_all_seen(round: &Round, dir: &Labels) -> bool {
    sizes(round, dir).sum_by([]).answer().is_complete()
}

fn named(topics: &[Row], amount: fn(f64) -> String) -> String {
    let each =
        topics.iter().map(|topic| format!("{} ({})", topic.label("topic"), amount(topic.value)));
    human::list(each, NAMED as usize)
}

/// Returns a sentence to append to a summary, or an empty string.
pub(crate) fn largest(round: &Round, dir: &Labels) -> String {
    match &sizes(round, dir).above(0.0).top(NAMED).answer().seen()[..] {
        [] => String::new(),
        topics => format!(". Largest: {}", named(topics, human::bytes)),
    }
}

/// Builds the finding for a dir that has filled at `rate` during `span`.
pub(crate) fn diagnose(
    round: &Round,
    dir: &Labels,
    summary: String,
    rate: f64,
    span: Duration,
) -> Finding {
    let growth = sizes(round, dir).over(span).rate();
    let Some(total) = growth.clone().sum_by([]).answer().sum() else {
        return Finding::new(summary).cause("unknown").advice(MAKE_ROOM);
    };
    let growing = growth.above(0.0).top(NAMED).answer().seen();
    let topics_explain_it = total >= rate / 4.0 && !growing.is_empty();
    if !topics_explain_it {
        let summary =
            format!("{summary}. Its topics explain only {} of that", human::rate(total.max(0.0)));
        let advice = "Something else is filling this file system. Use du to look for application logs, heap dumps, another log dir, and folders that end in -delete or -stray.";
        return Finding::new(summary).cause(OTHER_FILES).advice(advice);
    }
    let (cause, advice) = why_it_grows(round, &growing[0], span);
    let summary = format!("{summary}. Growing: {}", named(&growing, human::rate));
    Finding::new(summary).cause(cause).advice(advice)
}

fn why_it_grows(round: &Round, growing: &Row, span: Duration) -> (&'static str, String) {
    let (topic, grown) = (growing.label("topic"), growing.value * span.as_secs_f64());
    let waiting =
        value_of(&round.query(COPY_LAG).matching("topic", topic).answer().seen(), &growing.labels);
    let uploads = round.query(UPLOADS).matching("topic", topic).matching("operation", "copy");
    let uploaded = uploads.over(span).increase().answer().sum().unwrap_or_default();
    let settings = |keys: [&str; 2]| {
        let with_value = |key: &str| match round.lookup_topic_setting::<String>(topic, key).seen() {
            Some(value) => format!("{key} (now {value})"),
            None => key.to_owned(),
        };
        keys.map(with_value).join(" or ")
    };
    match waiting {
        Some(waiting) if waiting > grown / 2.0 => (
            "upload-backlog",
            format!(
                "{} of {topic} is waiting for upload, and no retention setting can delete it. See the copy-lag finding of tiered-storage. Until that is fixed, slow the topic's producers or grow the disk.",
                human::bytes(waiting)
            ),
        ),
        Some(_) if uploaded > 0.0 => (
            "local-segments-kept",
            format!(
                "Uploads of {topic} keep up, but its uploaded segments stay on this disk. Lower its {}. Consumers can still read the data that leaves the disk.",
                settings(["local.retention.ms", "local.retention.bytes"])
            ),
        ),
        _ => {
            let keys = match round.lookup_topic_setting(topic, "remote.storage.enable").seen() {
                Some(true) => ["local.retention.ms", "local.retention.bytes"],
                _ => ["retention.ms", "retention.bytes"],
            };
            let advice = format!(
                "Producers write more to {topic} than retention deletes. Slow the producers, lower the topic's {}, move partitions away, or grow the disk. If the topic is compacted, check that the log cleaner is running.",
                settings(keys)
            );
            ("topic-growth", advice)
        }
    }
}
