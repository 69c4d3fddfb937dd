//! Windows of seconds tell a leak from a burst of load.

use super::*;

fn watched(collector: Collector, window: u64) -> Broker {
    let mut broker = Broker::new(collector, 0.2);
    (broker.interval, broker.uptime) = (seconds(1), 0.0);
    for rule in ["heap-exhaustion", "descriptors-exhaustion", "maps-exhaustion"] {
        broker.bench.rule(rule).window(seconds(window)).hold(seconds(0));
    }
    broker.bench.rule("producer-ids-growing").window(seconds(window)).hold(seconds(0));
    assert!(broker.run(seconds(40)).is_quiet());
    broker
}

#[test]
fn bursts_of_load_raise_nothing() {
    for window in [5, 10, 20] {
        let mut broker = watched(Collector::Serial, window);
        let files = Load { connections: 1_400.0, segments: 600.0, ..Load::default() };
        for (gains, garbage_rate) in [(files, 0.0), (Load { heap: 0.02, ..Load::default() }, 0.05)]
        {
            (broker.gains, broker.jvm.garbage_rate) = (gains, garbage_rate);
            broker.run(seconds(22));
            (broker.gains, broker.jvm.garbage_rate) = (Load::default(), 0.0);
            broker.run(seconds(30));
        }
        assert!(broker.bench.fired().is_empty(), "{window} s: {:?}", broker.bench.fired());
    }
}

#[test]
fn a_few_new_producers_raise_nothing() {
    let mut broker = watched(Collector::Serial, 8);
    broker.gains.ids = 100.0;
    broker.run(minutes(1));
    assert!(broker.bench.fired().is_empty(), "{:?}", broker.bench.fired());
}

#[test]
fn a_leak_with_a_cause_is_told_before_the_level_is_high() {
    for (gains, rule) in [
        (Load { ids: HEAP / 300.0 / 120.0, ..Load::default() }, "heap-exhaustion"),
        (Load { connections: 1_000.0, ..Load::default() }, "descriptors-exhaustion"),
    ] {
        let mut broker = watched(Collector::G1, 24);
        broker.gains = gains;
        assert!(broker.run_until(rule, seconds(60)).is_some(), "{rule}");
    }
}
