use std::collections::BTreeMap;

use super::*;
use crate::{
    collect::round::Rehearsal,
    kafka::{PartitionId, Replica},
};

const IN: (&str, &str) = ("direction", "in");
const OUT: (&str, &str) = ("direction", "out");
const DISK: &str = "kafka.capacity.disk_per_day";

fn replica(topic: &'static str, partition: &'static str) -> [(&'static str, &'static str); 2] {
    [("topic", topic), ("partition", partition)]
}

/// Each round of 10 s brings 1,000 bytes of a topic with three replicas and 500 of one with one.
fn busy_broker() -> Rehearsal {
    let mut stage = Rehearsal::default();
    let topic = |name, way| [("topic", name), way];
    stage.given(
        "kafka.topic.io",
        [(topic("a", IN), 1e3), (topic("b", IN), 500.0), (topic("a", OUT), 3e3)],
    );
    stage.given("kafka.network.io", [([IN], 1500.0), ([OUT], 3000.0)]);
    stage.given("kafka.replication.io", [([IN], 9e9), ([OUT], 2000.0)]);
    let moving = (replica("a", "1"), 4.0);
    let factors =
        [(replica("a", "0"), 3.0), moving, (replica("a", "2"), 0.0), (replica("b", "0"), 1.0)];
    stage.given("kafka.replica.factor", factors);
    stage
}

#[test]
fn each_topic_takes_disk_by_its_own_replication_factor() {
    let (mut stage, mut capacity) = (busy_broker(), Capacity::default());
    stage.play(|round| capacity.read(round, None));
    assert_eq!(stage.value(DISK, &[]), None);
    stage.play(|round| capacity.read(round, None));
    assert_eq!(stage.value(DISK, &[]), Some(350.0 * 86_400.0));
    assert_eq!(stage.value("kafka.capacity.egress", &[]), Some(500.0));
    assert_eq!(stage.value("kafka.capacity.fan_out", &[]), Some(2.0));
    assert_eq!(stage.value("kafka.capacity.leader.fair", &[]), Some(2.0));
}

#[test]
fn what_a_counter_gains_across_a_gap_is_no_spike() {
    let (mut stage, mut capacity) = (busy_broker(), Capacity::default());
    let mut egress_with = |sent: Option<f64>| {
        match sent {
            Some(sent) => stage.given("kafka.replication.io", [([OUT], sent)]),
            None => drop(stage.readings.take("kafka.replication.io")),
        }
        stage.play(|round| capacity.read(round, None));
        stage.value("kafka.capacity.egress", &[])
    };
    let seen = [Some(2e3), Some(2e3), None, Some(4e3), Some(2e3)].map(&mut egress_with);
    assert_eq!(seen, [None, Some(500.0), None, Some(500.0), Some(500.0)]);
}

#[test]
fn a_move_has_still_to_bring_its_source_less_its_copy() {
    let dir = |path: &str, copies: &[(i32, bool, u64)]| LogDir {
        path: path.into(),
        error: None,
        total_bytes: None,
        usable_bytes: None,
        replicas: Vec::from_iter(copies.iter().map(|&(index, future, bytes)| Replica {
            partition: PartitionId::new("a", index),
            bytes,
            future,
        })),
    };
    let dirs = [dir("/one", &[(0, false, 100), (1, false, 5)]), dir("/two", &[(0, true, 30)])];
    let mut stage = Rehearsal::default();
    stage.given(
        "kafka.log_dir.offline",
        [([("log_dir", "/one")], 0.0), ([("log_dir", "/two")], 0.0)],
    );
    let future = [&replica("a", "0")[..], &[("future", "true")]].concat();
    let sizes =
        [(replica("a", "0").to_vec(), 100.0), (replica("a", "1").to_vec(), 5.0), (future, 30.0)];
    stage.given("kafka.replica.size", sizes);
    stage.play(|round| {
        let sources = BTreeMap::from([(PartitionId::new("a", 1), 50.0)]);
        let remaining = moves::remaining(round, &dirs, sources);
        Capacity::default()
            .read(round, Some(&dirs))
            .and(remaining.into_iter().chain(log_sizes(round)).collect())
    });
    let in_each_dir =
        |name| ["/one", "/two"].map(|dir| stage.value(name, &[("log_dir", dir)]).unwrap());
    assert_eq!(in_each_dir("kafka.reassignment.remaining"), [45.0, 70.0]);
    assert_eq!(in_each_dir("kafka.log_dir.topic.size"), [105.0, 30.0]);
    assert_eq!(stage.value("kafka.topic.size", &[]), Some(135.0));
    assert_eq!(stage.value("kafka.log.size", &[("partition", "0")]), Some(130.0));
}
