//! Finds partitions that have lost replicas. The leader reports it, but is rarely at fault.

use std::{collections::BTreeSet, time::Duration};

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, count, instant_rule, node, withdraw_all};

pub(crate) const UNDER_REPLICATED: &str = "kafka.partition.under_replicated";
const IS_UNDER_REPLICATED: &str = "kafka.partition.is_under_replicated";
const UNDER_MIN_ISR: &str = "kafka.partition.under_min_isr";
const IS_UNDER_MIN_ISR: &str = "kafka.partition.is_under_min_isr";
const AT_MIN_ISR: &str = "kafka.partition.at_min_isr";
const IS_AT_MIN_ISR: &str = "kafka.partition.is_at_min_isr";
pub(crate) const OUT_OF_SYNC: &str = "kafka.replica.out_of_sync";
pub(crate) const OFFLINE: &str = "kafka.partition.offline";

const NAMED_TOPICS: usize = 3;

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([UNDER_REPLICATED, UNDER_MIN_ISR, AT_MIN_ISR, OUT_OF_SYNC, OFFLINE]);
    policy.reads_latest([IS_UNDER_REPLICATED, IS_UNDER_MIN_ISR, IS_AT_MIN_ISR]);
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
}

fn under_replicated(_: &ReplicaHealth, round: &Round) -> Judged {
    let partitions = count(round, UNDER_REPLICATED)?;
    // Kafka's count misses a lost replica if one that a reassignment added has taken its place.
    let missing = missing_brokers(round);
    if partitions == 0.0 && missing.is_empty() {
        if keep_brokers_not_seen(round, &missing) {
            return Ok(());
        }
        return withdraw_unless_running(round);
    }
    let topics = in_topics(&round.query(IS_UNDER_REPLICATED).above(0).answer().seen());
    let unnamed_is_firing =
        round.alerts().iter().any(|alert| alert.firing && alert.labels == Labels::NONE);

    // Learning or losing the name of the broker at fault must not page again.
    if missing.is_empty() || (missing.len() == 1 && unnamed_is_firing) {
        let mut subjects: Vec<_> = round.alerts().into_iter().map(|alert| alert.labels).collect();
        if subjects.is_empty() {
            subjects.push(Labels::NONE);
        }
        let partitions = partitions.max(missing.first().map_or(0.0, |row| row.value));
        let summary = format!(
            "An in-sync replica is missing from {} led here{topics}{}",
            human::count(partitions, "partition"),
            out_of_sync_clause(&missing)
        );
        for labels in subjects {
            round.report(Finding::new(&summary).labels(&labels).advice(
                "Find the broker that is down or slow: \
                `kafka-topics.sh --describe --under-replicated-partitions` shows it.",
            ));
        }
        return Ok(());
    }
    // The findings that name the brokers take the place of one that names none.
    if unnamed_is_firing {
        round.withdraw(Labels::NONE);
    }
    keep_brokers_not_seen(round, &missing);
    for row in &missing {
        let broker = row.label("broker");
        let summary = format!(
            "Broker {broker} is out of sync for {} led here{}",
            human::count(row.value, "partition"),
            if missing.len() == 1 { &topics } else { "" }
        );
        round.report(Finding::new(summary).label("broker", broker).advice(format!(
            "Check broker {broker}. It is down, has lost a log dir, or cannot keep up. Do not stop \
            another broker until it is back in sync."
        )));
    }
    Ok(())
}

/// A partition whose replication factor equals the minimum is always at it, so it does not count.
fn partitions_at_risk(round: &Round) -> Result<Vec<Row>, Unknown> {
    if count(round, UNDER_REPLICATED)? == 0.0 || count(round, AT_MIN_ISR)? == 0.0 {
        return Ok(Vec::new());
    }
    let short = round.query(IS_UNDER_REPLICATED).above(0).rows()?;
    let short: BTreeSet<_> = short.into_iter().map(|row| row.labels).collect();
    let mut at_risk = round.query(IS_AT_MIN_ISR).above(0).rows()?;
    at_risk.retain(|row| short.contains(&row.labels));
    let is_complete = |name| round.query(name).answer().is_complete();
    if at_risk.is_empty() && !(is_complete(IS_UNDER_REPLICATED) && is_complete(IS_AT_MIN_ISR)) {
        return Err(Unknown::new("only some of the partitions could be read"));
    }
    Ok(at_risk)
}

