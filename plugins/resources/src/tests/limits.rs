//! Descriptors and memory maps.

use super::*;
use crate::maps::TOPIC_SIZE;

const RULE: &str = "descriptors-exhaustion";
const MAPS_RULE: &str = "maps-exhaustion";

#[test]
fn a_leak_that_kills_in_30_minutes_is_told_with_half_that_time_left() {
    for start in [0.04, 0.2, 0.4, 0.6, 0.75] {
        let mut broker = Broker::new(Collector::G1, 0.2);
        broker.load.connections = start * MOST_DESCRIPTORS - 2_200.0;
        assert!(broker.run(minutes(20)).is_quiet());
        broker.gains.connections = (1.0 - start) * MOST_DESCRIPTORS / 1_800.0;
        let finding = broker.finding(RULE);
        assert_eq!(finding.severity, Some(Severity::Warning));
        broker.run(minutes(14));
        assert_eq!(broker.bench.fired(), [RULE], "from {start}");
    }
}

#[test]
fn each_cause_is_named_with_a_countdown() {
    let none = Load::default();
    for (gains, cause, evidence) in [
        (Load { connections: 54.0, ..none }, "connections", "Listener CLIENTS has"),
        (Load { segments: 54.0, ..none }, "segments", "It has at least"),
        (Load { other_files: 54.0, ..none }, "unknown", "and gains 54 a second"),
    ] {
        let mut broker = Broker::healthy();
        broker.gains = gains;
        let finding = broker.finding(RULE);
        assert_eq!(finding.cause.as_deref(), Some(cause));
        let countdown = "The broker runs out of file descriptors in about 1";
        assert!(finding.summary.starts_with(countdown), "{}", finding.summary);
        assert!(finding.summary.contains(evidence), "{}", finding.summary);
        assert_eq!(finding.advice.contains("per.ip.overrides"), cause == "connections");
    }
}

#[test]
fn a_high_level_is_told_at_once_and_does_not_flap() {
    let mut broker = Broker::new(Collector::G1, 0.2);
    broker.uptime = 5.0;
    for (connections, severity) in [
        (95_000.0, Severity::Critical),
        (91_000.0, Severity::Critical),
        (80_000.0, Severity::Warning),
        (76_000.0, Severity::Warning),
    ] {
        broker.load.connections = connections;
        let outcome = broker.run(minutes(1));
        assert_eq!(outcome.finding(RULE).severity, Some(severity));
        assert_eq!(outcome.finding(RULE).cause.as_deref(), Some("connections"));
    }
    broker.load.connections = 1_000.0;
    assert!(broker.run(minutes(13)).firing().is_empty());
    assert_eq!(broker.bench.fired(), [RULE]);
}

#[test]
fn a_forecast_resolves_when_the_growth_stops_or_the_limit_is_raised() {
    for raises_limit in [false, true] {
        let mut broker = Broker::healthy();
        broker.gains.connections = 54.0;
        broker.run_until(RULE, minutes(15)).unwrap();
        if raises_limit {
            broker.bench.set(DESCRIPTOR_LIMIT, [], 1_000_000);
        } else {
            broker.gains.connections = 0.0;
        }
        assert!(broker.run(minutes(12)).firing().is_empty());
    }
}

#[test]
fn tiny_segments_use_up_the_maps_and_their_topic_is_named() {
    let mut broker = Broker::healthy();
    for (topic, size, segment) in [("tiny", 10.0 * GIB, 1 << 20), ("large", 900.0 * GIB, 1 << 30)] {
        broker.bench.set(TOPIC_SIZE, [("topic", topic)], size);
        broker.bench.topic_setting(topic, "segment.bytes", segment);
    }
    broker.gains.segments = 17.0;
    let finding = broker.finding(MAPS_RULE);
    assert_eq!(finding.cause.as_deref(), Some("segments"));
    let culprit = "Topic tiny holds 10 GiB, with a segment.bytes of 1 MiB";
    assert!(finding.summary.ends_with(culprit), "{}", finding.summary);
    assert_eq!(broker.run(minutes(18)).finding(MAPS_RULE).severity, Some(Severity::Critical));

    broker.bench.set(MAP_LIMIT, [], 1_048_576);
    assert!(broker.run(minutes(1)).firing().is_empty());
}

#[test]
fn hidden_inputs_never_resolve_them() {
    let mut broker = Broker::healthy();
    broker.gains = Load { connections: 35.0, segments: 17.0, ..Load::default() };
    assert_eq!(broker.run(minutes(13)).firing(), [RULE, MAPS_RULE]);
    broker.bench.check_hidden_inputs();
    broker.run(minutes(8));
    broker.bench.restart();
    assert_eq!(broker.run(minutes(8)).firing(), [RULE, MAPS_RULE]);
    assert_eq!(broker.bench.fired().len(), 2);
}
