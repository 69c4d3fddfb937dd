//! Hiding any input, for a while or for good, never resolves a finding.

use super::*;

#[test]
fn hidden_inputs_never_resolve_a_low_disk_that_crosses_the_limit() {
    let mut broker = Broker::with_free(825.0);
    broker.bench.set(OTHER_CAPACITY, METADATA, 100.0 * GIB).set(OTHER_USABLE, METADATA, GIB);
    broker.run(minutes(10));
    broker.free -= 20.0 * GIB;
    assert_eq!(broker.run(minutes(9)).firing(), ["disk-low"; 2]);
    broker.bench.check_hidden_inputs();
    broker.free += 60.0 * GIB;
    broker.run(minutes(8));
}

#[test]
fn hidden_inputs_never_resolve_a_failed_log_dir() {
    let mut broker = Broker::with_free(100.0);
    broker.run(minutes(2));
    broker.bench.remove(USABLE, DIR).remove(CAPACITY, DIR).unreadable(OFFLINE);
    assert_eq!(broker.bench.run(minutes(10)).firing(), ["disk-low"]);
}

#[test]
fn hidden_inputs_never_resolve_a_filling_disk() {
    for (minutes_left, found_after) in [(600.0, 60), (14.0, 3)] {
        let mut broker = Broker::with_free(2_000.0);
        broker.run(minutes(20));
        broker.growth = broker.free / (minutes_left * 60.0);
        assert!(broker.run(minutes(found_after)).firing().contains(&"disk-filling"));
        broker.bench.check_hidden_inputs();
        broker.run(minutes(3));
    }
}

#[test]
fn a_long_gap_never_resolves_a_filling_disk() {
    let mut bench = Bench::new(Capacity::default());
    bench.set(CAPACITY, DIR, 4_000.0 * GIB).set(USABLE, DIR, 2_000.0 * GIB);
    assert_eq!(bench.ramp(USABLE, DIR, -30.0 * MIB).run(hours(1)).firing(), ["disk-filling"]);
    bench.unreadable(USABLE).run(minutes(35));
    assert_eq!(bench.readable(USABLE).run(minutes(70)).firing(), ["disk-filling"]);
    assert_eq!(bench.fired(), ["disk-filling"]);
}

#[test]
fn hidden_inputs_never_resolve_a_reassignment_that_does_not_fit() {
    for moving in [0.0, 200.0 * MIB] {
        let mut broker = Broker { moving, ..Broker::with_free(2_000.0) };
        broker.bench.set(REMAINING, DIR, 2_100.0 * GIB).ramp(REMAINING, DIR, -moving);
        assert_eq!(broker.run(minutes(5)).firing(), ["disk-filling"]);
        broker.bench.check_hidden_inputs();
        broker.run(minutes(3));
    }
}

#[test]
fn hidden_inputs_never_resolve_link_or_skew_findings() {
    let mut bench = Bench::new(Capacity::default());
    for device in ["eno1", "eno2"] {
        bench.set(SPEED, [("device", device)], 1_000.0 * MIB);
        bench.ramp(BYTES, [("device", device), ("direction", "transmit")], 900.0 * MIB);
    }
    bench.set(FAIR_LEADERS, [], 100.0).set(LEADERS, [], 200.0);
    bench.set(FAIR_REPLICAS, [], 300.0).set(REPLICAS, [], 500.0);
    // Only without the reassignment's share is the replication uneven.
    bench.ramp(REPLICATION, OUT, 550.0 * MIB).ramp(REPLICATION, IN, 550.0 * MIB);
    bench.ramp(REASSIGNMENT, IN, 500.0 * MIB).ramp(REASSIGNMENT, OUT, 0.0);
    assert_eq!(bench.run(minutes(7)).firing().len(), 5);
    bench.check_hidden_inputs();
    bench.run(minutes(7));
}

#[test]
fn a_link_that_loses_its_speed_is_withdrawn() {
    let mut bench = Bench::new(Capacity::default());
    bench.set(SPEED, [("device", "eno1")], 1_000.0 * MIB);
    bench.ramp(BYTES, [("device", "eno1"), ("direction", "transmit")], 900.0 * MIB);
    assert_eq!(bench.run(minutes(7)).firing(), ["nic-saturated"]);
    assert_eq!(bench.remove(SPEED, []).step().withdrawn.len(), 1);
}
