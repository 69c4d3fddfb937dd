use super::*;
use crate::{kafka::QuorumMember, series::Timestamp};

const STOP: Gate = Gate::SafeToStop { except: Vec::new() };

fn replica(topic: &str, replicas: &[i32], isr: &[i32], min_isr: usize) -> Replica {
    let (leader, replicas, isr) = (isr.first().copied(), replicas.into(), isr.into());
    let partition = Partition { leader, replicas, isr, offline: Vec::new() };
    Replica { id: PartitionId::new(topic, 0), partition, min_isr, is_new: false }
}

/// Broker 1, under ZooKeeper.
fn hosting(replicas: &[Replica], change: impl FnOnce(&mut Hosted)) -> Facts {
    let (count, replicas) = (replicas.len(), replicas.into());
    let mut hosted = Hosted { registered: true, count, replicas, ..Hosted::default() };
    change(&mut hosted);
    Facts { id: 1, quorum: None, broker: Some(hosted) }
}

/// Controller 1. The voters count from 1, each so many milliseconds behind the last, who leads.
fn voting(behind: &[u64]) -> Facts {
    let voters = (1..).zip(behind).map(|(id, behind)| {
        let at = 100_000_u64.checked_sub(*behind).map(Timestamp::from_millis);
        QuorumMember { id, end_offset: None, last_fetch: at, last_caught_up: at }
    });
    let (leader, voters) = (behind.len() as i32, voters.collect());
    let quorum = Quorum { leader, high_watermark: 0, voters, observers: Vec::new() };
    Facts { id: 1, quorum: Some(quorum), broker: None }
}

#[track_caller]
fn expect(facts: &Facts, gate: &Gate, verdict: Health, words: &str) {
    let answer = judge::answer(facts, gate);
    assert!(answer.verdict == verdict && answer.reasons.join("\n").contains(words), "{answer:?}");
}

#[test]
fn a_broker_may_stop_only_if_the_others_make_up_min_isr() {
    for (replicas, isr, min_isr, verdict, words) in [
        (&[1, 2, 3][..], &[1, 2, 3][..], 2, Health::Ok, "holds without it for 1 partition"),
        (&[1, 2, 3], &[2, 3], 2, Health::Ok, "holds"),
        (&[1, 2, 3], &[1, 2], 1, Health::Ok, "holds"),
        (
            &[1, 2, 3],
            &[1, 2],
            2,
            Health::Critical,
            "(t-0) would be under min ISR; wait for broker 3",
        ),
        (&[1, 2, 3], &[2], 2, Health::Critical, "wait for broker 3"),
        (&[1, 2], &[1], 1, Health::Critical, "wait for broker 2"),
        (&[1, 2], &[1, 2], 2, Health::Critical, "can never spare a replica"),
        (&[1], &[1], 1, Health::Critical, "can never spare a replica"),
    ] {
        expect(&hosting(&[replica("t", replicas, isr, min_isr)], |_| ()), &STOP, verdict, words);
    }
}

#[test]
fn only_the_topics_that_are_excepted_may_go_down() {
    let facts = hosting(&[replica("tmp-a", &[1], &[1], 1)], |_| ());
    let except = |glob: &str| Gate::SafeToStop { except: vec![glob.into()] };
    expect(&facts, &except("tmp-*"), Health::Ok, "left out: 1 partition (tmp-a-0)");
    expect(&facts, &except("tmp"), Health::Critical, "(tmp-a-0)");
}

#[test]
fn a_silent_peer_matters_only_where_it_is_needed() {
    let with = |min_isr| {
        hosting(&[replica("t", &[1, 2, 3], &[1, 2, 3], min_isr)], |it| it.silent = [3].into())
    };
    expect(&with(2), &STOP, Health::Unknown, "would rest on broker 3");
    expect(&with(1), &STOP, Health::Ok, "holds");
}

#[test]
fn a_hidden_replica_makes_both_gates_unknown() {
    let facts = hosting(&[replica("t", &[1, 2, 3], &[1, 2, 3], 2)], |it| it.count = 2);
    for gate in [STOP, Gate::Ready] {
        expect(&facts, &gate, Health::Unknown, "sees 1 of the 2 replicas");
    }
}

#[test]
fn a_voter_may_stop_only_if_a_majority_of_the_others_is_caught_up() {
    for (behind, verdict, words) in [
        (&[0, 2_000, 0][..], Health::Ok, "needs 2 of 3, and would have 2"),
        (&[u64::MAX, 0, 0], Health::Ok, "would have 2"),
        (&[0, 2_001, 0], Health::Critical, "wait for voter 2"),
        (&[0, u64::MAX, 0], Health::Critical, "wait for voter 2"),
        (&[0, 9_000, 0, 0, 0], Health::Ok, "needs 3 of 5"),
        (&[0, 9_000, 0, 0], Health::Critical, "needs 3 of 4"),
        (&[0, 0], Health::Critical, "it takes three voters"),
        (&[0], Health::Critical, "it takes three voters"),
    ] {
        expect(&voting(behind), &STOP, verdict, words);
    }
}

#[test]
fn a_broker_that_is_out_of_touch_is_not_believed() {
    let sound = [replica("t", &[1, 2, 3], &[1, 2, 3], 2)];
    let behind = Facts { quorum: voting(&[9_000, 0, 0]).quorum, ..hosting(&sound, |_| ()) };
    for facts in [behind, hosting(&[], |it| it.registered = false)] {
        expect(&facts, &STOP, Health::Unknown, "out of touch");
        expect(&facts, &Gate::Ready, Health::Critical, "the cluster");
    }
}

#[test]
fn ready_means_in_every_set_but_those_that_it_is_only_joining() {
    let (inside, out) = (replica("a", &[1, 2, 3], &[2, 1], 2), replica("b", &[1, 2], &[2], 1));
    let joining = Replica { is_new: true, ..out.clone() };
    expect(&hosting(&[inside.clone(), joining], |_| ()), &Gate::Ready, Health::Ok, "moving in");
    let many = [vec![inside.clone()], vec![out; 7]].concat();
    let words = "out of sync in 7 partitions (b-0, b-0, b-0, b-0, b-0 and 2 more)";
    expect(&hosting(&many, |_| ()), &Gate::Ready, Health::Critical, words);
    let leaderless = hosting(&[inside], |it| it.replicas[0].partition.leader = None);
    expect(&leaderless, &Gate::Ready, Health::Critical, "(a-0)");
}

#[test]
fn ready_waits_for_each_partition_of_the_remote_log_metadata() {
    let with = |lag| hosting(&[], |it| it.metadata_lag = [(4, Some(0.0)), (7, lag)].into());
    expect(&with(None), &Gate::Ready, Health::Unknown, "no progress yet in partition 7");
    expect(&with(Some(900.0)), &Gate::Ready, Health::Critical, "900 records");
    expect(&with(Some(0.0)), &Gate::Ready, Health::Ok, "to its end");
}
