//! A broker that copies replicas grows as fast as one that leaks.

use super::*;
use crate::copying::{MAX_LAG, REASSIGNMENT};

/// In 20 minutes, the heap, the descriptors and the maps each fill to about 70%.
fn growing(max_lag: f64) -> Broker {
    let mut broker = Broker::healthy();
    broker.bench.set(DESCRIPTOR_LIMIT, [], 35_000).set(MAX_LAG, [], max_lag);
    broker.gains = Load { ids: 9_000.0, segments: 17.5, ..Load::default() };
    broker
}

#[test]
fn a_rebuild_or_a_reassignment_raises_nothing() {
    for (max_lag, moved) in [(5e6, 0.0), (0.0, 1e8)] {
        let mut broker = growing(max_lag);
        broker.bench.set(REASSIGNMENT, [("direction", "in")], 0);
        broker.bench.ramp(REASSIGNMENT, [("direction", "in")], moved);
        broker.run(minutes(20));
        broker.gains = Load::default();
        broker.bench.set(MAX_LAG, [], 0).ramp(REASSIGNMENT, [("direction", "in")], 0);
        broker.run(minutes(30));
        assert!(broker.bench.fired().is_empty(), "{:?}", broker.bench.fired());
    }
}

#[test]
fn the_same_growth_is_told_if_the_followers_are_in_sync() {
    let outcome = growing(2_000.0).run(minutes(20));
    let mut firing = outcome.firing();
    firing.sort_unstable();
    assert_eq!(firing, ["descriptors-exhaustion", "heap-exhaustion", "maps-exhaustion"]);
}

#[test]
fn a_copy_excuses_neither_a_high_level_nor_another_cause() {
    for (gains, rule) in [
        (Load { segments: 40.0, ..Load::default() }, "maps-exhaustion"),
        (Load { connections: 54.0, ..Load::default() }, "descriptors-exhaustion"),
        (Load { heap: 0.8 / 1_800.0, ..Load::default() }, "heap-exhaustion"),
    ] {
        let mut broker = Broker::healthy();
        broker.bench.set(MAX_LAG, [], 5e6);
        broker.gains = gains;
        assert!(broker.run_until(rule, minutes(15)).is_some(), "{rule}");
    }
}
