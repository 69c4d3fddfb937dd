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

pub(crate) fn is_stuck(round: &Round) -> bool {
    matches!(diagnose(round), Ok(Some(_)))
}

/// Returns the cause and its evidence, if a running broker is stuck.
fn diagnose(round: &Round) -> Result<Option<(&'static str, &'static str)>, Unknown> {
    let serving = round.query(SERVING).value();
    if serving == Ok(Some(1.0)) {
        return Ok(None);
    }
    // A node that is only a controller has no such counts.
    let answered = round.query(REQUESTS).rate().over(round.interval()).value()?;
    if answered != Some(0.0) {
        return Ok(None);
    }
    let idle = round.query(HANDLER_IDLE).value();
    if matches!(idle, Ok(Some(idle)) if idle < NO_IDLE) {
        Ok(Some(("handlers-blocked", "no request handler is free")))
    } else if serving == Ok(Some(0.0)) {
        Ok(Some(("listener-silent", "its listener does not answer the agent")))
    } else {
        serving.and(idle).map(|_| None)
    }
}

fn broker_stuck(_: &ReplicaHealth, round: &Round) -> Judged {
    if round.query(SERVING).value() == Ok(Some(1.0)) {
        return Ok(());
    }
    if !node::is_running(round)? {
        return node::keep_findings_until_running(round);
    }
    let Some((cause, evidence)) = diagnose(round)? else { return Ok(()) };
    let who = round.node().id.map_or("This broker".into(), |id| format!("Broker {id}"));
    let summary = format!("{who} runs, but answers no produce or fetch request, and {evidence}");
    round.report(Finding::new(summary).labels(&this_broker(round)).cause(cause).advice(
        "Take a thread dump to see what its threads wait for, and check its disks and ZooKeeper. \
        If a disk hangs, kill the broker, so that other replicas take over its partitions.",
    ));
    Ok(())
}
