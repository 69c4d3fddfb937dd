//! Finds a broker whose JVM answers but serves no requests. It still sends heartbeats, so the
//! controller does not move its partitions.

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, instant_rule, node, this_broker};

const SERVING: &str = "kafka.broker.serving";
const HANDLER_IDLE: &str = "kafka.request_handler.idle";
const REQUESTS: &str = "kafka.request.completed";

/// On a combined node before Kafka 4.2 the idle share is a difference, so it is never exactly 0.
const NO_IDLE: f64 = 0.1;

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([SERVING, HANDLER_IDLE]);
    policy.reads([REQUESTS]);
    instant_rule(policy, "broker-stuck", broker_stuck)
        .summary("This broker runs, but answers no requests");
}

fn broker_stuck(_: &ReplicaHealth, round: &Round) -> Judged {
    let serving = round.query(SERVING).value();
    if serving == Ok(Some(1.0)) {
        return Ok(());
    }
    if !node::is_running(round)? {
        return node::keep_findings_until_running(round);
    }
    // A node that is only a controller has no such counts.
    let answered = round.query(REQUESTS).rate().over(round.interval()).value()?;
    if answered != Some(0.0) {
        return Ok(());
    }
    let idle = round.query(HANDLER_IDLE).value();
    let (cause, evidence) = if matches!(idle, Ok(Some(idle)) if idle < NO_IDLE) {
        ("handlers-blocked", "no request handler is free")
    } else if serving == Ok(Some(0.0)) {
        ("listener-silent", "its listener does not answer the agent")
    } else {
        return serving.and(idle).map(drop);
    };
    let who = round.node().id.map_or("This broker".into(), |id| format!("Broker {id}"));
    let summary = format!("{who} runs, but answers no produce or fetch request, and {evidence}");
    round.report(Finding::new(summary).labels(&this_broker(round)).cause(cause).advice(
        "Take a thread dump to see what its threads wait for, and check its disks and ZooKeeper. \
        If a disk hangs, kill the broker, so that other replicas take over its partitions.",
    ));
    Ok(())
}
