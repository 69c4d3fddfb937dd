//! Whether the cluster can do without some nodes, with the holders of the right to stop gone too.

use std::collections::BTreeSet;

use super::{
    BrokerFacts, Facts, Gate, Loads, MIN_ISR, Replica,
    decide::{APPLIED_UNKNOWN, Reasons, lost_vote},
    load,
    quorum::QuorumFacts,
    right::Rights,
    words::{MAX_NAMED, count, describe_partitions, list},
};
use crate::model::{Glob, StopLease};

/// The agents do without their own topics. Only the lease topic is needed for an undo.
const OWN_TOPICS: &str = "__brokerguard_";
const LEASE_TOPIC: &str = "__brokerguard_leases";

pub(super) struct Question<'a> {
    pub gate: &'a Gate,
    pub rights: &'a Rights,
    /// It is `None` without `[cluster]`.
    pub loads: Option<&'a Loads>,
    /// What can never spare the node is then only a warning, unless another node is away too.
    /// No order of restarts avoids that outage, and the operator's `check` has accepted it.
    pub is_for_a_right: bool,
}

struct Stop<'a> {
    leaving: &'a BTreeSet<i32>,
    /// Those that leave, and those that have or had the right to.
    gone: BTreeSet<i32>,
    is_for_a_right: bool,
    reasons: Reasons,
}

pub(super) fn reasons(facts: &Facts, except: &[String], question: &Question) -> Reasons {
    let Question { gate, rights, loads, is_for_a_right } = *question;
    let leaving = &facts.leaving;
    let is_other = |lease: &&StopLease| !leaving.contains(&lease.node_id);
    let holders = Vec::from_iter(rights.held.iter().filter(is_other));
    let mut gone = leaving.clone();
    gone.extend(holders.iter().map(|lease| lease.node_id));
    let mut silent = facts.broker.as_ref().map(|broker| broker.silent(&gone)).unwrap_or_default();
    // A former holder that does not answer is away, though the ISR may still list it.
    gone.extend(rights.over.iter().map(|lease| lease.node_id).filter(|id| silent.remove(id)));

    let mut stop = Stop { leaving, gone, is_for_a_right, reasons: Reasons::default() };
    if let Gate::RackSafeToStop { rack, .. } = gate {
        stop.reasons.yes.push(format!("rack {rack} has broker {}", list(leaving)));
    }
    if let Some(broker) = &facts.broker {
        if !facts.is_from_others {
            stop.check_metadata(facts.id, broker, facts.quorum.as_ref());
        }
        stop.check_replicas(broker, except, &silent);
    }
    let votes = |quorum: &&QuorumFacts| leaving.iter().any(|&id| quorum.voter(id).is_some());
    if let Some(quorum) = facts.quorum.as_ref().filter(votes) {
        stop.check_quorum(quorum, &silent);
    }

    let Stop { gone, mut reasons, .. } = stop;
    name_holders(&mut reasons, holders, rights.over.iter().filter(is_other));
    if let Some((broker, loads)) = facts.broker.as_ref().zip(loads) {
        let replicas = broker.replicas.iter().chain(&broker.led_by_holders);
        let estimate = load::estimate(replicas, &gone, loads);
        reasons.warnings.extend(estimate.warnings);
        reasons.yes.extend(estimate.note);
    }
    reasons
}

/// Those that stand in the way come before every other reason.
fn name_holders<'a>(
    reasons: &mut Reasons,
    holders: Vec<&StopLease>,
    former: impl Iterator<Item = &'a StopLease>,
) {
    let is_awaited = |lease: &&StopLease| reasons.awaited.contains(&lease.node_id);
    let held = |StopLease { node_id, who, until, ended, .. }: &StopLease| {
        let end = ended.unwrap_or(*until).min(*until);
        format!(
            "node {node_id} is not back in sync; its right to stop, taken by {who}, ended at {end}"
        )
    };
    let awaited = holders.iter().copied().filter(is_awaited).map(StopLease::describe);
    let awaited =
        Vec::from_iter(awaited.chain(former.filter(is_awaited).map(held)).take(MAX_NAMED));
    reasons.no.splice(..0, awaited);
    if !holders.is_empty() {
        let ids = list(holders.iter().map(|lease| lease.node_id));
        reasons.yes.push(format!("node {ids} holds the right to stop, and counts as gone"));
    }
}

