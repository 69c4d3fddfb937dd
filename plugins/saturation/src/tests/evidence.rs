//! A finding resolves only on evidence that its fault is over.

use super::*;

#[test]
fn hiding_any_input_resolves_no_finding() {
    type Fault = fn(&mut Broker);
    let faults: [(&str, Fault); 4] = [
        ("handlers-saturated", |broker| _ = broker.set(HANDLERS, [], 0.1)),
        ("network-saturated", |broker| _ = broker.set(LISTENERS, [("listener", "TLS")], 0.1)),
        ("request-latency", |broker| phase(broker, "Produce", "remote", 0.3)),
        ("request-latency", |broker| phase(broker, "FetchConsumer", "local", 2.0)),
    ];
    for (rule, fault) in faults {
        let mut broker = healthy();
        fault(&mut broker);
        assert_eq!(broker.run(minutes(7)).firing(), [rule]);
        broker.check_hidden_inputs();
        assert_eq!(broker.run(minutes(3)).firing(), [rule]);
    }
}

fn slow() -> Broker {
    let mut broker = healthy();
    phase(&mut broker, "Produce", "local", 2.0);
    assert_eq!(broker.run(minutes(5)).firing(), ["request-latency"]);
    broker
}

#[test]
fn requests_that_no_longer_end_at_all_have_not_recovered() {
    let mut broker = slow();
    broker.ramp(REQUESTS, [("type", "Produce")], 0).remove(PHASES, [("type", "Produce")]);
    assert!(broker.set(HANDLERS, [], 0).run(hours(1)).firing().contains(&"request-latency"));
}

#[test]
fn latency_whose_clients_have_left_is_withdrawn() {
    let mut broker = slow();
    broker.ramp(REQUESTS, [("type", "Produce")], 0).remove(PHASES, [("type", "Produce")]);
    assert_eq!(broker.run(minutes(4)).firing(), ["request-latency"]);
    assert!((0..12).any(|_| !broker.step().withdrawn.is_empty()));
}

#[test]
fn a_saturated_listener_that_is_closed_is_withdrawn() {
    let mut broker = healthy();
    broker.set(LISTENERS, [("listener", "TLS")], 0.1).run(minutes(7));
    let outcome = broker.remove(LISTENERS, [("listener", "TLS")]).step();
    assert_eq!(outcome.withdrawn, [("network-saturated".into(), [("listener", "TLS")].into())]);
}
