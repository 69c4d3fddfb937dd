use super::{stuck::answering, *};

const RULE: &str = "probe-failing";
const UP: &str = "kafka.probe.up";
const DURATION: &str = "kafka.probe.duration";
const FAILURE_TIME: &str = "kafka.probe.failure.time";
const CAUSES: [&str; 4] = ["unreachable", "no-answer", "write-failed", "not-replicated"];

fn forget<'b>(bench: &'b mut Bench, broker: &str) -> &'b mut Bench {
    for cause in CAUSES {
        bench.remove(FAILURE_TIME, [("broker", broker), ("cause", cause)]);
    }
    for step in ["write", "metadata"] {
        bench.remove(DURATION, [("broker", broker), ("step", step)]);
    }
    bench.remove(UP, [("broker", broker)])
}

fn pass<'b>(bench: &'b mut Bench, broker: &str) -> &'b mut Bench {
    forget(bench, broker).set(UP, [("broker", broker)], 1);
    bench.set(DURATION, [("broker", broker), ("step", "write")], 0.002)
}

fn fail<'b>(bench: &'b mut Bench, broker: &str, cause: &str) -> &'b mut Bench {
    let labels = [("broker", broker), ("cause", cause)];
    forget(bench, broker).set(UP, [("broker", broker)], 0);
    bench.set(FAILURE_TIME, labels, 0).ramp(FAILURE_TIME, labels, 1)
}

/// The agent runs beside broker 1.
fn probing(brokers: &[&str]) -> Bench {
    let mut bench = healthy();
    for broker in brokers {
        pass(&mut bench, broker);
    }
    assert!(answering(&mut bench, 100).run(minutes(1)).is_quiet());
    bench
}

#[test]
fn a_peer_that_does_not_answer_pages_within_a_minute_and_resolves_on_a_pass() {
    let mut bench = probing(&["1", "2", "3"]);
    let outcome = fail(&mut bench, "2", "no-answer").run(minutes(1));
    let finding = outcome.finding(RULE);
    assert_eq!(outcome.firing(), [RULE]);
    assert_eq!((cause(finding), &finding.labels), ("no-answer", &[("broker", "2")].into()));
    assert!(finding.summary.ends_with("although broker 3 answers"), "{}", finding.summary);
    bench.check_hidden_inputs();

    assert_eq!(forget(&mut bench, "2").partial(FAILURE_TIME).run(minutes(5)).firing(), [RULE]);
    assert!(pass(bench.readable(FAILURE_TIME), "2").run(minutes(1)).is_quiet());
}

#[test]
fn a_broker_that_is_fenced_in_time_is_left_to_the_other_rules() {
    let mut bench = probing(&["1", "2", "3"]);
    fail(&mut bench, "2", "unreachable").run(seconds(30));
    assert!(forget(&mut bench, "2").run(minutes(5)).is_quiet() && bench.fired().is_empty());
}

#[test]
fn an_agent_that_reaches_no_peer_blames_none() {
    let mut bench = probing(&["1", "2", "3"]);
    fail(&mut bench, "2", "no-answer");
    let outcome = fail(&mut bench, "3", "unreachable").run(minutes(10));
    assert!(outcome.is_undecided(RULE) && bench.fired().is_empty());
}

#[test]
fn the_only_peer_is_blamed_only_while_it_follows_this_broker() {
    let mut bench = probing(&["1", "2"]);
    assert_eq!(fail(&mut bench, "2", "no-answer").run(minutes(1)).firing(), [RULE]);

    let mut bench = probing(&["1", "2"]);
    fail(&mut bench, "2", "no-answer").set("kafka.partition.under_replicated", [], 1);
    assert!(!bench.run(minutes(5)).firing().contains(&RULE));
}

#[test]
fn a_leader_is_not_blamed_while_kafka_may_still_drop_its_follower() {
    let mut bench = probing(&["1", "2", "3"]);
    assert!(fail(&mut bench, "2", "not-replicated").run(seconds(50)).stated().is_empty());
    assert_eq!(bench.run(seconds(50)).firing(), [RULE]);
}

#[test]
fn this_broker_pages_for_one_silent_listener_but_not_twice_when_it_is_stuck_or_down() {
    let mut bench = probing(&["1"]);
    fail(&mut bench, "1", "no-answer").set("kafka.broker.serving", [], 0);
    assert_eq!(bench.run(minutes(1)).firing(), [RULE]);

    let mut bench = probing(&["1"]);
    answering(fail(&mut bench, "1", "no-answer"), 0).set("kafka.broker.serving", [], 0);
    bench.run(minutes(5));
    assert_eq!(bench.fired(), ["broker-stuck"]);

    let mut bench = probing(&["1"]);
    fail(&mut bench, "1", "no-answer").set("kafka.broker.state", [], 2).run(minutes(5));
    assert_eq!(bench.fired(), ["broker-down"]);
}

#[test]
fn a_wrong_bootstrap_is_no_page() {
    let mut bench = probing(&["1"]);
    assert!(fail(&mut bench, "1", "unreachable").run(minutes(5)).is_undecided(RULE));
    assert!(bench.fired().is_empty());
}
