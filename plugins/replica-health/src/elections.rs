//! The `unclean-election` rule.

use std::time::Duration;

use brokerguard_sdk::{Point, Query, prelude::*};

use crate::{ReplicaHealth, partitions::OFFLINE, rule};

const UNCLEAN_ELECTIONS: &str = "kafka.unclean.election.rate";
const BROKERS: &str = "kafka.controller.broker.count";
const HEARTBEAT_TIMEOUTS: &str = "kafka.controller.heartbeat.timeouts";

/// An election and the loss of its broker can appear this far apart, because a broker that shuts
/// down gives up its partitions before it is fenced.
const SAME_INCIDENT: Duration = Duration::from_secs(60);

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads([UNCLEAN_ELECTIONS, OFFLINE, BROKERS, HEARTBEAT_TIMEOUTS]);
    rule(policy, "unclean-election", unclean_election)
        .summary("A replica that was not in sync became leader")
        .never_muted()
        .hold(Duration::ZERO);
}

fn unclean_election(_: &ReplicaHealth, round: &Round) -> Judged {
    let elections = round.query(UNCLEAN_ELECTIONS).increase().value()?.unwrap_or_default();
    if elections == 0.0 {
        return Ok(());
    }
    let counted = format!(
        "{} in the last {}",
        human::count(elections, "unclean leader election"),
        human::duration(round.window())
    );
    let has_paged =
        round.alerts().iter().any(|alert| alert.cause.as_deref() != Some("reassignment"));
    if counts_reassignments(round) && !has_paged && no_leader_was_lost(round) {
        let summary = format!(
            "Kafka counts {counted}, but no broker was lost and no partition was offline. \
            Before 4.1 it also counts the end of a reassignment"
        );
        round.report(Finding::new(summary).cause("reassignment").severity(Severity::Info).advice(
            "If partitions were being moved, do nothing. Otherwise, or if a log dir has just \
            failed, search the controller's log for UNCLEAN.",
        ));
    } else {
        let summary = format!("{counted}; acknowledged records may be lost");
        let advice = format!(
            "{} Notify their owners, and check where unclean.leader.election.enable is on.",
            where_to_look(round)
        );
        round.report(Finding::new(summary).advice(advice));
    }
    Ok(())
}

/// Kafka's metrics do not name the partitions. Only the controller's logs do.
fn where_to_look(round: &Round) -> &'static str {
    if round.node().zookeeper {
        "To find the partitions, search state-change.log on this node for \"from OfflinePartition to \
        OnlinePartition\". Look for a leader that was not in sync before."
    } else {
        "To find the partitions, search controller.log on this node for \"UNCLEAN partition change\"."
    }
}

/// Kafka also counts a new replica that joins the ISR and becomes leader in one step (KAFKA-19212).
fn counts_reassignments(round: &Round) -> bool {
    let node = round.node();
    node.kraft && node.release.is_some_and(|release| release < (4, 1))
}

/// A real unclean election follows the loss of a partition's last in-sync replica. If a series
/// cannot be read, such a loss is possible.
fn no_leader_was_lost(round: &Round) -> bool {
    let (Some(elections), Some(timeouts), Some(fenced), Some(offline)) = (
        history(round.query(UNCLEAN_ELECTIONS)),
        history(round.query(HEARTBEAT_TIMEOUTS)),
        history(round.query(BROKERS).matching("state", "fenced")),
        history(round.query(OFFLINE)),
    ) else {
        return false;
    };
    let leaderless = offline.iter().filter(|point| point.value > 0.0).map(|point| point.at);
    let losses: Vec<_> = rises(&timeouts).chain(rises(&fenced)).chain(leaderless).collect();
    let near = SAME_INCIDENT + round.interval();
    !rises(&elections).any(|election| losses.iter().any(|loss| loss.abs_diff(election) <= near))
}

/// Returns the points of a single series, or `None` if it cannot be read.
fn history(query: Query) -> Option<Vec<Point>> {
    match query.points().answer() {
        Answer::Values { mut rows, partial: false, .. } => rows.pop().map(|row| row.points),
        Answer::Absent => Some(Vec::new()),
        _ => None,
    }
}

fn rises(points: &[Point]) -> impl Iterator<Item = Duration> {
    points.windows(2).filter(|pair| pair[1].value > pair[0].value).map(|pair| pair[1].at)
}