impl Stop<'_> {
    fn check_metadata(&mut self, id: i32, broker: &BrokerFacts, quorum: Option<&QuorumFacts>) {
        let unknown = &mut self.reasons.unknown;
        if !broker.registered || quorum.is_some_and(|quorum| !quorum.is_fetching(id)) {
            unknown.push(format!(
                "broker {id} has lost contact with the controller, so its list of in-sync replicas may be out of date; check its log"
            ));
        }
        match quorum.map(QuorumFacts::unapplied) {
            None | Some(Some(0)) => {}
            Some(Some(records)) => unknown.push(format!(
                "broker {id} has not applied the last {records} records of metadata, so its list of in-sync replicas is out of date; check its log and its disks"
            )),
            Some(None) => unknown.push(APPLIED_UNKNOWN.into()),
        }
    }

    fn check_quorum(&mut self, quorum: &QuorumFacts, silent: &BTreeSet<i32>) {
        let Self { leaving, gone, is_for_a_right, reasons } = self;
        let voters = &quorum.latest.voters;
        let majority = voters.len() / 2 + 1;
        let others = voters.iter().filter(|voter| !leaving.contains(&voter.id));
        let (healthy, behind): (Vec<_>, Vec<_>) =
            others.partition(|voter| !gone.contains(&voter.id) && quorum.is_proven(voter));
        let votes = format!(
            "the quorum needs {majority} of {}, and would have {}",
            voters.len(),
            healthy.len()
        );
        let needed = majority.min(healthy.len() + behind.len());
        if needed < majority {
            let fix = if voters.len() < 3 {
                "it takes three voters or more to stop one safely"
            } else {
                "no rack may hold half of the voters"
            };
            if !*is_for_a_right {
                return reasons.no.push(format!("{votes}; {fix}"));
            }
            reasons.warnings.push(format!("{votes}; {fix}"));
        }
        let unanswering =
            Vec::from_iter(healthy.iter().map(|voter| voter.id).filter(|id| silent.contains(id)));
        if healthy.len() < needed {
            let behind = Vec::from_iter(behind.iter().map(|voter| voter.id));
            reasons.no.push(format!("{votes}; wait for voter {}", list(&behind)));
            reasons.awaited.extend(&behind);
            let without_vote = behind.into_iter().filter(|&id| quorum.has_lost_its_vote(id));
            reasons.no.extend(without_vote.map(lost_vote));
        } else if healthy.len() - unanswering.len() < needed {
            reasons.unknown.push(format!(
                "the quorum would depend on voter {}, whose broker does not answer; check that broker",
                list(unanswering)
            ));
        } else if needed == majority {
            reasons.yes.push(votes);
        }
    }

    fn check_replicas(&mut self, broker: &BrokerFacts, except: &[String], silent: &BTreeSet<i32>) {
        let Self { leaving, gone, is_for_a_right, reasons } = self;
        let except: Vec<Glob> = except.iter().cloned().map(Glob::from).collect();
        let is_excepted = |it: &&Replica| except.iter().any(|glob| glob.matches(&it.id.topic));
        let (excepted, checked): (Vec<_>, Vec<_>) = broker.replicas.iter().partition(is_excepted);
        let [mut too_few_replicas, mut under_min_isr, mut on_silent_broker, mut min_isr_unknown] =
            [const { Vec::new() }; 4];
        let mut awaited = BTreeSet::<i32>::new();
        let mut holding = 0;
        for replica @ Replica { id, partition, .. } in checked.iter().copied() {
            let staying = partition.replicas.iter().filter(|it| !leaving.contains(it));
            let others = Vec::from_iter(replica.others_in_sync(gone));
            let min_isr = broker.min_isr(replica, &others);
            let answering = others.iter().filter(|peer| broker.peers.contains_key(peer)).count();
            // A replica whose setting is unknown may become the leader and need a higher min ISR.
            let assumed = min_isr.unwrap_or(replica.min_isr);
            let needed = assumed.min(staying.clone().count());
            if needed == assumed {
                holding += 1;
            } else if !id.topic.starts_with(OWN_TOPICS) || &*id.topic == LEASE_TOPIC {
                too_few_replicas.push(replica);
                if !*is_for_a_right {
                    continue;
                }
            }
            if others.len() < needed {
                under_min_isr.push(replica);
                awaited.extend(staying.filter(|it| !others.contains(it)));
            } else if answering < needed || (min_isr.is_none() && answering < others.len()) {
                on_silent_broker.push(replica);
            } else if min_isr.is_none() {
                min_isr_unknown.push(replica);
            }
        }
        if let Some(partitions) = describe_partitions(&under_min_isr) {
            let brokers = list(&awaited);
            reasons
                .no
                .push(format!("{partitions} would be under min ISR; wait for broker {brokers}"));
            reasons.awaited.extend(awaited);
        }
        if let Some(partitions) = describe_partitions(&too_few_replicas) {
            if *is_for_a_right {
                reasons.warnings.push(format!("{partitions} will be under min ISR while the node is away, because min ISR needs every replica"));
            } else if leaving.len() > 1 {
                reasons.no.push(format!("{partitions} can never spare this rack, because too few replicas are in other racks; move replicas, or accept the outage with --except TOPIC"));
            } else {
                reasons.no.push(format!("{partitions} can never spare a replica, because min ISR needs them all; add replicas, lower {MIN_ISR} on the topic or on the brokers that may lead it, or accept the outage with --except TOPIC"));
            }
        }
        if let Some(partitions) = describe_partitions(&on_silent_broker) {
            let silent = list(silent);
            reasons.unknown.push(format!("{partitions} would depend on broker {silent}, which is listed as in sync but does not answer; check that broker"));
        }
        if let Some(partitions) = describe_partitions(&min_isr_unknown) {
            reasons.unknown.push(format!("the agent cannot read {MIN_ISR} from the next leader of {partitions}; allow the agent DescribeConfigs on the cluster"));
        }
        reasons.yes.push(format!("min ISR holds without it for {}", count(holding)));
        if let Some(partitions) = describe_partitions(&excepted) {
            reasons.yes.push(format!("left out: {partitions}"));
        }
    }
}

impl BrokerFacts {
    /// Returns the brokers that are listed as in sync but do not answer.
    fn silent(&self, gone: &BTreeSet<i32>) -> BTreeSet<i32> {
        let in_sync = self.replicas.iter().flat_map(|replica| replica.others_in_sync(gone));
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
