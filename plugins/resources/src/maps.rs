//! The `maps-exhaustion` rule.

use brokerguard_sdk::prelude::*;

use crate::{MAPS, Resources, rule, usage::Usage};

pub(crate) const MAP_LIMIT: &str = "system.memory_map.limit";
pub(crate) const TOPIC_SIZE: &str = "kafka.topic.size";

pub(crate) const FEWER_SEGMENTS: &str = "Then raise segment.bytes and segment.ms on topics that have many small segments, or move partitions away.";

pub(crate) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads_latest([MAP_LIMIT, TOPIC_SIZE]);
    rule(policy, "maps-exhaustion", judge).summary("The broker runs out of memory maps");
}

fn judge(policy: &Resources, round: &Round) -> Judged {
    let Some(usage) = Usage::judge(policy, round, MAPS, MAP_LIMIT)? else { return Ok(()) };
    if usage.is_excused_by_copying(round) {
        return Ok(());
    }
    let summary = format!(
        "{}. Each segment maps up to two index files{}",
        usage.summary("memory maps"),
        topic_with_most_segments(round, usage.used / 2.0),
    );
    let advice = format!(
        "Raise the limit with `sysctl -w vm.max_map_count=N`, which needs no restart. More heap does not help. {FEWER_SEGMENTS}"
    );
    round.report(Finding::new(summary).cause("segments").advice(advice).severity(usage.severity));
    Ok(())
}

/// Returns one more sentence if a topic has a quarter of the `segments`, and else nothing.
///
/// Counting segments would take a bean for each replica. A topic's size over its `segment.bytes`
/// costs nothing, and is a fair estimate.
pub(crate) fn topic_with_most_segments(round: &Round, segments: f64) -> String {
    let topics = round.query(TOPIC_SIZE).top(1_000).answer().seen();
    let counted = topics.iter().filter_map(|row| {
        let topic = row.label("topic");
        let bytes: f64 = round.lookup_topic_setting(topic, "segment.bytes").seen()?;
        (bytes > 0.0).then_some((topic, row.value, bytes))
    });
    match counted.max_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2))) {
        Some((topic, size, bytes)) if size / bytes >= segments / 4.0 => format!(
            ". Topic {topic} holds {}, with a segment.bytes of {}",
            human::bytes(size),
            human::bytes(bytes),
        ),
        _ => String::new(),
    }
}
