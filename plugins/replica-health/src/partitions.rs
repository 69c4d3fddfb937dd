//! Partitions that have lost copies. Their leader sees it, so the fault is nearly always elsewhere.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, count, instant_rule, rule};

const UNDER_REPLICATED: &str = "kafka.partition.under_replicated";
const IS_UNDER_REPLICATED: &str = "kafka.partition.is_under_replicated";
const UNDER_MIN_ISR: &str = "kafka.partition.under_min_isr";
const IS_UNDER_MIN_ISR: &str = "kafka.partition.is_under_min_isr";
const AT_MIN_ISR: &str = "kafka.partition.at_min_isr";
const IS_AT_MIN_ISR: &str = "kafka.partition.is_at_min_isr";
const OUT_OF_SYNC: &str = "kafka.replica.out_of_sync";
const OFFLINE: &str = "kafka.partition.offline";
const UNCLEAN_ELECTIONS: &str = "kafka.unclean.election.rate";

const NAMED_TOPICS: usize = 3;

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([UNDER_REPLICATED, UNDER_MIN_ISR, AT_MIN_ISR, OUT_OF_SYNC, OFFLINE]);
    policy.reads_latest([IS_UNDER_REPLICATED, IS_UNDER_MIN_ISR, IS_AT_MIN_ISR]);
    policy.reads([UNCLEAN_ELECTIONS]);
    instant_rule(policy, "under-replicated", under_replicated)
        .summary("Partitions led here lack an in-sync replica")
        .caused_by_absence();
    instant_rule(policy, "at-min-isr", at_min_isr)
        .summary("Partitions led here have lost a replica, and cannot spare another")
        .caused_by_absence();
    instant_rule(policy, "under-min-isr", under_min_isr)
        .summary("Partitions led here refuse writes with acks=all")
        .never_muted()
        .hold(Duration::ZERO);
    instant_rule(policy, "offline-partitions", offline_partitions)
        .summary("Partitions have no leader")
        .never_muted()
        .hold(Duration::ZERO);
    rule(policy, "unclean-election", unclean_election)
        .summary("A replica that was not in sync became leader")
        .never_muted()
        .hold(Duration::ZERO);
}

fn under_replicated(_: &ReplicaHealth, round: &Round) -> Judged {
    let partitions = count(round, UNDER_REPLICATED)?;
    // Kafka's count misses a lost replica if one that a reassignment added has taken its place.
    let missing = missing_brokers(round);
    if partitions == 0.0 && missing.is_empty() {
        return Ok(());
    }
    let topics = in_topics(&round.query(IS_UNDER_REPLICATED).above(0).answer().seen());
    let unnamed_is_firing =
        round.alerts().iter().any(|alert| alert.firing && alert.labels == Labels::NONE);

    // Learning or losing the name of the one broker at fault is no new fault, and no new page.
    if missing.is_empty() || (missing.len() == 1 && unnamed_is_firing) {
        let mut subjects: Vec<_> = round.alerts().into_iter().map(|alert| alert.labels).collect();
        if subjects.is_empty() {
            subjects.push(Labels::NONE);
        }
        let partitions = partitions.max(missing.first().map_or(0.0, |row| row.value));
        let summary = format!(
            "An in-sync replica is missing from {} led here{topics}{}",
            human::count(partitions, "partition"),
            blame(&missing)
        );
        for labels in subjects {
            round.report(Finding::new(&summary).labels(&labels).advice(
                "Find the broker that is down or slow: \
                `kafka-topics.sh --describe --under-replicated-partitions` shows it.",
            ));
        }
        return Ok(());
    }
    for row in &missing {
        let broker = row.label("broker");
        let summary = format!(
            "Broker {broker} is out of sync for {} led here{}",
            human::count(row.value, "partition"),
            if missing.len() == 1 { &topics } else { "" }
        );
        round.report(Finding::new(summary).label("broker", broker).advice(format!(
            "Look at broker {broker}: it is down, has lost a log dir, or cannot keep up. \
            Stop no other broker until it is back in sync."
        )));
    }
    Ok(())
}

