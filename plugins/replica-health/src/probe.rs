//! Finds a broker that counts as alive, but on which a record cannot be written and read back.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

use crate::{ReplicaHealth, count, node, partitions::UNDER_REPLICATED, rule, stuck};

const UP: &str = "kafka.probe.up";
const DURATION: &str = "kafka.probe.duration";
const FAILURE_TIME: &str = "kafka.probe.failure.time";

const UNREACHABLE: &str = "unreachable";
const NO_ANSWER: &str = "no-answer";
const NOT_REPLICATED: &str = "not-replicated";

/// Kafka takes up to 45 s to drop a follower that has stalled. Until then, that one is at fault.
const WINDOWS_FOR_FOLLOWERS: u32 = 3;

pub(crate) fn describe(policy: &mut Manifest<ReplicaHealth>) {
    policy.reads_latest([UP, DURATION, FAILURE_TIME]);
    rule(policy, "probe-failing", probe_failing)
        .summary("A record cannot be written to a broker and read back")
        .window(seconds(20))
        .caused_by_absence();
}

fn probe_failing(_: &ReplicaHealth, round: &Round) -> Judged {
    // A broker that could not be probed must not keep the finding of another from resolving.
    let failures = round.query(FAILURE_TIME).answer();
    let is_complete = failures.is_complete();
    if !is_complete {
        round.undecided([("series", FAILURE_TIME)], "not every broker could be probed");
    }
    let failures = failures.seen();
    if failures.is_empty() && round.alerts().is_empty() {
        return Ok(());
    }
    if !node::is_running(round)? {
        return node::keep_findings_until_running(round);
    }
    let probes = Probes {
        here: round.node().id.map(|id| id.to_string()).unwrap_or_default(),
        failures,
        is_complete,
        timed: round.query(DURATION).answer().seen(),
    };
    for row in &probes.failures {
        let labels = row.labels.only(["broker"]);
        if let Err(unknown) = probes.judge(round, row) {
            round.undecided(labels, &unknown.to_string());
        }
    }
    probes.end_findings(round);
    Ok(())
}

struct Probes {
    here: String,
    failures: Vec<Row>,
    is_complete: bool,
    /// The steps of the probes that did not fail.
    timed: Vec<Row>,
}

impl Probes {
    fn judge(&self, round: &Round, failure: &Row) -> Judged {
        let (broker, cause) = (failure.label("broker"), failure.label("cause"));
        let labels = failure.labels.only(["broker"]);
        let windows = if cause == NOT_REPLICATED { WINDOWS_FOR_FOLLOWERS } else { 1 };
        if failure.value < (round.window() * windows).as_secs_f64() && !round.is_firing(&labels) {
            return Ok(());
        }
        let mut evidence = String::new();
        if broker == self.here {
            // A wrong `kafka.bootstrap` is refused in the same way, and `blind` reports that.
            if cause == UNREACHABLE {
                return Err(Unknown::new("the agent cannot connect to kafka.bootstrap"));
            }
            if stuck::is_stuck(round) {
                round.withdraw(labels);
                return Ok(());
            }
        } else if is_about_the_network(cause) {
            evidence = self.proof_of_own_network(round, broker)?;
        }
        let time = human::duration(Duration::from_secs(failure.value as u64));
        let (what, advice) = explanation(cause, broker == self.here);
        let summary = format!("Probes of broker {broker} have failed for {time}: {what}{evidence}");
        round.report(Finding::new(summary).labels(&labels).cause(cause).advice(advice));
        Ok(())
    }

    /// An agent that reaches nobody cannot tell who is at fault.
    fn proof_of_own_network(&self, round: &Round, suspect: &str) -> Result<String, Unknown> {
        let is_third = |row: &&Row| ![&*self.here, suspect].contains(&row.label("broker"));
        let answered = self.failures.iter().filter(|row| !is_about_the_network(row.label("cause")));
        if let Some(row) = self.timed.iter().chain(answered).find(is_third) {
            return Ok(format!(", although broker {} answers", row.label("broker")));
        }
        // With only two brokers, the suspect itself shows that this host can be reached.
        let has_no_third = self.is_complete && !self.failures.iter().any(|row| is_third(&row));
        let passes_here = self.timed.iter().any(|row| row.label("broker") == self.here);
        if has_no_third && passes_here && count(round, UNDER_REPLICATED)? == 0.0 {
            return Ok(", although it copies this broker's replicas".into());
        }
        Err(Unknown::new("no other broker answers the probes, so check this host's network"))
    }

    /// A finding resolves only on a probe that has passed the step which failed.
    fn end_findings(&self, round: &Round) {
        let passed = round.query(UP).above(0).answer().seen();
        for alert in round.alerts() {
            let has = |rows: &[Row]| rows.iter().any(|row| row.labels.includes(&alert.labels));
            let was_unreached = alert.cause.as_deref().is_some_and(is_about_the_network);
            if has(&self.failures) || has(&passed) || (was_unreached && has(&self.timed)) {
                continue;
            }
            if self.is_complete {
                // The broker has left the cluster or leads nothing, or other agents probe it now.
                round.withdraw(alert.labels);
            } else {
                round.undecided(alert.labels, "that broker could not be probed");
            }
        }
    }
}

fn is_about_the_network(cause: &str) -> bool {
    [UNREACHABLE, NO_ANSWER].contains(&cause)
}

fn explanation(cause: &str, is_here: bool) -> (&'static str, &'static str) {
    match cause {
        NO_ANSWER if is_here => (
            "its listener does not answer on its own host",
            "Check this host's firewall, and take a thread dump to see what the listener's network \
            threads wait for. A controlled shutdown moves its partitions to other brokers.",
        ),
        NO_ANSWER => (
            "its advertised address does not answer",
            "Check the firewalls and load balancers in front of that listener, and whether the \
            broker is frozen. A controlled shutdown moves its partitions to other brokers.",
        ),
        UNREACHABLE => (
            "its advertised address takes no connection",
            "Check its advertised.listeners, the DNS entry, and the firewalls and load balancers \
            in front of it. `brokerguard status` on this host has the error.",
        ),
        NOT_REPLICATED => (
            "it takes the record, but its followers neither copy it nor leave the ISR",
            "Writes with acks=all wait too. Check its followers, and check that it can reach the \
            controller, without which it cannot drop a follower.",
        ),
        "read-failed" => (
            "it takes the record, but does not return it",
            "Check its disks and its log. `brokerguard status` on this host has the error.",
        ),
        _ => (
            "it answers, but does not take the record",
            "Check its disks and its log. `brokerguard status` on this host has the error.",
        ),
    }
}
