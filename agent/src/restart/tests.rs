use super::*;
use crate::{
    kafka::{Quorum, QuorumMember},
    model::StopLease,
    series::WallTime,
};

const STOP: Gate = Gate::SafeToStop { except: Vec::new() };

fn replica(topic: &str, replicas: &[i32], isr: &[i32], min_isr: usize) -> Replica {
    let (leader, replicas, isr) = (isr.first().copied(), replicas.into(), isr.into());
    let partition = Partition { leader, replicas, isr, offline: Vec::new() };
    Replica {
        id: PartitionId::new(topic, 0),
        partition,
        min_isr,
        topic_sets_min_isr: true,
        is_new: false,
    }
}

/// Broker 1, under ZooKeeper.
fn hosting(replicas: &[Replica], change: impl FnOnce(&mut BrokerFacts)) -> Facts {
    let (count, replicas) = (replicas.len(), replicas.into());
    let peers = (2..=5).map(|id| (id, Some(1))).collect();
    let mut broker =
        BrokerFacts { registered: true, count, replicas, peers, ..BrokerFacts::default() };
    change(&mut broker);
    Facts { id: 1, leaving: [1].into(), is_from_others: false, quorum: None, broker: Some(broker) }
}

/// Controller 1. The voters count from 1, each so many milliseconds behind the last, who leads.
fn voting(behind: &[u64]) -> Facts {
    let voters = (1..).zip(behind).map(|(id, behind)| {
        let at = 100_000_u64.checked_sub(*behind).map(WallTime::from_millis);
        QuorumMember { id, end_offset: None, last_fetch: at, last_caught_up: at }
    });
    let (leader, voters) = (behind.len() as i32, voters.collect());
    let latest = Quorum { leader, high_watermark: 500, voters, observers: Vec::new() };
    let asked_at = Some(WallTime::from_millis(97_000));
    let quorum = QuorumFacts { latest, asked_at, high_watermark: 500, applied_offset: Some(499) };
    Facts { id: 1, leaving: [1].into(), is_from_others: false, quorum: Some(quorum), broker: None }
}

/// Broker and voter 1, in a sound quorum of three.
fn combined(replicas: &[Replica], change: impl FnOnce(&mut QuorumFacts)) -> Facts {
    let mut quorum = voting(&[0, 0, 0]).quorum.unwrap();
    change(&mut quorum);
    Facts { quorum: Some(quorum), ..hosting(replicas, |_| ()) }
}

fn answer(facts: &Facts, gate: &Gate) -> Answer {
    let rights = &Rights::default();
    decide::answer(facts, &Question { gate, rights, loads: None, is_for_a_right: false })
}

#[track_caller]
fn expect(facts: &Facts, gate: &Gate, verdict: Health, words: &str) {
    let answer = answer(facts, gate);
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
        hosting(&[replica("t", &[1, 2, 3], &[1, 2, 3], min_isr)], |it| {
            it.peers.retain(|&id, _| id != 3)
        })
    };
    expect(&with(2), &STOP, Health::Unknown, "would depend on broker 3");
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
fn a_broker_that_has_lost_the_controller_is_not_trusted() {
    let healthy = [replica("t", &[1, 2, 3], &[1, 2, 3], 2)];
    let behind = Facts { quorum: voting(&[9_000, 0, 0]).quorum, ..hosting(&healthy, |_| ()) };
    for facts in [behind, hosting(&[], |it| it.registered = false)] {
        expect(&facts, &STOP, Health::Unknown, "lost contact");
        expect(&facts, &Gate::Ready, Health::Critical, "the cluster");
    }
}

