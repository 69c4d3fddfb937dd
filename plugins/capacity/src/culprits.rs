//! Which topics take a disk, and why they grow.

use std::time::Duration;

use brokerguard_sdk::{Query, prelude::*};

use crate::{Capacity, value_of};

pub(crate) const TOPICS: &str = "kafka.topic.size";
pub(crate) const TOPICS_BY_DIR: &str = "kafka.log_dir.topic.size";
pub(crate) const UPLOADS: &str = "kafka.tiered.topic.io";
pub(crate) const COPY_LAG: &str = "kafka.tiered.copy.lag";

const NAMED: u32 = 3;
pub(crate) const MAKE_ROOM: &str = "Lower retention.ms or retention.bytes on a large topic, move partitions away with kafka-reassign-partitions, or grow the disk. Never delete segment files by hand.";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([TOPICS, TOPICS_BY_DIR, UPLOADS]);
    policy.reads_latest([COPY_LAG]);
}

/// Those in the dir where that is known, and else those of the whole broker.
fn sizes<'r>(round: &'r Round, dir: &Labels) -> Query<'r> {
    match round.query(TOPICS_BY_DIR).sum_by([]).answer().sum() {
        Some(_) => round.query(TOPICS_BY_DIR).matching_all(dir).sum_by(["topic"]),
        None => round.query(TOPICS),
    }
}

fn named(topics: &[Row], amount: fn(f64) -> String) -> String {
    let each =
        topics.iter().map(|topic| format!("{} ({})", topic.label("topic"), amount(topic.value)));
    human::list(each, NAMED as usize)
}

/// A sentence to append, or nothing.
pub(crate) fn largest(round: &Round, dir: &Labels) -> String {
    match &sizes(round, dir).above(0.0).top(NAMED).answer().seen()[..] {
        [] => String::new(),
        topics => format!(". Largest: {}", named(topics, human::bytes)),
    }
}

/// The finding for a dir that has filled at `rate` over `span`.
pub(crate) fn blame(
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
    let Some(fastest) = growing.first().filter(|_| total >= rate / 4.0) else {
        let summary =
            format!("{summary}. Its topics account for only {}", human::rate(total.max(0.0)));
        let advice = "Something else fills this file system. Look with du for application logs, heap dumps, another log dir, and folders that end in -delete or -stray.";
        return Finding::new(summary).cause("other-files").advice(advice);
    };
    let (cause, advice) = why_it_grows(round, fastest, span);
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
        let now =
            |key| round.topic_setting(topic, key).map(|value: String| format!(" (now {value})"));
        keys.map(|key| format!("{key}{}", now(key).unwrap_or_default())).join(" or ")
    };
    match waiting {
        Some(waiting) if waiting > grown / 2.0 => (
            "upload-backlog",
            format!(
                "{} of {topic} waits for upload, and no retention setting frees that. See the copy-lag finding of tiered-storage; meanwhile slow its producers, or grow the disk.",
                human::bytes(waiting)
            ),
        ),
        Some(_) if uploaded > 0.0 => (
            "local-segments-kept",
            format!(
                "Uploads of {topic} keep up, but its uploaded segments stay on this disk. Lower its {}; consumers can still read what that frees.",
                settings(["local.retention.ms", "local.retention.bytes"])
            ),
        ),
        _ => {
            let keys = match round.topic_setting(topic, "remote.storage.enable") {
                Some(true) => ["local.retention.ms", "local.retention.bytes"],
                _ => ["retention.ms", "retention.bytes"],
            };
            let advice = format!(
                "More comes into {topic} than retention removes. Slow its producers, lower its {}, move partitions away, or grow the disk. If it is compacted, check that the log cleaner runs.",
                settings(keys)
            );
            ("topic-growth", advice)
        }
    }
}
