//! Finds followers that are in trouble before they fall out of sync for good.

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, count, node, rule, this_broker};

pub(crate) const ISR_CHANGES: &str = "kafka.isr.operation.count";
const MAX_LAG: &str = "kafka.max.lag";

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads([ISR_CHANGES, MAX_LAG]);
    rule(policy, "isr-churn", isr_churn)
        .summary("Followers keep leaving and rejoining the in-sync sets led here")
        .never_muted()
        .severity(Severity::Warning);
    rule(policy, "replica-lagging", replica_lagging)
        .summary("This broker is a slow follower, and is not catching up")
        .severity(Severity::Warning);
}

/// One restart shrinks and expands the ISR of many partitions, so this counts cycles instead.
fn isr_churn(settings: &ReplicaHealth, round: &Round) -> Judged {
    let (mut changes, mut shrinks) = (Vec::new(), 0.0);
    let (rows, firing) = (round.query(ISR_CHANGES).points().rows()?, round.is_firing([]));
    for row in &rows {
        let expands = row.label("operation") == "expand";
        for pair in row.points.windows(2).filter(|pair| pair[1].value > pair[0].value) {
            changes.push((pair[1].at, expands));
            shrinks += if expands { 0.0 } else { pair[1].value - pair[0].value };
        }
    }
    changes.sort_unstable();
    let cycles =
        changes.windows(2).filter(|pair| matches!(pair, [(_, false), (_, true)])).count() as u32;
    // With steady flapping, the number of cycles in the window varies by one.
    let enough = settings.churn_cycles - u32::from(firing);
    if cycles >= enough {
        let summary = format!(
            "Followers left and rejoined {} in {}, with {} in all",
            human::count(cycles.into(), "time"),
            human::duration(round.window()),
            human::count(shrinks, "shrink")
        );
        round.report(Finding::new(summary).advice(
            "Search this broker's log for \"Shrinking ISR\" to find the follower. Check both \
            brokers for GC pauses, a slow disk or a full link before you raise \
            replica.lag.time.max.ms.",
        ));
    } else if firing && !rows.iter().all(|row| covers_the_window(round, row)) {
        return Err(Unknown::new("too little history of the in-sync sets"));
    }
    Ok(())
}

/// Several cycles inside a gap in the history would count as one.
fn covers_the_window(round: &Round, row: &Row) -> bool {
    let longest_gap = (round.window() / 10).max(round.interval() * 2);
    let start = round.now().saturating_sub(round.window());
    let times = || row.points.iter().map(|point| point.at);
    let mut gaps = [start].into_iter().chain(times()).zip(times());
    row.span >= round.window() && gaps.all(|(from, to)| to.saturating_sub(from) <= longest_gap)
}

/// A new replica, or one on a restarted broker, is also far behind. But its lag falls in most
/// rounds, even while one reassignment follows another.
fn replica_lagging(settings: &ReplicaHealth, round: &Round) -> Judged {
    let firing = round.is_firing([]);
    let limit = f64::from(settings.follower_lag) / if firing { 2.0 } else { 1.0 };
    if count(round, MAX_LAG)? <= limit {
        return node::keep_findings_until_running(round);
    }
    let Some(lag) = round.query(MAX_LAG).points().rows()?.pop() else { return Ok(()) };
    if lag.span < round.window() {
        return if firing { Err(Unknown::new("too little history of the lag")) } else { Ok(()) };
    }
    let first = lag.points.first().map_or(lag.value, |point| point.value);
    let gains = lag.points.windows(2).filter(|pair| pair[1].value < pair[0].value).count();
    let mostly_gains = gains * 3 > lag.points.len().saturating_sub(1) * 2;
    let catching_up = mostly_gains || lag.value < first * if firing { 0.5 } else { 1.0 };
    if !catching_up && lag.points.iter().all(|point| point.value > limit) {
        let summary = format!(
            "A follower here is {} behind its leader; {} ago it was {}",
            human::count(lag.value, "record"),
            human::duration(round.window()),
            human::number(first)
        );
        round.report(Finding::new(summary).labels(&this_broker(round)).advice(
            "Check this broker's disk and link. Check whether a reassignment left \
            follower.replication.throttled.rate set. Otherwise raise num.replica.fetchers.",
        ));
    }
    Ok(())
}