fn at_min_isr(_: &ReplicaHealth, round: &Round) -> Judged {
    let (at_risk, earlier) = (partitions_at_risk(round)?, round.alerts());
    if at_risk.is_empty() {
        // A partition that fell below the minimum has not recovered. `under-min-isr` reports it.
        if !earlier.is_empty() && count(round, UNDER_MIN_ISR)? > 0.0 {
            withdraw_all(round);
            return Ok(());
        }
        return withdraw_unless_running(round);
    }
    let missing = missing_brokers(round);
    let names_are_known = !missing.is_empty() && round.query(OUT_OF_SYNC).answer().is_complete();
    let labels = match (&missing[..], earlier.last()) {
        (_, Some(alert)) if !names_are_known => alert.labels.clone(),
        ([only], _) if names_are_known => only.labels.only(["broker"]),
        _ => Labels::NONE,
    };
    for replaced in earlier.into_iter().filter(|alert| alert.labels != labels) {
        round.withdraw(replaced.labels);
    }
    let summary = format!(
        "One more lost replica stops writes to {} led here{}{}",
        human::count(at_risk.len() as f64, "partition"),
        in_topics(&at_risk),
        out_of_sync_clause(&missing)
    );
    round.report(Finding::new(summary).labels(&labels).advice(
        "These partitions are at min.insync.replicas. Bring the missing replica back. Do not stop another broker.",
    ));
    Ok(())
}

/// The finding has no `broker` label, so a silence for one absent broker cannot mute it.
fn under_min_isr(_: &ReplicaHealth, round: &Round) -> Judged {
    let partitions = count(round, UNDER_MIN_ISR)?;
    if partitions == 0.0 {
        return withdraw_unless_running(round);
    }
    let summary = format!(
        "Writes with acks=all are refused by {} led here{}{}",
        human::count(partitions, "partition"),
        in_topics(&round.query(IS_UNDER_MIN_ISR).above(0).answer().seen()),
        out_of_sync_clause(&missing_brokers(round))
    );
    round.report(match count(round, UNDER_REPLICATED) {
        Ok(0.0) => Finding::new(summary).cause("too-few-replicas").advice(
            "No replica is missing: min.insync.replicas is above the replication factor. \
                Add replicas, or lower it for these topics.",
        ),
        _ => Finding::new(summary).cause("replicas-lost").advice(
            "Bring the missing brokers back. A lower min.insync.replicas lets writes \
                through, but you may then lose them.",
        ),
    });
    Ok(())
}

fn offline_partitions(_: &ReplicaHealth, round: &Round) -> Judged {
    // Only the active controller counts them. After a change, the new controller's agent reports.
    let Some(partitions) = round.query(OFFLINE).value()? else {
        withdraw_all(round);
        return Ok(());
    };
    if partitions > 0.0 {
        let summary = format!(
            "There is no leader for {}, so reads and writes fail there",
            human::count(partitions, "partition")
        );
        round.report(Finding::new(summary).advice(
            "Start the brokers that were last in sync: `kafka-topics.sh --describe \
            --unavailable-partitions` names them. An unclean election loses data, so try it last.",
        ));
    }
    Ok(())
}

/// A broker that stops gives up its partitions, whatever state they are in.
fn withdraw_unless_running(round: &Round) -> Judged {
    if !round.alerts().is_empty() && !node::is_running(round)? {
        withdraw_all(round);
    }
    Ok(())
}

/// A broker that is not in an incomplete list may still be missing. Returns whether a finding names
/// such a broker.
fn keep_brokers_not_seen(round: &Round, missing: &[Row]) -> bool {
    if round.query(OUT_OF_SYNC).answer().is_complete() {
        return false;
    }
    let mut not_seen = round.alerts();
    not_seen.retain(|alert| {
        alert.labels != Labels::NONE && missing.iter().all(|row| row.labels != alert.labels)
    });
    for alert in &not_seen {
        round.undecided(&alert.labels, "the brokers that are out of sync could not all be read");
    }
    !not_seen.is_empty()
}

/// The result is empty without `[kafka]`.
pub(crate) fn missing_brokers(round: &Round) -> Vec<Row> {
    round.query(OUT_OF_SYNC).above(0).answer().seen()
}

fn out_of_sync_clause(missing: &[Row]) -> String {
    let brokers = human::list(missing.iter().map(|row| row.label("broker")), 5);
    match missing.len() {
        0 => String::new(),
        1 => format!("; broker {brokers} is out of sync"),
        _ => format!("; brokers {brokers} are out of sync"),
    }
}

fn in_topics(partitions: &[Row]) -> String {
    let topics: BTreeSet<_> = partitions.iter().map(|row| row.label("topic")).collect();
    if topics.is_empty() {
        return String::new();
    }
    format!(" (in {})", human::list(topics, NAMED_TOPICS))
}
