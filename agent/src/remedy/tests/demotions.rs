//! `demote-broker`.

use serde_json::Value as Json;

use super::{demote, disk::SimulatedDisk, extend, fleet::Fleet, wish, world::order};
use crate::{
    model::{Stage, Wish},
    remedy::{
        ActionsChange,
        journal::JournalEntry,
        kinds::demote_broker::DemoteError,
        lease::ClaimRefusal,
        target::{Target, Value},
    },
    series::Labels,
};

/// Broker 1 leads all partitions but the sixth, and its journal has the real size.
fn cluster(partitions: i32) -> Fleet {
    let mut fleet = Fleet::new(1);
    fleet.world().brokers = vec![1, 2, 3];
    fleet.world().hosts[0].disk = SimulatedDisk::blank(2 << 20, 0);
    for partition in 6..partitions {
        let replicas = if partition % 2 == 0 { [1, 2, 3] } else { [1, 3, 2] };
        fleet.world().edit(order(partition), Value::Order(replicas.into()));
        fleet.world().leaders.insert(partition, 1);
    }
    fleet.start(0);
    fleet.run(1);
    fleet
}

fn led_by(fleet: &Fleet, broker: i32) -> usize {
    fleet.world().leaders.values().filter(|&&leader| leader == broker).count()
}

#[test]
fn thousands_of_leaderships_leave_in_seconds_and_return_in_steps() {
    let mut fleet = cluster(4_001);
    let (before, calls) = (fleet.values(), fleet.world().calls);
    fleet.agent(0).wishes = vec![demote(100)];
    fleet.run(20);
    assert_eq!([1, 2, 3].map(|broker| led_by(&fleet, broker) / 10), [0, 200, 200]);
    assert_eq!((led_by(&fleet, 1), fleet.action(0).value), (0, Some(100.0)));
    assert!(fleet.world().calls - calls < 250 && fleet.world().hosts[0].avoids_own_broker);
    assert!(matches!(&fleet.values()[&order(0)], Value::Order(replicas) if replicas[2] == 1));

    for (percent, back) in [(90, 400), (100, 0), (75, 1_000), (50, 2_000), (0, 4_000)] {
        fleet.agent(0).wishes = vec![demote(percent)];
        fleet.run(20);
        assert_eq!((led_by(&fleet, 1), fleet.action(0).value), (back, Some(percent as f64)));
    }
    fleet.wish(0, []);
    assert!(fleet.values() == before && fleet.agent(0).report.warnings.is_empty());
    assert!(fleet.world().violations.is_empty() && !fleet.world().hosts[0].avoids_own_broker);
}

#[test]
fn no_broker_is_demoted_unless_half_are_known_to_be_well() {
    for (successors, well) in [("", 0), ("2", 1), ("1,2,9", 1)] {
        let mut fleet = cluster(6);
        fleet.wish(0, [Wish { data: Labels::new([("successors", successors)]), ..demote(100) }]);
        fleet.assert_obstacle(0, DemoteError::TooFewWell { well, all: 3 });
        assert_eq!((fleet.action(0).state, led_by(&fleet, 1)), (Stage::Refused, 5));
    }
}

#[test]
fn a_demoted_broker_counts_as_one_that_sheds() {
    let mut fleet = cluster(6);
    fleet.wish(0, [demote(100)]);
    fleet.world().edit(order(9), Value::Order(vec![2, 3, 1]));
    fleet.world().leaders.insert(9, 2);
    fleet.start(1);
    for wish in [demote(100), wish("shed-leaders", &[], 9)] {
        fleet.wish(1, [wish]);
        fleet.assert_obstacle(1, ClaimRefusal::Shedders([1].into()));
    }
}

#[test]
fn a_leadership_moves_once_it_safely_can() {
    let mut fleet = cluster(6);
    fleet.agent(0).stopping = [3].into();
    fleet.world().out_of_sync = Some(2);
    fleet.wish(0, [demote(100)]);
    fleet.assert_obstacle(0, DemoteError::NoSuccessor);

    fleet.world().out_of_sync = None;
    fleet.world().moving = vec![4];
    fleet.run(20);
    assert_eq!([1, 2, 3].map(|broker| led_by(&fleet, broker)), [1, 5, 0]);
    fleet.world().moving.clear();
    fleet.run(20);
    assert_eq!(led_by(&fleet, 1), 0);
}

