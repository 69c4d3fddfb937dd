use brokerguard_sdk::Gap;

use super::*;
use crate::producer_ids::{TOPIC_RATE, TOPIC_USUAL_RATE};

const RULE: &str = "producer-ids-growing";
const HEAP_RULE: &str = "heap-exhaustion";
const AUDIT: [(&str, &str); 1] = [("topic", "audit")];

fn leaking(rate: f64) -> Broker {
    let mut broker = Broker::healthy();
    broker.gains.ids = rate;
    broker.bench.set(TOPIC_RATE, AUDIT, rate).set(TOPIC_USUAL_RATE, AUDIT, rate / 84.0);
    broker.bench.set(TOPIC_RATE, [("topic", "orders")], 0.1);
    broker
}

#[test]
fn a_leak_names_its_topic_and_resolves_when_it_stops() {
    let mut broker = leaking(70.0);
    let finding = broker.finding(RULE);
    assert_eq!(finding.labels, AUDIT.into());
    let culprit = "Topic audit gains 70 producer ids a second, 84 times its usual rate";
    assert!(finding.summary.ends_with(culprit), "{}", finding.summary);

    let asked = (0..2_160).filter(|_| !broker.step().requested(TOPIC_RATE).is_empty()).count();
    assert!((1..100).contains(&asked), "it asked in {asked} rounds of six hours");
    assert_eq!(broker.step().firing(), [RULE]);

    broker.gains.ids = 0.0;
    let after = broker.run(minutes(13));
    assert!(after.firing().is_empty() && after.requested(TOPIC_RATE).is_empty());
    assert_eq!(broker.bench.fired(), [RULE]);
}

#[test]
fn a_leak_is_told_without_the_topics_and_stays_one_alert_when_they_appear() {
    let mut broker = leaking(70.0);
    broker.bench.remove(TOPIC_RATE, []).gap(TOPIC_RATE, Gap::Forbidden);
    assert_eq!(broker.finding(RULE).labels, Labels::NONE);
    broker.bench.readable(TOPIC_RATE).set(TOPIC_RATE, AUDIT, 70.0);
    assert!(broker.run(minutes(2)).finding(RULE).summary.contains("Topic audit"));
    assert_eq!(broker.bench.fired(), [RULE]);
}

#[test]
fn a_fast_leak_is_one_alert_about_the_heap() {
    let mut broker = leaking(0.8 * HEAP / 300.0 / 1_800.0);
    broker.run(minutes(6));
    // The agent stops reading the topics when the heap has no room for the answer.
    broker.bench.remove(TOPIC_RATE, []).gap(TOPIC_RATE, Gap::Cut);
    let outcome = broker.run(minutes(22));
    let finding = outcome.finding(HEAP_RULE);
    assert_eq!(finding.cause.as_deref(), Some("producer-ids"));
    assert_eq!(finding.severity, Some(Severity::Critical));
    assert!(finding.summary.contains("Topic audit gains"), "{}", finding.summary);
    assert!(finding.advice.contains("reuse one producer"));
    assert_eq!(broker.bench.fired(), [HEAP_RULE]);
}

#[test]
fn a_firing_finding_is_withdrawn_and_not_resolved_when_the_heap_takes_over() {
    let mut broker = leaking(2_000.0);
    broker.run_until(RULE, minutes(15)).unwrap();
    let (_, outcome) = broker.run_until(HEAP_RULE, hours(3)).unwrap();
    assert_eq!(outcome.stated(), [HEAP_RULE, RULE]);
    let next = broker.step();
    assert_eq!(next.withdrawn, [(RULE.to_owned(), AUDIT.into())]);
    assert_eq!(broker.run(minutes(15)).firing(), [HEAP_RULE]);
    assert_eq!(broker.bench.fired(), [RULE, HEAP_RULE]);
}

#[test]
fn it_stays_if_the_rule_for_the_heap_is_switched_off() {
    let mut broker = leaking(0.8 * HEAP / 300.0 / 1_800.0);
    broker.run_until(HEAP_RULE, minutes(15)).unwrap();
    broker.bench.window_for(HEAP_RULE, [], None);
    assert_eq!(broker.run(minutes(5)).firing(), [RULE]);
}

#[test]
fn hidden_inputs_never_resolve_it() {
    let mut broker = leaking(500.0);
    broker.run_until(RULE, minutes(15)).unwrap();
    broker.bench.check_hidden_inputs();
    broker.run(minutes(14));
    broker.bench.restart();
    assert_eq!(broker.run(minutes(14)).firing(), [RULE]);
    assert_eq!(broker.bench.fired(), [RULE]);
}
