//! The `leader-skew` rule. It is meant for dashboards, and never pages.

use brokerguard_sdk::prelude::*;

use crate::{Capacity, REASSIGNMENT, REPLICATION, rule};

pub(crate) const LEADERS: &str = "kafka.partition.leader.count";
pub(crate) const REPLICAS: &str = "kafka.partition.count";
pub(crate) const FAIR_LEADERS: &str = "kafka.capacity.leader.fair";
pub(crate) const FAIR_REPLICAS: &str = "kafka.capacity.replica.fair";

const ELECT: &str = "Run kafka-leader-election --election-type preferred --all-topic-partitions. If that changes nothing, reorder replicas with kafka-reassign-partitions, which copies no data.";
const REASSIGN: &str = "Kafka never moves replicas by itself, not even to a new broker. Spread them with kafka-reassign-partitions, and use its --throttle option.";
const SPREAD: &str = "A few partitions carry most of the load. Find their topics in kafka.topic.io. Then spread their leaders, add partitions, or choose a better key.";

pub(crate) fn describe(policy: &mut Manifest<Capacity>) {
    policy.reads([LEADERS, REPLICAS]);
    policy.reads_latest([FAIR_LEADERS, FAIR_REPLICAS]);
    let summary = "This broker has much more, or much less, than its share";
    rule(policy, "leader-skew", judge).summary(summary).severity(Severity::Info);
}

fn judge(policy: &Capacity, round: &Round) -> Judged {
    count(policy, round, "leader", [LEADERS, FAIR_LEADERS], ELECT)?;
    count(policy, round, "replica", [REPLICAS, FAIR_REPLICAS], REASSIGN)?;
    traffic(policy, round)
}

fn count(
    policy: &Capacity,
    round: &Round,
    noun: &str,
    [own, fair]: [&str; 2],
    advice: &str,
) -> Judged {
    let measure = format!("{noun}s");
    let labels = Labels::NONE.with("measure", &measure);
    let Some(count) = round.query(own).points().rows()?.pop() else { return Ok(()) };
    let firing = round.is_firing(&labels);
    let (fair, comparison) = match round.query(fair).answer() {
        Answer::Values { rows, .. } => {
            let fair = rows.first().map_or(count.value, |row| row.value);
            (fair, format!("where {} would be fair", human::number(fair.round())))
        }
        // With JMX alone the fair share is unknown, but leading nothing is certainly too little.
        Answer::Absent if own == LEADERS && count.value == 0.0 => {
            let replicas = round.query(REPLICAS).value()?.unwrap_or_default();
            (replicas, format!("among its {}", human::count(replicas, "replica")))
        }
        Answer::Unreadable if firing => {
            round.undecided(labels, "the cluster could not be counted");
            return Ok(());
        }
        Answer::Absent if firing => {
            round.withdraw(labels);
            return Ok(());
        }
        // This rule is only a hint, so it must not make the broker's health unknown.
        _ => return Ok(()),
    };
    let allowed =
        (fair * policy.skew).max(policy.skew_partitions.into()) * policy.limit_factor(firing);
    let throughout = count.points.iter().all(|point| (point.value - fair).abs() > allowed);
    if throughout && (firing || count.span >= round.window()) {
        let summary = format!("This broker has {}, {comparison}", human::count(count.value, noun));
        round.report(Finding::new(summary).labels(&labels).cause(measure).advice(advice));
    }
    Ok(())
}

/// A cluster replicates as much in as out, and so does a broker with an even load.
fn traffic(policy: &Capacity, round: &Round) -> Judged {
    let labels = Labels::from([("measure", "traffic")]);
    let firing = round.is_firing(&labels);
    let steady = |way| -> Result<Option<f64>, Unknown> {
        let all = round.query(REPLICATION).matching("direction", way).rate().answer().seen().pop();
        let moved = round.query(REASSIGNMENT).matching("direction", way).rate().answer();
        if firing && !moved.is_complete() {
            return Err(Unknown::new("the traffic of reassignments could not be read"));
        }
        let moved = moved.sum().unwrap_or_default();
        match all {
            None if firing => Err(Unknown::new("replication could not be read")),
            Some(all) if firing || all.span >= round.window() => {
                Ok(Some((all.value - moved).max(0.0)))
            }
            _ => Ok(None),
        }
    };
    let Some((sent, received)) = steady("out")?.zip(steady("in")?) else { return Ok(()) };
    let limit = (sent.min(received) * policy.traffic_skew).max(policy.traffic_floor.bytes());
    if sent.max(received) > limit * policy.limit_factor(firing) {
        let summary = format!(
            "This broker sends {} to followers and receives {} from leaders. With an even load, the two rates are similar",
            human::rate(sent),
            human::rate(received)
        );
        round.report(Finding::new(summary).labels(&labels).cause("traffic").advice(SPREAD));
    }
    Ok(())
}
