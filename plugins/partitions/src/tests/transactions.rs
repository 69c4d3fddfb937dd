use super::*;
use crate::transactions::*;

const RULE: &str = "transaction-open";

fn transaction(topic: &str, id: &str, state: &str) -> Labels {
    partition(topic, 2).with("transactional_id", id).with("producer_id", 42).with("state", state)
}

fn begin(bench: &mut Bench<Partitions>, topic: &str, id: &str, state: &str) {
    let labels = transaction(topic, id, state);
    bench.set(HELD, partition(topic, 2), 0).ramp(HELD, partition(topic, 2), 1);
    bench.set(AGE, &labels, 0).ramp(AGE, &labels, 1).set(START, labels, 1_234_567);
}

fn end(bench: &mut Bench<Partitions>) -> &mut Bench<Partitions> {
    bench.remove(HELD, []).remove(AGE, []).remove(START, [])
}

#[test]
fn a_long_transaction_is_named_and_resolves_when_it_ends() {
    let mut bench = bench();
    begin(&mut bench, "orders", "flink-sink-7", "ongoing");
    assert!((0..36).all(|_| bench.step().requests.is_empty()));
    assert!(bench.run(minutes(5)).is_quiet());
    let outcome = bench.run(minutes(2));
    assert_eq!(outcome.firing(), [RULE]);
    assert!(outcome.wishes.is_empty());
    let finding = outcome.finding(RULE);
    assert_eq!((cause(finding), finding.severity), ("long-running", Some(Severity::Warning)));
    assert_eq!(
        finding.summary,
        "The transaction of flink-sink-7 has been open in partition 2 of orders for 13m. Consumers \
        with read_committed cannot read past it"
    );
    bench.check_hidden_inputs().run(minutes(8));

    begin(end(&mut bench), "orders", "flink-sink-7", "ongoing");
    assert!(bench.run(minutes(1)).alerts.is_empty());
}

#[test]
fn a_hanging_transaction_is_critical_after_half_the_window() {
    let mut bench = bench();
    begin(&mut bench, "orders", "", "hanging");
    let outcome = bench.run(minutes(7));
    assert_eq!(outcome.firing(), [RULE]);
    let finding = outcome.finding(RULE);
    assert_eq!((cause(finding), finding.severity), ("hanging", Some(Severity::Critical)));
    assert!(finding.summary.starts_with("The transaction of producer id 42 has hung"));
    assert!(finding.advice.contains("abort --topic orders --partition 2 --start-offset 1234567"));
    assert_eq!(outcome.wishes[0].1.target, Wish::abort_transaction("orders", 2, 1_234_567).target);
    bench.check_hidden_inputs().run(minutes(8));

    let blind = bench.unreadable(AGE).run(minutes(10));
    assert_eq!(blind.alerts[0].1.severity, Severity::Critical);
    assert!(end(bench.readable(AGE)).run(minutes(1)).alerts.is_empty());
}

#[test]
fn without_the_acl_the_cause_is_unknown_and_the_finding_still_ends() {
    let mut bench = bench();
    begin(&mut bench, "orders", "", "unknown");
    assert_eq!(cause(bench.run(minutes(13)).finding(RULE)), "unknown");
    begin(end(&mut bench), "orders", "", "unknown");
    assert!(bench.run(minutes(1)).alerts.is_empty());
}

#[test]
fn a_restart_of_the_agent_resolves_nothing() {
    for state in ["ongoing", "hanging", "unknown"] {
        let mut bench = bench();
        begin(&mut bench, "orders", "", state);
        bench.run(minutes(13));
        bench.restart().remove(HELD, []).partial(HELD).run(minutes(2));
        bench.readable(HELD).ramp(HELD, partition("orders", 2), 1);
        if state != "ongoing" {
            begin(&mut bench, "orders", "", state);
        }
        assert_eq!(bench.run(minutes(15)).firing(), [RULE], "{state}");
        assert_eq!(bench.fired(), [RULE], "{state}");
    }
}

#[test]
fn a_partition_that_is_led_elsewhere_now_is_withdrawn() {
    let mut bench = bench();
    begin(&mut bench, "orders", "", "hanging");
    bench.run(minutes(13));
    assert_eq!(bench.remove(HELD, []).step().withdrawn.len(), 1);
}

#[test]
fn a_transaction_over_many_topics_makes_few_findings() {
    let mut bench = bench();
    for number in 0..40 {
        begin(&mut bench, &format!("topic-{number}"), "streams", "ongoing");
    }
    assert_eq!(bench.run(minutes(13)).firing(), [RULE; 6]);
    assert!(end(&mut bench).run(minutes(1)).alerts.is_empty());
}

#[test]
fn only_a_long_gap_makes_the_rule_blind() {
    let mut bench = bench();
    assert!(bench.partial(HELD).run(minutes(3)).is_quiet());
    assert!(bench.run(minutes(4)).is_undecided(RULE));
}
