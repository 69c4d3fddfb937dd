//! Decides the answer from the facts.

use std::{collections::BTreeSet, fmt::Display};

use super::{
    Answer, BrokerFacts, Facts, Gate, MIN_ISR, Replica, gather::GatherError, quorum::QuorumFacts,
    remote_metadata::TOPIC,
};
use crate::{engine::Health, model::Glob};

const MAX_NAMED: usize = 5;
const APPLIED_UNKNOWN: &str = "JMX does not show which metadata the node has applied; add org.apache.kafka.common.metrics.JmxReporter to its metric.reporters, and check its metrics.jmx.exclude";

/// The reasons for each possible answer.
#[derive(Default)]
struct Reasons {
    no: Vec<String>,
    unknown: Vec<String>,
    yes: Vec<String>,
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
    Answer { verdict: Health::Critical, summary, reasons: vec![error.to_string()] }
}

fn goal(gate: &Gate) -> &'static str {
    match gate {
        Gate::SafeToStop { .. } => "safe to stop",
        Gate::Ready => "ready",
    }
}

pub(super) fn answer(facts: &Facts, gate: &Gate) -> Answer {
    let id = facts.id;
    if let Some(broker) = facts.broker.as_ref().filter(|it| it.replicas.len() < it.count) {
        return Answer::unknown(format!(
            "the agent sees {} of the {} replicas on broker {id}; if no topic is being deleted, allow the agent Describe on every topic",
            broker.replicas.len(),
            broker.count
        ));
    }
    let Reasons { no, unknown, yes } = match gate {
        Gate::SafeToStop { except } => safe_to_stop(facts, except),
        Gate::Ready => ready(facts),
    };
    let goal = goal(gate);
    let (verdict, summary, reasons) = if !no.is_empty() {
        (Health::Critical, format!("node {id} is not {goal}"), [no, unknown].concat())
    } else if !unknown.is_empty() {
        (Health::Unknown, format!("cannot tell if node {id} is {goal}"), unknown)
    } else {
        (Health::Ok, format!("node {id} is {goal}"), yes)
    };
    Answer { verdict, summary, reasons }
}

fn safe_to_stop(facts: &Facts, except: &[String]) -> Reasons {
    let id = facts.id;
    let mut reasons = Reasons::default();
    if let Some(broker) = &facts.broker {
        let quorum = facts.quorum.as_ref();
        if !broker.registered || quorum.is_some_and(|quorum| !quorum.is_fetching(id)) {
            reasons.unknown.push(format!(
                "broker {id} has lost contact with the controller, so its list of in-sync replicas may be out of date; check its log"
            ));
        }
        match quorum.map(QuorumFacts::unapplied) {
            None | Some(Some(0)) => {}
            Some(Some(records)) => reasons.unknown.push(format!(
                "broker {id} has not applied the last {records} records of metadata, so its list of in-sync replicas is out of date; check its log and its disks"
            )),
            Some(None) => reasons.unknown.push(APPLIED_UNKNOWN.into()),
        }
        check_replicas(id, broker, except, &mut reasons);
    }
    if let Some(quorum) = facts.quorum.as_ref().filter(|quorum| quorum.voter(id).is_some()) {
        let silent = facts.broker.as_ref().map(|broker| broker.silent(id)).unwrap_or_default();
        check_quorum(id, quorum, &silent, &mut reasons);
    }
    reasons
}

fn check_quorum(id: i32, quorum: &QuorumFacts, silent: &BTreeSet<i32>, reasons: &mut Reasons) {
    let voters = &quorum.latest.voters;
    let needed = voters.len() / 2 + 1;
    let others = voters.iter().filter(|voter| voter.id != id);
    let (healthy, behind): (Vec<_>, Vec<_>) = others.partition(|voter| quorum.is_proven(voter));
    let votes =
        format!("the quorum needs {needed} of {}, and would have {}", voters.len(), healthy.len());
    let unanswering =
        Vec::from_iter(healthy.iter().map(|voter| voter.id).filter(|id| silent.contains(id)));
    if voters.len() <= needed {
        reasons.no.push(format!("{votes}; it takes three voters or more to stop one safely"));
    } else if healthy.len() < needed {
        let behind = Vec::from_iter(behind.iter().map(|voter| voter.id));
        reasons.no.push(format!("{votes}; wait for voter {}", list(&behind)));
        let without_vote = behind.into_iter().filter(|&id| quorum.has_lost_its_vote(id));
        reasons.no.extend(without_vote.map(lost_vote));
    } else if healthy.len() - unanswering.len() < needed {
        reasons.unknown.push(format!(
            "the quorum would depend on voter {}, whose broker does not answer; check that broker",
            list(unanswering)
        ));
    } else {
        reasons.yes.push(votes);
    }
}

