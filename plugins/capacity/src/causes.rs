//! Finds the topics that use a disk, and why they grow.

use std::time::Duration;

use brokerguard_sdk::{Query, prelude::*};

use crate::{
    Capacity,
    kept::{self, Cleanup, Fault},
    value_of,
};

pub(crate) const TOPICS: &str = "kafka.topic.size";
pub(crate) const TOPICS_BY_DIR: &str = "kafka.log_dir.topic.size";
pub(crate) const UPLOADS: &str = "kafka.tiered.topic.io";
pub(crate) const COPY_LAG: &str = "kafka.tiered.copy.lag";

pub(crate) const OTHER_FILES: &str = "other-files";
/// The broker writes these itself, so a quota on producers does not slow them.
const COORDINATOR_TOPICS: [&str; 3] =
    ["__consumer_offsets", "__share_group_state", "__transaction_state"];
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

/// Builds the finding for a dir that has little space left.
pub(crate) fn diagnose_low(round: &Round, dir: &Labels, summary: String) -> Finding {
    let largest = sizes(round, dir).above(0.0).top(NAMED).answer().seen();
    let advice = format!("Kafka takes a full log dir offline. {MAKE_ROOM}");
    let Some(first) = largest.first() else { return Finding::new(summary).advice(advice) };
    let summary = format!("{summary}. Largest: {}", named(&largest, human::bytes));
    match kept::fault(round, dir, first.label("topic"), first.value) {
        Some(fault) => with_fault(summary, fault),
        None => Finding::new(summary).advice(advice),
    }
}

/// Returns advice that fits the largest topic in the dir.
pub(crate) fn how_to_make_room(round: &Round, dir: &Labels) -> String {
    let largest = sizes(round, dir).above(0.0).top(1).answer().seen().pop();
    match largest.and_then(|topic| kept::fault(round, dir, topic.label("topic"), topic.value)) {
        Some(fault) => format!("{}. {}", fault.evidence, fault.advice),
        None => MAKE_ROOM.into(),
    }
}

fn with_fault(summary: String, Fault { cause, evidence, advice }: Fault) -> Finding {
    Finding::new(format!("{summary}. {evidence}")).cause(cause).advice(advice)
}

/// Builds the finding for a dir that has filled at `rate` during `span`. The flag is false if the
/// broker's own writes cause most of the growth.
pub(crate) fn diagnose(
    round: &Round,
    dir: &Labels,
    summary: String,
    rate: f64,
    span: Duration,
) -> (Finding, bool) {
    let growth = sizes(round, dir).over(span).rate();
    let Some(total) = growth.clone().sum_by([]).answer().sum() else {
        return (Finding::new(summary).cause("unknown").advice(MAKE_ROOM), true);
    };
    let growing = growth.above(0.0).top(NAMED).answer().seen();
    let topics_explain_it = total >= rate / 4.0 && !growing.is_empty();
    if !topics_explain_it {
        let summary =
            format!("{summary}. Its topics explain only {} of that", human::rate(total.max(0.0)));
        let advice = "Something else is filling this file system. Use du to look for application logs, heap dumps, another log dir, and folders that end in -delete or -stray.";
        return (Finding::new(summary).cause(OTHER_FILES).advice(advice), true);
    }
    let summary = format!("{summary}. Growing: {}", named(&growing, human::rate));
    let by_coordinators =
        growing.iter().filter(|it| COORDINATOR_TOPICS.contains(&it.label("topic")));
    let by_coordinators: f64 = by_coordinators.map(|topic| topic.value).sum();
    (why_it_grows(round, dir, &growing[0], span, summary), by_coordinators < total / 2.0)
}

fn why_it_grows(
    round: &Round,
    dir: &Labels,
    growing: &Row,
    span: Duration,
    summary: String,
) -> Finding {
    let (topic, grown) = (growing.label("topic"), growing.value * span.as_secs_f64());
    let waiting =
        value_of(&round.query(COPY_LAG).matching("topic", topic).answer().seen(), &growing.labels);
    if let Some(waiting) = waiting.filter(|waiting| *waiting > grown / 2.0) {
        let advice = format!(
            "{} of {topic} is waiting for upload, and no retention setting can delete it. See the copy-lag finding of tiered-storage. Until that is fixed, slow the topic's producers or grow the disk.",
            human::bytes(waiting)
        );
        return Finding::new(summary).cause("upload-backlog").advice(advice);
    }
    let uploads = round.query(UPLOADS).matching("topic", topic).matching("operation", "copy");
    // One stuck partition among many adds few bytes to the lag, and the others still upload.
    let stuck = kept::stuck_upload(round, topic);
    let summary = match stuck.map(human::duration) {
        Some(age) => format!("{summary}. A segment of {topic} has waited {age} for upload"),
        None => summary,
    };
    let do_uploads_keep_up = stuck.is_none()
        && waiting.is_some()
        && uploads.over(span).increase().answer().sum() > Some(0.0);
    let fault = kept::fault(round, dir, topic, grown)
        .or_else(|| if do_uploads_keep_up { kept::not_purged(round, topic) } else { None });
    if let Some(fault) = fault {
        return with_fault(summary, fault);
    }

    let settings = |keys: [&str; 2]| {
        let with_value = |key: &str| match round.lookup_topic_setting::<String>(topic, key).seen() {
            Some(value) => format!("{key} (now {value})"),
            None => key.to_owned(),
        };
        keys.map(with_value).join(" or ")
    };
    if do_uploads_keep_up {
        let advice = format!(
            "Uploads of {topic} keep up, but its uploaded segments stay on this disk. Lower its {}. Consumers can still read the data that leaves the disk. If segments stay although they are past both limits, the broker has stopped purging them and needs a restart.",
            settings(["local.retention.ms", "local.retention.bytes"])
        );
        return Finding::new(summary).cause("local-segments-kept").advice(advice);
    }
    let cleanup = Cleanup::of(round, topic);
    let advice = if cleanup.deletes {
        format!(
            "Producers write more to {topic} than retention deletes. Slow the producers, lower the topic's {}, move partitions away, or grow the disk. First look for a retention-stalled or compaction-stalled finding about it on any broker.",
            settings(cleanup.keys)
        )
    } else {
        format!(
            "{topic} grows faster than compaction shrinks it, and retention does not apply to it. Check that the log cleaner is running, and whether the number of keys keeps growing. Move partitions away, or grow the disk."
        )
    };
    Finding::new(summary).cause("topic-growth").advice(advice)
}
