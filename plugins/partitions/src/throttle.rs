//! The `replication-throttled` rule: a throttle is left behind after a reassignment.

use std::collections::BTreeSet;

use brokerguard_sdk::prelude::*;

use crate::{Partitions, lasted, rule};

pub(crate) const RATE: &str = "kafka.replication.throttle";
pub(crate) const THROTTLED: &str = "kafka.topic.replication.throttled";
pub(crate) const REASSIGNING: &str = "kafka.cluster.reassigning";

const IDLE: &str = "throttle idle";
const ADVICE: &str = "A replica that falls out of sync, as after a restart, can catch up only at \
    this rate. Run `kafka-reassign-partitions.sh --verify` with the plan of the last reassignment. \
    Without the plan, use kafka-configs.sh to delete leader.replication.throttled.rate and \
    follower.replication.throttled.rate from the brokers, and leader.replication.throttled.replicas \
    and follower.replication.throttled.replicas from the topics.";

pub(crate) fn describe(policy: &mut Manifest<Partitions>) {
    policy.reads_latest([RATE, THROTTLED, REASSIGNING]);
    policy.may(ActionKind::ClearReplicationThrottle);
    // Tools keep the throttle between the steps of a move, and people need time to verify one.
    rule(policy, "replication-throttled", judge)
        .summary("A replication throttle is set, and nothing is being reassigned")
        .window(hours(1));
}

fn judge(_: &Partitions, round: &Round) -> Judged {
    let mut rates = round.query(RATE).rows()?;
    let mut topics = Vec::new();
    if !rates.is_empty() {
        // A rate slows only the replicas that a topic lists for the same direction.
        let is_alike = |a: &Row, b: &Row| a.label("direction") == b.label("direction");
        topics = round.query(THROTTLED).above(0).rows()?;
        topics.retain(|topic| rates.iter().any(|rate| is_alike(rate, topic)));
        rates.retain(|rate| topics.iter().any(|topic| is_alike(rate, topic)));
    }
    let is_idle = !rates.is_empty() && {
        let reassigning = round.query(REASSIGNING).value()?;
        reassigning.ok_or_else(|| Unknown::new(format!("{REASSIGNING} has no value")))? == 0.0
    };
    let Some(idle) = lasted(round, IDLE, is_idle) else { return Ok(()) };
    // A finding survives any stop of the agent, but the time since the last reassignment may not.
    if idle < round.window() && !round.is_firing([]) {
        return Ok(());
    }

    let rate = |row: &Row| format!("{} {}", human::rate(row.value), row.label("direction"));
    let names: BTreeSet<_> = topics.iter().map(|row| row.label("topic")).collect();
    let summary = format!(
        "Replication of {} is limited to {}, but nothing has been reassigned for at least {}",
        human::list(names, 3),
        human::list(rates.iter().map(rate), 2),
        human::duration(idle.max(round.window())),
    );
    round.wish(Wish::clear_replication_throttle().because(&summary));
    round.report(Finding::new(summary).advice(ADVICE));
    Ok(())
}