fn lost_vote(id: i32) -> String {
    format!(
        "node {id} is only an observer, because its metadata directory is new; replace the old voter with kafka-metadata-quorum.sh remove-controller and add-controller"
    )
}

fn check_replicas(id: i32, broker: &BrokerFacts, except: &[String], reasons: &mut Reasons) {
    let except: Vec<Glob> = except.iter().cloned().map(Glob::from).collect();
    let (excepted, checked): (Vec<_>, Vec<_>) =
        broker.replicas.iter().partition(|it| except.iter().any(|glob| glob.matches(&it.id.topic)));
    let [mut too_few_replicas, mut under_min_isr, mut on_silent_broker, mut min_isr_unknown] =
        [const { Vec::new() }; 4];
    let mut awaited = BTreeSet::<i32>::new();
    for replica @ Replica { partition, .. } in checked.iter().copied() {
        let others = Vec::from_iter(replica.others_in_sync(id));
        let min_isr = broker.min_isr(replica, &others);
        let answering = others.iter().filter(|peer| broker.peers.contains_key(peer)).count();
        // A replica whose setting is unknown may become the leader and need a higher min ISR.
        let assumed = min_isr.unwrap_or(replica.min_isr);
        if partition.replicas.len() <= assumed {
            too_few_replicas.push(replica);
        } else if others.len() < assumed {
            under_min_isr.push(replica);
            awaited
                .extend(partition.replicas.iter().filter(|it| **it != id && !others.contains(it)));
        } else if answering < assumed || (min_isr.is_none() && answering < others.len()) {
            on_silent_broker.push(replica);
        } else if min_isr.is_none() {
            min_isr_unknown.push(replica);
        }
    }
    if let Some(partitions) = describe_partitions(&under_min_isr) {
        let brokers = list(awaited);
        reasons.no.push(format!("{partitions} would be under min ISR; wait for broker {brokers}"));
    }
    if let Some(partitions) = describe_partitions(&too_few_replicas) {
        reasons.no.push(format!("{partitions} can never spare a replica, because min ISR needs them all; add replicas, lower {MIN_ISR} on the topic or on the brokers that may lead it, or accept the outage with --except TOPIC"));
    }
    if let Some(partitions) = describe_partitions(&on_silent_broker) {
        let silent = list(broker.silent(id));
        reasons.unknown.push(format!("{partitions} would depend on broker {silent}, which is listed as in sync but does not answer; check that broker"));
    }
    if let Some(partitions) = describe_partitions(&min_isr_unknown) {
        reasons.unknown.push(format!("the agent cannot read {MIN_ISR} from the next leader of {partitions}; allow the agent DescribeConfigs on the cluster"));
    }
    reasons.yes.push(format!("min ISR holds without it for {}", count(checked.len())));
    if let Some(partitions) = describe_partitions(&excepted) {
        reasons.yes.push(format!("left out: {partitions}"));
    }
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

impl Replica {
    fn others_in_sync(&self, id: i32) -> impl Iterator<Item = i32> {
        let in_sync = self.partition.isr.iter().copied();
        in_sync.filter(move |peer| *peer != id && !self.partition.offline.contains(peer))
    }
}

impl BrokerFacts {
    /// Returns the brokers that are listed as in sync but do not answer.
    fn silent(&self, id: i32) -> BTreeSet<i32> {
        let in_sync = self.replicas.iter().flat_map(|replica| replica.others_in_sync(id));
        in_sync.filter(|peer| !self.peers.contains_key(peer)).collect()
    }

    /// The leader's setting applies, and any of `others` may become the leader.
    fn min_isr(&self, replica: &Replica, others: &[i32]) -> Option<usize> {
        if replica.topic_sets_min_isr || others.is_empty() {
            return Some(replica.min_isr);
        }
        others.iter().try_fold(1, |highest, peer| Some((*self.peers.get(peer)?)?.max(highest)))
    }
}

/// Returns text such as "2 partitions (orders-0, orders-1)", or `None` if there are none.
fn describe_partitions(replicas: &[&Replica]) -> Option<String> {
    let names = list(replicas.iter().map(|replica| &replica.id));
    (!replicas.is_empty()).then(|| format!("{} ({names})", count(replicas.len())))
}

fn count(partitions: usize) -> String {
    format!("{partitions} partition{}", if partitions == 1 { "" } else { "s" })
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
