//! The `descriptors-exhaustion` rule.

use brokerguard_sdk::prelude::*;

use crate::{CONNECTIONS, MAPS, PARTITIONS, Resources, growth::Count, maps, rule, usage::Usage};

pub(crate) const DESCRIPTORS: &str = "jvm.file_descriptor.count";
pub(crate) const DESCRIPTOR_LIMIT: &str = "jvm.file_descriptor.limit";

const SEGMENTS_CAUSE: &str = "segments";
const RAISE_LIMIT: &str =
    "To gain time with no restart, raise the limit with `prlimit --pid PID --nofile=N:N`.";

pub(crate) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads([DESCRIPTORS]);
    policy.reads_latest([DESCRIPTOR_LIMIT]);
    rule(policy, "descriptors-exhaustion", judge)
        .summary("The broker runs out of file descriptors");
}

fn judge(policy: &Resources, round: &Round) -> Judged {
    let Some(usage) = Usage::judge(policy, round, DESCRIPTORS, DESCRIPTOR_LIMIT)? else {
        return Ok(());
    };
    let finding = diagnose(round, &usage);
    if finding.cause.as_deref() == Some(SEGMENTS_CAUSE) && usage.is_excused_by_copying(round) {
        return Ok(());
    }
    round.report(finding.severity(usage.severity));
    Ok(())
}

/// A cause must explain half of the growth or, if nothing grows, half of the descriptors.
fn diagnose(round: &Round, usage: &Usage) -> Finding {
    let (summary, growth) = (usage.summary("file descriptors"), usage.growth());
    let explains = |count: Count| match growth {
        Some(growth) => count.rate >= growth.rate / 2.0,
        None => count.total >= usage.used / 2.0,
    };

    if explains(Count::read(round, CONNECTIONS, growth))
        && let Some(listener) = busiest_listener(round, usage)
    {
        let advice = format!(
            "Find the client with `ss -tn` on the listener's port, and make it close or reuse its connections. To limit that one address, set max.connections.per.ip.overrides. {RAISE_LIMIT}"
        );
        return Finding::new(format!("{summary}. {listener}")).cause("connections").advice(advice);
    }

    // A segment holds one descriptor and at most two maps, and each replica has a segment.
    let (maps, replicas) =
        (Count::read(round, MAPS, growth), Count::read(round, PARTITIONS, growth));
    let segments = Count {
        total: replicas.total.max((maps.total / 2.0).floor()),
        rate: replicas.rate.max(maps.rate / 2.0),
    };
    // A small segment has only one map, so there may be as many segments as maps.
    if explains(maps) || explains(replicas) {
        let culprit = maps::topic_with_most_segments(round, segments.total);
        let summary = format!("{summary}. It has at least {}{culprit}", segments.text("segment"));
        let advice = format!("{RAISE_LIMIT} {}", maps::FEWER_SEGMENTS);
        return Finding::new(summary).cause(SEGMENTS_CAUSE).advice(advice);
    }

    let advice = format!("See what is open with `ls -l /proc/PID/fd`. {RAISE_LIMIT}");
    Finding::new(summary).cause("unknown").advice(advice)
}

fn busiest_listener(round: &Round, usage: &Usage) -> Option<String> {
    let all = round.query(CONNECTIONS);
    let ranked = match usage.growth() {
        Some(growth) => all.clone().over(growth.span).rate(),
        None => all.clone(),
    };
    let busiest = ranked.top(1).answer().seen().pop()?;
    let total = all.matching_all(&busiest.labels).answer().sum()?;
    let rate = if usage.growth().is_some() { busiest.value } else { 0.0 };
    let connections = Count { total, rate }.text("connection");
    Some(format!("Listener {} has {connections}", busiest.label("listener")))
}