/// Where the replication factor equals the minimum, every partition is at it by design.
fn at_min_isr(_: &ReplicaHealth, round: &Round) -> Judged {
    if count(round, UNDER_REPLICATED)? == 0.0 || count(round, AT_MIN_ISR)? == 0.0 {
        return Ok(());
    }
    let short = round.query(IS_UNDER_REPLICATED).above(0).rows()?;
    let short: BTreeSet<_> = short.into_iter().map(|row| row.labels).collect();
    let mut exposed = round.query(IS_AT_MIN_ISR).above(0).rows()?;
    exposed.retain(|row| short.contains(&row.labels));
    if exposed.is_empty() {
        return Ok(());
    }
    let missing = missing_brokers(round);
    let labels = match &missing[..] {
        [] => round.alerts().pop().map_or(Labels::NONE, |alert| alert.labels),
        [only] => only.labels.only(["broker"]),
        _ => Labels::NONE,
    };
    let summary = format!(
        "One more lost replica stops writes to {} led here{}{}",
        human::count(exposed.len() as f64, "partition"),
        in_topics(&exposed),
        blame(&missing)
    );
    round.report(Finding::new(summary).labels(&labels).advice(
        "They are at min.insync.replicas. Bring the missing replica back, and stop no other broker.",
    ));
    Ok(())
}

/// It has no `broker` label, so that nothing which mutes one broker's absence can mute this.
fn under_min_isr(_: &ReplicaHealth, round: &Round) -> Judged {
    let partitions = count(round, UNDER_MIN_ISR)?;
    if partitions > 0.0 {
        let summary = format!(
            "Writes with acks=all are refused by {} led here{}{}",
            human::count(partitions, "partition"),
            in_topics(&round.query(IS_UNDER_MIN_ISR).above(0).answer().seen()),
            blame(&missing_brokers(round))
        );
        round.report(match count(round, UNDER_REPLICATED) {
            Ok(0.0) => Finding::new(summary).cause("too-few-replicas").advice(
                "No replica is missing: min.insync.replicas is above the replication factor. \
                Add replicas, or lower it for these topics.",
            ),
            _ => Finding::new(summary).cause("replicas-lost").advice(
                "Bring the missing brokers back. Lowering min.insync.replicas lets writes \
                through, at the risk of losing them.",
            ),
        });
    }
    Ok(())
}

fn offline_partitions(_: &ReplicaHealth, round: &Round) -> Judged {
    let partitions = count(round, OFFLINE)?;
    if partitions > 0.0 {
        let summary = format!(
            "No leader for {}, so no reads or writes there",
            human::count(partitions, "partition")
        );
        round.report(Finding::new(summary).advice(
            "Start the brokers that were last in sync: `kafka-topics.sh --describe \
            --unavailable-partitions` names them. An unclean election loses data; try it last.",
        ));
    }
    Ok(())
}

fn unclean_election(_: &ReplicaHealth, round: &Round) -> Judged {
    let elections = round.query(UNCLEAN_ELECTIONS).increase().value()?.unwrap_or_default();
    if elections > 0.0 {
        let summary = format!(
            "{} in the last {}; acknowledged records may be lost",
            human::count(elections, "unclean leader election"),
            human::duration(round.window())
        );
        let node = round.node();
        let caveat = match node.kraft && node.release < Some((4, 1)) {
            true => " Before Kafka 4.1, the end of a reassignment may be counted as one.",
            false => "",
        };
        round.report(Finding::new(summary).advice(format!(
            "The controller's log names the partitions; tell their owners. \
            Check where unclean.leader.election.enable is on.{caveat}"
        )));
    }
    Ok(())
}

/// Known only with `[kafka]`.
fn missing_brokers(round: &Round) -> Vec<Row> {
    round.query(OUT_OF_SYNC).above(0).answer().seen()
}

fn blame(missing: &[Row]) -> String {
    let brokers = human::list(missing.iter().map(|row| row.label("broker")), 5);
    match missing.len() {
        0 => String::new(),
        1 => format!("; broker {brokers} is out of sync"),
        _ => format!("; brokers {brokers} are out of sync"),
    }
}

fn in_topics(partitions: &[Row]) -> String {
    let topics: BTreeSet<_> = partitions.iter().map(|row| row.label("topic")).collect();
    match topics.is_empty() {
        true => String::new(),
        false => format!(" (in {})", human::list(topics, NAMED_TOPICS)),
    }
}
