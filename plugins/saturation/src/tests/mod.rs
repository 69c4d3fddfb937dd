mod accept;
mod demotion;
mod evidence;
mod month;
mod shedding;
mod slow;
mod tail;

use brokerguard_sdk::testing::{Bench, Outcome};

use super::{threads::*, *};

type Broker = Bench<Saturation>;

fn healthy() -> Broker {
    let mut broker = Bench::new(Saturation::default());
    broker.set(HANDLERS, [], 0.8).set(LISTENERS, [("listener", "CLIENTS")], 0.7);
    for kind in ["Produce", "FetchConsumer", "FetchFollower"] {
        broker.ramp(REQUESTS, [("type", kind)], 100.0);
        for name in ["request_queue", "local", "remote", "throttle", "response_queue", "send"] {
            phase(&mut broker, kind, name, 0.001);
        }
    }
    assert!(broker.run(minutes(10)).is_quiet());
    broker
}

fn phase(broker: &mut Broker, kind: &str, phase: &str, seconds: f64) {
    broker.set(PHASES, [("type", kind), ("phase", phase)], seconds);
}

#[test]
fn idle_nodes_have_no_findings() {
    for is_broker in [true, false] {
        let mut node = Bench::new(Saturation::default());
        node.fact("node.broker", is_broker).set(HANDLERS, [], 1.0).set(
            REQUESTS,
            [("type", "Produce")],
            0.0,
        );
        assert!(node.run(seconds(20)).is_quiet());
    }
}

#[test]
fn saturated_handlers_recover_only_well_above_the_limit() {
    let mut broker = healthy();
    assert!(broker.set(HANDLERS, [], 0.31).run(hours(1)).is_quiet());
    assert_eq!(broker.set(HANDLERS, [], 0.29).run(minutes(6)).firing(), ["handlers-saturated"]);
    assert_eq!(broker.set(HANDLERS, [], 0.32).run(hours(1)).firing(), ["handlers-saturated"]);
    assert_eq!(broker.unreadable(HANDLERS).run(hours(1)).firing(), ["handlers-saturated"]);
    assert!(broker.set(HANDLERS, [], 0.5).run(minutes(6)).firing().is_empty());
    assert_eq!(broker.fired().len(), 1);
}

#[test]
fn bursts_that_take_every_handler_are_not_saturation() {
    let mut broker = Bench::new(Saturation::default());
    for _ in 0..10 {
        broker.set(HANDLERS, [], 0.0).run(seconds(80));
        broker.set(HANDLERS, [], 0.9).run(minutes(4));
    }
    assert!(broker.fired().is_empty());
}

#[test]
fn saturated_handlers_name_what_keeps_them_busy() {
    let cause = |fault: fn(&mut Broker)| {
        let mut broker = healthy();
        fault(&mut broker);
        let outcome = broker.set(HANDLERS, [], 0.05).run(minutes(6));
        outcome.finding("handlers-saturated").cause.clone().unwrap()
    };
    assert_eq!(cause(|broker| phase(broker, "Produce", "local", 0.07)), "slow-appends");
    assert_eq!(cause(|broker| phase(broker, "FetchConsumer", "local", 0.07)), "slow-reads");
    assert_eq!(cause(|broker| phase(broker, "Produce", "local", 0.009)), "request-rate");
    assert_eq!(
        cause(|broker| _ = broker.ramp(GC, [("jvm.gc.name", "G1 Old Generation")], 0.3)),
        "gc-pauses"
    );
    assert_eq!(
        cause(|broker| _ = broker.ramp(GC, [("jvm.gc.name", "G1 Old Generation")], 0.1)),
        "unknown"
    );
    assert_eq!(
        cause(|broker| _ = broker.ramp(GC, [("jvm.gc.name", "ZGC Cycles")], 0.9)),
        "unknown"
    );
}

#[test]
fn the_advice_for_gc_pauses_looks_for_a_leak_first() {
    let mut broker = healthy();
    broker.ramp(GC, [("jvm.gc.name", "G1 Old Generation")], 0.3).set(HANDLERS, [], 0.05);
    let advice = broker.run(minutes(6)).finding("handlers-saturated").advice.clone();
    assert!(advice.contains("kafka.producer_id.count") && !advice.contains("num.io.threads"));
}

#[test]
fn one_hot_listener_is_named_with_its_own_setting() {
    let mut broker = healthy();
    assert!(broker.set(LISTENERS, [("listener", "TLS")], 0.31).run(minutes(10)).is_quiet());
    let outcome = broker.set(LISTENERS, [("listener", "TLS")], 0.1).run(minutes(6));
    let finding = outcome.finding("network-saturated");
    assert_eq!(
        finding.summary,
        "The network threads of TLS on node 1 were idle 10% of the last 5m"
    );
    assert!(finding.advice.contains("listener.name.tls.num.network.threads with kafka-configs"));

    let outcome = broker.fact("node.broker", false).step();
    assert!(outcome.finding("network-saturated").advice.contains("restart it"));
}

#[test]
fn latency_is_blamed_on_the_phase_that_holds_it() {
    for (name, cause) in [
        ("request_queue", "request-queue"),
        ("local", "local"),
        ("remote", "followers"),
        ("throttle", "throttle"),
        ("response_queue", "response-queue"),
        ("send", "send"),
    ] {
        let mut broker = healthy();
        phase(&mut broker, "Produce", name, 0.09);
        assert!(broker.run(minutes(10)).is_quiet());
        phase(&mut broker, "Produce", name, 0.3);
        let outcome = broker.run(hours(3));
        assert_eq!(outcome.finding("request-latency").cause.as_deref(), Some(cause));
        phase(&mut broker, "Produce", name, 0.001);
        assert!(broker.run(minutes(4)).firing().is_empty());
    }
}

#[test]
fn harmless_slow_requests_are_not_latency() {
    let mut broker = healthy();
    phase(&mut broker, "FetchConsumer", "remote", 30.0);
    phase(&mut broker, "FetchFollower", "remote", 0.5);
    phase(&mut broker, "Produce", "local", 20.0);
    broker.run(seconds(30));
    phase(&mut broker, "Produce", "local", 0.001);
    broker.ramp(REQUESTS, [("type", "Produce")], 0.1).run(minutes(10));
    phase(&mut broker, "Produce", "local", 2.0);
    broker.run(hours(1));
    assert!(broker.fired().is_empty());
}

#[test]
fn requests_that_slow_to_a_trickle_have_not_recovered() {
    let mut broker = healthy();
    phase(&mut broker, "Produce", "local", 2.0);
    broker.run(minutes(5));
    let trickle = broker.ramp(REQUESTS, [("type", "Produce")], 0.1).run(hours(1));
    assert_eq!(trickle.firing(), ["request-latency"]);
    assert!(broker.ramp(REQUESTS, [("type", "Produce")], 0).run(minutes(6)).firing().is_empty());
}

#[test]
fn a_cluster_that_was_always_slow_is_reported_only_above_the_limit() {
    for (usual, fired) in [(0.15, 0), (1.5, 1)] {
        let mut broker = Bench::new(Saturation::default());
        phase(&mut broker, "Produce", "remote", usual);
        broker.ramp(REQUESTS, [("type", "Produce")], 100.0).run(hours(1));
        assert_eq!(broker.fired().len(), fired);
    }
}
