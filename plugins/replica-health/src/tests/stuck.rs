use super::*;

const SERVING: &str = "kafka.broker.serving";
const IDLE: &str = "kafka.request_handler.idle";

pub(super) fn answering(bench: &mut Bench, requests: u32) -> &mut Bench {
    bench.ramp("kafka.request.completed", [("type", "Produce")], requests);
    bench.ramp("kafka.request.completed", [("type", "FetchConsumer")], requests)
}

#[test]
fn blocked_handlers_page_within_a_minute_with_jmx_alone() {
    let mut bench = healthy();
    answering(&mut bench, 100).set(IDLE, [], 0.8).run(minutes(1));
    let outcome = answering(&mut bench, 0).set(IDLE, [], 0).run(minutes(1));
    let finding = outcome.finding("broker-stuck");
    assert_eq!((cause(finding), &finding.labels), ("handlers-blocked", &[("broker", "1")].into()));
    assert_eq!(outcome.alerts[0].1.severity, Severity::Critical);
    assert_eq!(outcome.firing(), ["broker-stuck"]);
    assert!(answering(&mut bench, 100).run(minutes(1)).firing().is_empty());
}

#[test]
fn a_silent_listener_pages_although_the_handlers_are_idle() {
    let mut bench = healthy();
    let outcome = answering(&mut bench, 0).set(IDLE, [], 1).set(SERVING, [], 0).run(minutes(1));
    assert_eq!(cause(outcome.finding("broker-stuck")), "listener-silent");
    assert!(bench.set(SERVING, [], 1).run(minutes(1)).firing().is_empty());
}

#[test]
fn a_broker_that_is_idle_or_only_overloaded_is_not_stuck() {
    for (requests, idle, serving) in [(0, 1, None), (0, 0, Some(1)), (9, 0, None), (9, 0, Some(0))]
    {
        let mut bench = healthy();
        answering(&mut bench, requests).set(IDLE, [], idle);
        if let Some(serving) = serving {
            bench.set(SERVING, [], serving);
        }
        assert!(bench.run(minutes(10)).is_quiet() && bench.fired().is_empty());
    }
}

#[test]
fn a_stuck_broker_has_not_recovered_while_it_restarts() {
    let mut bench = healthy();
    answering(&mut bench, 0).set(IDLE, [], 0).run(minutes(1));
    let restarting = bench.set(IDLE, [], 1).set("kafka.broker.state", [], 2).run(minutes(5));
    assert!(restarting.firing().contains(&"broker-stuck"));
    assert!(bench.set("kafka.broker.state", [], 3).run(minutes(1)).firing().is_empty());
}