#[test]
fn a_leadership_that_the_broker_holds_for_another_moves_too() {
    let mut fleet = cluster(6);
    let before = fleet.values();
    fleet.world().leaders.insert(5, 1);
    fleet.wish(0, [demote(100)]);
    assert_eq!((led_by(&fleet, 1), fleet.world().leaders[&5]), (0, 2));
    fleet.wish(0, []);
    assert_eq!((fleet.values(), led_by(&fleet, 1)), (before, 5));
}

#[test]
fn a_persons_change_of_one_partition_stays_and_the_others_return() {
    let mut fleet = cluster(40);
    let mut expected = fleet.values();
    fleet.wish(0, [demote(100)]);
    let theirs = Value::Order(vec![3, 2, 4]);
    fleet.world().edit(order(1), theirs.clone());
    expected.insert(order(1), theirs);
    fleet.run(20);
    assert_eq!(fleet.action(0).state, Stage::Active);

    // The undo of a partition waits for a reassignment, which may be cancelled.
    fleet.world().moving = vec![3];
    fleet.wish(0, []);
    fleet.run(120);
    assert_ne!(fleet.values(), expected);
    fleet.world().moving.clear();
    fleet.run(20);
    assert_eq!(fleet.values(), expected);
}

#[test]
fn another_agent_returns_the_leaderships_of_a_lost_host_in_steps() {
    let mut fleet = cluster(41);
    let before = fleet.values();
    fleet.start(1);
    fleet.wish(0, [demote(100)]);
    fleet.kill(0);
    let mut steps = Vec::from_iter((0..90).map(|_| {
        fleet.run(1);
        led_by(&fleet, 1)
    }));
    steps.dedup();
    assert_eq!((steps, fleet.values()), (vec![0, 4, 10, 20, 40], before));
}

#[test]
fn a_stop_and_a_release_return_everything_at_once() {
    for is_stop in [true, false] {
        let mut fleet = cluster(41);
        let before = fleet.values();
        fleet.wish(0, [demote(100)]);
        let began = fleet.world().now;
        if is_stop {
            fleet.stop(0);
        } else {
            assert_eq!(
                fleet.change(0, ActionsChange::Release { id: None, forget: false }),
                [""; 0]
            );
        }
        assert!(fleet.world().now - began < 20_000);
        assert_eq!((fleet.values(), led_by(&fleet, 1)), (before, 40));
    }
}

/// The first release stops acting at a record of another format, and drops a target of another type.
#[test]
fn every_record_is_one_that_the_first_release_reads() {
    fn types<'a>(json: &'a Json, found: &mut Vec<&'a str>) {
        found.extend(json.get("type").and_then(Json::as_str));
        let fields = json.as_object().into_iter().flat_map(|fields| fields.values());
        fields.chain(json.as_array().into_iter().flatten()).for_each(|it| types(it, found));
    }
    let mut fleet = cluster(6);
    fleet.wish(0, [demote(100), extend("billing")]);
    fleet.run(600);
    let topic = fleet.world().topic.clone().unwrap();
    assert!(topic.start > 0, "no checkpoint was written");
    for record in &topic.records {
        let (json, mut found) =
            (serde_json::from_slice::<Json>(&record.value).unwrap(), Vec::new());
        types(&json, &mut found);
        assert!(json["format"] == 1 && found.iter().all(|it| ["pool", "order"].contains(it)));
    }
}

