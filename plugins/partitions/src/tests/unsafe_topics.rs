use super::*;
use crate::unsafe_topics::*;

const RULE: &str = "unsafe-topic";

fn cluster() -> Bench<Partitions> {
    let mut bench = bench();
    bench.set(BROKERS, [], 6).set(CLUSTER_RACKS, [], 3);
    bench
}

fn add(bench: &mut Bench<Partitions>, topic: &str, [replicas, min_isr, racks]: [u32; 3]) {
    bench.set(REPLICAS, topic_labels(topic), replicas).set(RACKS, topic_labels(topic), racks);
    bench.topic_setting(topic, "min.insync.replicas", min_isr);
}

fn causes(outcome: &Outcome) -> Vec<(&str, &str)> {
    let findings = outcome.findings_of(RULE).into_iter();
    findings.filter_map(|it| Some((it.labels.get("topic")?, cause(it)))).collect()
}

#[test]
fn each_risk_is_info_and_ends_when_it_is_fixed() {
    let mut bench = cluster();
    let topics = [("a", [1, 1, 1]), ("b", [2, 2, 2]), ("c", [3, 2, 1]), ("d", [3, 2, 3])];
    for (topic, shape) in topics.into_iter().chain([("safe", [3, 2, 3])]) {
        add(&mut bench, topic, shape);
    }
    add(&mut bench, "__brokerguard_leases", [1, 1, 1]);
    let outcome = bench.topic_setting("d", "unclean.leader.election.enable", true).run(minutes(1));
    assert_eq!(
        causes(&outcome),
        [
            ("a", "single-replica"),
            ("b", "no-spare-replica"),
            ("c", "one-rack"),
            ("d", "unclean-allowed")
        ]
    );
    assert!(outcome.alerts.iter().all(|(_, alert)| alert.severity == Severity::Info));

    for (topic, _) in topics {
        add(&mut bench, topic, [3, 2, 3]);
    }
    bench.topic_setting("d", "unclean.leader.election.enable", false);
    assert!(bench.run(minutes(6)).alerts.is_empty());
}

#[test]
fn hidden_inputs_end_no_finding() {
    let mut bench = cluster();
    for (topic, shape) in [("a", [1, 1, 1]), ("b", [2, 2, 2]), ("c", [3, 2, 1]), ("d", [3, 2, 3])] {
        add(&mut bench, topic, shape);
    }
    bench.topic_setting("d", "unclean.leader.election.enable", true).run(minutes(1));
    assert_eq!(bench.check_hidden_inputs().run(minutes(11)).firing(), [RULE; 4]);
}

#[test]
fn one_broker_or_one_rack_cannot_do_better() {
    let mut bench = cluster();
    add(&mut bench, "orders", [1, 1, 1]);
    assert!(bench.set(BROKERS, [], 1).run(minutes(6)).is_quiet());
    add(&mut bench, "orders", [3, 2, 1]);
    assert!(bench.set(BROKERS, [], 3).set(CLUSTER_RACKS, [], 1).run(minutes(6)).is_quiet());
}

#[test]
fn thousands_of_topics_make_six_findings_and_never_an_undecided_rule() {
    let mut bench = cluster();
    for number in 0..3_000 {
        add(&mut bench, &format!("Topic-{number}"), [1, 1, 1]);
    }
    add(&mut bench, "__consumer_offsets", [1, 1, 1]);
    let outcome = bench.run(minutes(1));
    assert_eq!(causes(&outcome)[0], ("__consumer_offsets", "single-replica"));
    assert!(outcome.findings[5].1.summary.ends_with("and 2993 more"), "{:?}", outcome.findings);

    bench.restart().unreadable(REPLICAS).unknown_topic_settings(Gap::Unreadable);
    assert!(
        (0..40).map(|_| bench.step()).all(|it| it.findings.len() == 6 && it.undecided.is_empty())
    );
    assert_eq!(bench.fired(), [RULE; 6]);
}

#[test]
fn a_topic_that_another_agent_reports_now_is_withdrawn() {
    let mut bench = cluster();
    add(&mut bench, "orders", [1, 1, 1]);
    bench.run(minutes(1));
    bench.remove(REPLICAS, []);
    assert_eq!((0..36).map(|_| bench.step().withdrawn.len()).sum::<usize>(), 1);
}
