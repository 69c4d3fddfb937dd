use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    attempt::Cause,
    layout::{Brokers, Mismatch, mismatch, peers, replicas},
    *,
};
use crate::{
    collect::round::FakeRound,
    kafka::{Partition, Topic},
};

const SECOND: Duration = Duration::from_secs(1);
const PASSED: Outcome = Outcome::Passed { write: SECOND, read: SECOND };

fn brokers(ids: &[i32]) -> Brokers {
    ids.iter().map(|&id| (id, None)).collect()
}

fn topic(replicas: &[Vec<i32>], alive: &Brokers) -> Topic {
    let partitions = (0..).zip(replicas).map(|(index, replicas)| {
        let isr = Vec::from_iter(replicas.iter().copied().filter(|id| alive.contains_key(id)));
        let leader = isr.first().copied();
        (index, Partition { leader, replicas: replicas.clone(), isr, offline: Vec::new() })
    });
    Topic { id: 1, partitions: partitions.collect() }
}

#[test]
fn each_broker_leads_one_partition_that_spans_the_racks_and_has_two_probers() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (count, racks) = (random.usize(1..40), random.u8(1..5));
        let all = Brokers::from_iter(
            (0..count as i32).map(|id| (id, Some(random.u8(..racks).to_string()))),
        );
        let racks = BTreeSet::from_iter(all.values()).len();
        let layout = replicas(&all);
        assert!(BTreeSet::from_iter(layout.iter().map(|it| &it[0])).into_iter().eq(all.keys()));
        for each in &layout {
            assert_eq!((each.len(), BTreeSet::from_iter(each).len()), (count.min(3), count.min(3)));
            assert_eq!(BTreeSet::from_iter(each.iter().map(|id| &all[id])).len(), racks.min(3));
        }
        assert_eq!(mismatch(&all, Some(&topic(&layout, &all)), 0), None);

        let mut probers = BTreeMap::<i32, usize>::new();
        for peer in all.keys().flat_map(|&id| peers(&all, id)) {
            *probers.entry(peer).or_default() += 1;
        }
        assert!(all.keys().all(|id| probers.get(id).unwrap_or(&0) == &(count - 1).min(2)));
    }
}

#[test]
fn the_topic_follows_the_brokers_but_undoes_no_reassignment() {
    let judge = |layout: &[Vec<i32>], alive: &[i32], here| {
        mismatch(&brokers(alive), Some(&topic(layout, &brokers(alive))), here)
    };
    let five = replicas(&brokers(&[1, 2, 3, 4, 5]));
    assert_eq!(mismatch(&brokers(&[1]), None, 1), Some(Mismatch::Missing));
    assert_eq!(judge(&five, &[1, 2, 3, 4, 5, 6], 1), Some(Mismatch::BrokerAdded));
    assert_eq!(judge(&five, &[1, 2, 3, 4], 4), Some(Mismatch::BrokersAway([5].into())));
    assert_eq!(judge(&five, &[1, 2, 3, 4], 2), None, "it leads no partition that lacks a replica");

    let emptied = [vec![1, 2], vec![2, 1], vec![1, 2]];
    assert_eq!(judge(&emptied, &[1, 2, 3], 3), None);
    assert_eq!(judge(&emptied, &[1, 2], 1), Some(Mismatch::BrokerRemoved));
    assert_eq!(judge(&[vec![1, 3], vec![2, 1]], &[1, 2, 3], 3), None);
}

#[test]
fn repairs_are_rare_however_long_a_mismatch_lasts() {
    let repairs = |mismatch: Mismatch| {
        let (mut upkeep, start) = (Upkeep::default(), Instant::now());
        let due = (0..3600).step_by(10).filter(|&second| {
            let now = start + SECOND * second;
            let is_due = upkeep.is_due(Some(&mismatch), now);
            if is_due {
                upkeep.record(Ok(()), now);
            }
            is_due
        });
        Vec::from_iter(due)
    };
    assert_eq!(repairs(Mismatch::BrokersAway([3].into())), [0, 600, 1200, 1800, 2400, 3000]);
    assert_eq!(repairs(Mismatch::BrokerRemoved)[0], 600);
    let missing = repairs(Mismatch::Missing);
    assert!(missing[0] == 0 && missing.len() < 20, "{missing:?}");
}

#[test]
fn only_a_probe_that_says_something_of_the_broker_has_a_value() {
    let (mut results, mut round, start) =
        (Results::default(), FakeRound::default(), Instant::now());
    results.select(&[1]);
    let mut second = 0;
    let mut after = |outcome| {
        results.record(1, start + SECOND * second, outcome);
        second += 10;
        round.run(|round| results.read(round, start + SECOND * second));
        ["kafka.probe.up", "kafka.probe.failure.time"].map(|name| round.value(name, &[]))
    };
    let moved = || Outcome::Moved(Cause::WriteFailed, String::new());
    assert_eq!(after(PASSED), [Some(1.0), None]);
    assert_eq!(after(moved()), [None, None]);
    assert_eq!(after(moved()), [Some(0.0), Some(10.0)]);
    assert_eq!(after(Outcome::Failed(Cause::NoAnswer, String::new())), [Some(0.0), Some(20.0)]);
    assert_eq!(after(Outcome::Answered(SECOND)), [None, None]);
    assert_eq!(after(Outcome::Unknown(Some("no ACL".into()))), [None, None]);
    assert_eq!(after(PASSED), [Some(1.0), None]);
    let counted = ["ok", "failed"].map(|it| round.value("kafka.probe.count", &[("outcome", it)]));
    assert_eq!(counted, [Some(1.0), Some(0.0)], "a counter's reading is its increase");
}

#[test]
fn a_refused_probe_is_repeated_ever_more_seldom() {
    let (mut results, start) = (Results::default(), Instant::now());
    let mut attempts = 0;
    for now in (0..360).map(|round| start + SECOND * 10 * round) {
        if !results.is_paused(1, now) {
            attempts += 1;
            results.record(1, now, Outcome::Unknown(Some("no ACL".into())));
        }
    }
    assert!((12..25).contains(&attempts), "{attempts}");
}