#[test]
fn a_stored_target_with_a_field_of_a_newer_release_is_left_alone() {
    let stored = |key: &str| {
        let json = serde_json::json!({"type": "pool", "broker": -1, "key": key});
        let target: Target = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(serde_json::json!(target), json);
        target
    };
    assert!(stored(r#"{"retention":{"topic":"a","limit":"time"}}"#).as_retention().is_some());
    let demotion = stored(r#"{"demotion":{"broker":1,"step":0,"moves":{"a":[[0,2,[1,2]]]}}}"#);
    assert_eq!(demotion.to_string(), "broker 1's leaderships of a-0");
    let newer = stored(r#"{"retention":{"topic":"a","limit":"time","more":1}}"#);
    assert!(matches!(newer, Target::Pool(_)));
}

/// Broker 2's agent never saw the first lease, and takes the order that it wrote for the original.
/// When `meanwhile` begins, broker 1's agent is down.
fn assert_overlaps_end_at_the_true_original(meanwhile: impl Fn(&mut Fleet)) {
    let shed = || wish("shed-leaders", &[], 9);
    for (first, second) in
        [(demote(100), shed()), (shed(), demote(100)), (demote(100), demote(100))]
    {
        for stopping in [1, 3] {
            let mut fleet = cluster(6);
            let before = fleet.values();
            fleet.agent(0).stopping = [3].into();
            fleet.wish(0, [first.clone()]);
            fleet.kill(0);
            fleet.world().topic = None;
            fleet.agent(1).stopping = [stopping].into();
            fleet.start(1);
            fleet.wish(1, [second.clone()]);
            assert!(fleet.written(&order(0)).len() >= 2, "the two do not overlap");

            meanwhile(&mut fleet);
            fleet.wish(0, []);
            fleet.wish(1, []);
            fleet.run(60);
            let writes = fleet.world().writes.len();
            fleet.run(120);
            assert_eq!((fleet.values(), fleet.world().writes.len()), (before, writes));
        }
    }
}

fn run_without_the_topic(fleet: &mut Fleet, host: usize) {
    fleet.world().hosts[host].cut_from_topic = true;
    fleet.start(host);
    fleet.wish(host, []);
    fleet.run(120);
    fleet.world().hosts[host].cut_from_topic = false;
}

#[test]
fn two_leases_on_one_partition_end_at_the_true_original_after_the_topic_is_lost() {
    assert_overlaps_end_at_the_true_original(|fleet| fleet.start(0));
}

#[test]
fn the_journal_keeps_a_lease_whose_order_another_has_taken_for_the_original() {
    assert_overlaps_end_at_the_true_original(|fleet| run_without_the_topic(fleet, 0));
}

#[test]
fn an_agent_that_returns_late_does_not_bring_back_the_order_of_an_earlier_lease() {
    for has_topic in [true, false] {
        assert_overlaps_end_at_the_true_original(|fleet| {
            fleet.start(0);
            fleet.run(20);
            fleet.kill(1);
            fleet.wish(0, []);
            fleet.run(180);
            if has_topic { fleet.start(1) } else { run_without_the_topic(fleet, 1) }
        });
    }
}

#[test]
fn an_agent_without_the_topic_leaves_the_live_demotion_of_another_broker_alone() {
    let mut fleet = cluster(6);
    fleet.wish(0, [demote(100)]);
    let demoted = fleet.values();
    fleet.start(1);
    fleet.run(1);
    // The journal of broker 2's agent gets a copy, as it does of a lease that its own reverses.
    fleet.kill(1);
    let leases = fleet.world().hosts[0].disk.open().state().leases.clone();
    let mut journal = fleet.world().hosts[1].disk.open();
    for (target, lease) in leases {
        journal.commit(JournalEntry::Lease(target, Some(lease)));
    }
    fleet.start(1);
    fleet.run(15);
    fleet.world().hosts[1].cut_from_topic = true;
    fleet.run(12);
    assert_eq!(fleet.values(), demoted);
}

#[test]
fn an_agent_that_was_cut_off_leaves_an_order_that_a_person_set_after_the_watch() {
    let mut fleet = cluster(6);
    fleet.start(1);
    fleet.wish(0, [demote(100)]);
    let demoted = fleet.values()[&order(0)].clone();
    fleet.world().hosts[0].cut_from_topic = true;
    fleet.wish(0, []);
    fleet.run(180);
    fleet.world().edit(order(0), demoted.clone());
    fleet.run(30);
    fleet.world().hosts[0].cut_from_topic = false;
    fleet.run(60);
    assert_eq!(fleet.values()[&order(0)], demoted);
}
