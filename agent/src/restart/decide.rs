//! Decides the answer from the facts.

use std::collections::BTreeSet;

use super::{
    Answer, Facts, Gate, Replica,
    gather::GatherError,
    remote_metadata::TOPIC,
    stop::{self, Question},
    words::{count, describe_partitions, list},
};
use crate::model::Health;

pub(super) const APPLIED_UNKNOWN: &str = "JMX does not show which metadata the node has applied; add org.apache.kafka.common.metrics.JmxReporter to its metric.reporters, and check its metrics.jmx.exclude";

/// The reasons for each possible answer.
#[derive(Default)]
pub(super) struct Reasons {
    pub no: Vec<String>,
    pub unknown: Vec<String>,
    pub yes: Vec<String>,
    /// They go with a yes, and do not change it.
    pub warnings: Vec<String>,
    /// The nodes whose absence is a reason for a no.
    pub awaited: BTreeSet<i32>,
}

pub(super) fn without_facts(error: GatherError, gate: &Gate) -> Answer {
    use GatherError::{NoZooKeeper, NodeDown, Starting, Stopping};
    let summary = match error {
        // A node that is not running is not ready, and cannot show what stopping it would do.
        NodeDown(_) | Starting | Stopping if *gate == Gate::Ready => "the node is not ready".into(),
        // No leader can move and no ISR can change until the session is back.
        NoZooKeeper(id) => format!("node {id} is not {}", goal(gate)),
        _ => return Answer::unknown(error),
    };
    let reasons = vec![error.to_string()];
    Answer { verdict: Health::Critical, summary, reasons, warnings: Vec::new() }
}

fn goal(gate: &Gate) -> &'static str {
    match gate {
        Gate::SafeToStop { .. } | Gate::RackSafeToStop { .. } => "safe to stop",
        Gate::Ready => "ready",
    }
}

pub(super) fn answer(facts: &Facts, question: &Question) -> Answer {
    let (id, gate) = (facts.id, question.gate);
    if let Some(broker) = &facts.broker {
        let seen = broker.replicas.iter().filter(|it| it.partition.replicas.contains(&id)).count();
        if seen < broker.count {
            return Answer::unknown(format!(
                "the agent sees {seen} of the {} replicas on broker {id}; if no topic is being deleted, allow the agent Describe on every topic",
                broker.count
            ));
        }
    }
    let Reasons { no, unknown, yes, mut warnings, .. } = match gate {
        Gate::SafeToStop { except } | Gate::RackSafeToStop { except, .. } => {
            stop::reasons(facts, except, question)
        }
        Gate::Ready => ready(facts),
    };
    let goal = goal(gate);
    let subject = match gate {
        Gate::RackSafeToStop { rack, .. } => format!("rack {rack}"),
        Gate::SafeToStop { .. } | Gate::Ready => format!("node {id}"),
    };
    let (verdict, summary, reasons) = if !no.is_empty() {
        (Health::Critical, format!("{subject} is not {goal}"), [no, unknown].concat())
    } else if !unknown.is_empty() {
        (Health::Unknown, format!("cannot tell if {subject} is {goal}"), unknown)
    } else {
        (Health::Ok, format!("{subject} is {goal}"), yes)
    };
    if verdict != Health::Ok {
        warnings.clear();
    }
    Answer { verdict, summary, reasons, warnings }
}

pub(super) fn lost_vote(id: i32) -> String {
    format!(
        "node {id} is only an observer, because its metadata directory is new; replace the old voter with kafka-metadata-quorum.sh remove-controller and add-controller"
    )
}

fn ready(facts: &Facts) -> Reasons {
    let id = facts.id;
    let mut reasons = Reasons::default();
    if let Some(quorum) = &facts.quorum {
        if quorum.has_lost_its_vote(id) {
            reasons.no.push(lost_vote(id));
        } else if !quorum.is_fetching(id) || quorum.unapplied() > Some(0) {
            reasons.no.push("it has not caught up with the cluster's metadata".into());
        } else if quorum.unapplied().is_none() {
            reasons.unknown.push(APPLIED_UNKNOWN.into());
        } else {
            reasons.yes.push("it has caught up with the cluster's metadata".into());
        }
    }
    let Some(broker) = &facts.broker else { return reasons };
    if !broker.registered {
        reasons.no.push("the cluster does not list it as a live broker".into());
    }

    let (new, own): (Vec<_>, Vec<_>) = broker.replicas.iter().partition(|replica| replica.is_new);
    let out = own.iter().copied().filter(|Replica { partition, .. }| {
        partition.leader.is_none() || !partition.isr.contains(&id)
    });
    if let Some(partitions) = describe_partitions(&out.collect::<Vec<_>>()) {
        reasons.no.push(format!("it is out of sync in {partitions}"));
    }
    reasons.yes.push(format!("it is in sync in {}", count(own.len())));
    if let Some(partitions) = describe_partitions(&new) {
        reasons.yes.push(format!("a reassignment is still adding it to {partitions}"));
    }

    let lags = &broker.metadata_lag;
    let unread: Vec<_> = lags.iter().filter(|(_, lag)| lag.is_none()).map(|(at, _)| at).collect();
    if !unread.is_empty() {
        reasons.unknown.push(format!(
            "it shows no progress yet in partition {} of {TOPIC}; if this continues, check its log",
            list(unread)
        ));
    }
    let behind: f64 = lags.values().flatten().sum();
    if behind > 0.0 {
        reasons.no.push(format!("it still has to read {behind} records of {TOPIC}"));
    } else if !lags.is_empty() {
        reasons.yes.push(format!("it has read {TOPIC} to its end"));
    }
    reasons
}