#[test]
fn ready_means_in_every_set_but_those_that_it_is_only_joining() {
    let (inside, out) = (replica("a", &[1, 2, 3], &[2, 1], 2), replica("b", &[1, 2], &[2], 1));
    let joining = Replica { is_new: true, ..out.clone() };
    expect(
        &hosting(&[inside.clone(), joining], |_| ()),
        &Gate::Ready,
        Health::Ok,
        "still adding it",
    );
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

#[test]
fn an_observer_with_a_voters_id_has_no_vote() {
    let wiped = |id: i32| {
        combined(&[], |quorum| {
            let voter = &mut quorum.latest.voters[id as usize - 1];
            quorum.latest.observers.push(voter.clone());
            voter.last_fetch = None;
            voter.last_caught_up = None;
        })
    };
    expect(&wiped(2), &STOP, Health::Critical, "node 2 is only an observer");
    expect(&wiped(1), &Gate::Ready, Health::Critical, "node 1 is only an observer");
}

#[test]
fn a_voter_counts_only_if_it_has_fetched_since_the_check_began() {
    let mut facts = voting(&[0, 1_000, 0]);
    facts.quorum.as_mut().unwrap().asked_at = Some(WallTime::from_millis(99_500));
    expect(&facts, &STOP, Health::Critical, "wait for voter 2");
}

#[test]
fn a_voter_whose_broker_is_silent_is_not_counted_on() {
    let mut facts = combined(&[replica("t", &[1, 2, 3], &[1, 2, 3], 1)], |_| ());
    expect(&facts, &STOP, Health::Ok, "would have 2");
    facts.broker.as_mut().unwrap().peers.remove(&2);
    expect(&facts, &STOP, Health::Unknown, "would depend on voter 2");
}

#[test]
fn a_broker_with_unapplied_metadata_is_not_trusted() {
    let applied = |offset| combined(&[], |quorum| quorum.applied_offset = offset);
    expect(&applied(Some(499)), &STOP, Health::Ok, "holds");
    expect(&applied(Some(420)), &STOP, Health::Unknown, "the last 79 records");
    expect(&applied(Some(420)), &Gate::Ready, Health::Critical, "not caught up");
    for gate in [STOP, Gate::Ready] {
        expect(&applied(None), &gate, Health::Unknown, "JmxReporter");
    }
}

#[test]
fn the_highest_min_isr_of_those_that_may_lead_governs() {
    let with = |own, peer| {
        let replica =
            Replica { topic_sets_min_isr: false, ..replica("t", &[1, 2, 3, 4], &[1, 2, 3], own) };
        hosting(&[replica], |it| *it.peers.get_mut(&3).unwrap() = peer)
    };
    expect(&with(1, Some(3)), &STOP, Health::Critical, "wait for broker 4");
    expect(&with(3, Some(2)), &STOP, Health::Ok, "holds");
    expect(&with(1, None), &STOP, Health::Unknown, "DescribeConfigs on the cluster");
}

#[test]
fn a_replica_on_a_failed_disk_does_not_count() {
    let facts = hosting(&[replica("t", &[1, 2], &[1, 2], 1)], |it| {
        it.replicas[0].partition.offline = vec![2]
    });
    expect(&facts, &STOP, Health::Critical, "wait for broker 2");
}

fn random_facts(random: &mut fastrand::Rng) -> Facts {
    let replicas = Vec::from_iter((0..random.usize(1..4)).map(|_| {
        let brokers = Vec::from_iter(1..=random.i32(2..=5));
        let isr = Vec::from_iter(brokers.iter().copied().filter(|_| random.u8(..8) > 0));
        Replica {
            topic_sets_min_isr: random.bool(),
            ..replica("t", &brokers, &isr, random.usize(1..=2))
        }
    }));
    let mut facts = hosting(&replicas, |broker| {
        broker.peers.values_mut().for_each(|min_isr| *min_isr = Some(random.usize(1..=3)));
        broker.metadata_lag.insert(0, Some(f64::from(random.u8(..8) / 7)));
    });
    let behind = Vec::from_iter((0..random.usize(2..5)).map(|_| random.u64(..2_500)).chain([0]));
    facts.quorum = voting(&behind).quorum;
    facts.quorum.as_mut().unwrap().applied_offset = Some(random.i64(498..505));
    facts
}

fn hide_one_input(facts: &mut Facts, random: &mut fastrand::Rng) {
    let (broker, quorum) = (facts.broker.as_mut().unwrap(), facts.quorum.as_mut().unwrap());
    let (peer, voter) = (random.i32(2..=5), random.usize(..quorum.latest.voters.len()));
    match random.u8(..8) {
        0 => broker.peers.retain(|&id, _| id != peer),
        1 => broker
            .peers
            .iter_mut()
            .filter(|(id, _)| **id == peer)
            .for_each(|(_, min_isr)| *min_isr = None),
        2 => broker.replicas.truncate(broker.replicas.len().saturating_sub(1)),
        3 => broker.metadata_lag.values_mut().for_each(|lag| *lag = None),
        4 => quorum.applied_offset = None,
        5 => quorum.asked_at = None,
        6 => quorum.latest.voters[voter].last_fetch = None,
        _ => quorum.latest.voters[voter].last_caught_up = None,
    }
}

#[test]
fn hiding_an_input_never_turns_another_answer_into_yes() {
    let mut seen = [0; 2];
    for seed in 0..3_000 {
        for gate in [STOP, Gate::Ready] {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut facts = random_facts(random);
            let mut was_yes = answer(&facts, &gate).verdict == Health::Ok;
            seen[usize::from(was_yes)] += 1;
            for _ in 0..4 {
                hide_one_input(&mut facts, random);
                let is_yes = answer(&facts, &gate).verdict == Health::Ok;
                assert!(was_yes || !is_yes, "seed {seed}, {gate:?}: {facts:?}");
                was_yes = is_yes;
            }
        }
    }
    assert!(seen.iter().all(|&count| count > 500), "{seen:?}");
}

fn holder(node_id: i32) -> StopLease {
    StopLease { node_id, who: format!("ops@kafka-{node_id}"), ..StopLease::default() }
}

fn holding(ids: &[i32]) -> Rights {
    Rights { held: ids.iter().copied().map(holder).collect(), over: Vec::new() }
}

#[track_caller]
fn expect_right(facts: &Facts, rights: &Rights, verdict: Health, words: &str) {
    let question = Question { gate: &STOP, rights, loads: None, is_for_a_right: true };
    let answer = decide::answer(facts, &question);
    let text = [&answer.reasons[..], &answer.warnings].concat().join("\n");
    assert!(answer.verdict == verdict && text.contains(words), "{answer:?}");
}

#[test]
fn a_holder_counts_as_gone_and_is_named_first() {
    let facts = hosting(&[replica("t", &[1, 2, 3], &[1, 2, 3], 2)], |_| ());
    let rights = &holding(&[4, 2]);
    let question = Question { gate: &STOP, rights, loads: None, is_for_a_right: false };
    let Answer { verdict, reasons, .. } = decide::answer(&facts, &question);
    assert_eq!((verdict, reasons.len()), (Health::Critical, 2));
    assert!(reasons[0].starts_with("node 2 holds") && reasons[0].contains("ops@kafka-2"));
    expect_right(&facts, &holding(&[1, 4]), Health::Ok, "node 4 holds the right to stop, and");
    expect_right(&voting(&[0, 0, 0]), &holding(&[3]), Health::Critical, "wait for voter 3");
    expect_right(&voting(&[0; 5]), &holding(&[3]), Health::Ok, "would have 3");
}

#[test]
fn a_right_that_is_over_blocks_only_while_its_node_is_away() {
    let over = Rights { held: Vec::new(), over: vec![holder(2)] };
    let with = |isr: &[i32], silent| {
        hosting(&[replica("t", &[1, 2, 3], isr, 2)], |it| it.peers.retain(|&id, _| id != silent))
    };
    expect_right(&with(&[1, 3], 0), &over, Health::Critical, "node 2 is not back in sync");
    expect_right(&with(&[1, 2, 3], 2), &over, Health::Critical, "node 2 is not back in sync");
    expect_right(&with(&[1, 2, 3], 0), &over, Health::Ok, "holds");
}

#[test]
fn what_can_never_spare_a_node_lets_one_go_and_no_second() {
    let facts = hosting(&[replica("t", &[1, 2], &[1, 2], 2), replica("u", &[1], &[1], 1)], |_| ());
    expect_right(&facts, &holding(&[]), Health::Ok, "(t-0, u-0) will be under min ISR");
    expect_right(&facts, &holding(&[2]), Health::Critical, "node 2 holds");
    expect_right(&voting(&[0]), &holding(&[]), Health::Ok, "it takes three voters");
    expect_right(&voting(&[0, 0]), &holding(&[2]), Health::Critical, "wait for voter 2");
}

#[test]
fn the_agents_own_topics_never_block_a_restart_for_good() {
    let with = |topic| hosting(&[replica(topic, &[1], &[1], 1)], |_| ());
    expect(&with(right::TOPIC), &STOP, Health::Ok, "holds");
    expect(&with("__brokerguard_leases"), &STOP, Health::Critical, "can never spare");
}

#[test]
fn a_rack_may_stop_only_if_the_other_racks_suffice() {
    let gate = Gate::RackSafeToStop { rack: "a".into(), except: Vec::new() };
    let rack = |facts| Facts { id: -1, leaving: [1, 4].into(), is_from_others: true, ..facts };
    let with = |replicas: &[i32], isr: &[i32]| {
        rack(hosting(&[replica("t", replicas, isr, 2)], |it| it.count = 0))
    };
    expect(&with(&[4, 2, 3], &[4, 2, 3]), &gate, Health::Ok, "rack a has broker 1, 4");
    expect(&with(&[4, 2, 3], &[4, 2]), &gate, Health::Critical, "wait for broker 3");
    expect(&with(&[1, 4, 3], &[1, 4, 3]), &gate, Health::Critical, "can never spare this rack");
    expect(&rack(voting(&[0; 5])), &gate, Health::Ok, "would have 3");
    expect(&rack(voting(&[0; 4])), &gate, Health::Critical, "half of the voters");
}

#[test]
fn load_that_would_not_fit_is_a_warning_and_still_a_yes() {
    let led = [&[1, 2, 3], &[1, 2, 3], &[1, 2, 3], &[1, 3, 2], &[2, 1, 3]];
    let facts = hosting(&led.map(|order| replica("t", order, order, 1)), |_| ());
    let answer = |handlers: &[f64], link, rights: &Rights| {
        let loads = (1..).zip(handlers).map(|(id, busy)| (id, Load([Some(*busy), None, link])));
        let loads = Loads::from_iter(loads);
        let question = Question { gate: &STOP, rights, loads: Some(&loads), is_for_a_right: false };
        let answer = decide::answer(&facts, &question);
        assert_eq!(answer.verdict, Health::Ok);
        answer
    };
    let nobody = &holding(&[]);
    let busy = answer(&[0.6; 3], None, nobody).warnings;
    assert!(
        busy.len() == 1 && busy[0].contains("2 would use about 105% of its request"),
        "{busy:?}"
    );
    assert!(answer(&[0.4; 3], None, nobody).warnings.is_empty());
    assert!(answer(&[0.4; 3], None, &holding(&[2])).warnings[0].contains("3 would use about 120%"));
    assert!(answer(&[0.1; 3], Some(0.6), nobody).warnings[0].contains("outgoing link"));
    assert!(answer(&[0.1; 2], None, nobody).reasons.concat().contains("not judged for broker 3"));
}
