use super::*;

const ERRORS: &str = "kafka.metadata.errors";
const RULE: &str = "metadata-errors";

fn set_errors<'a>(bench: &'a mut Bench, stages: &[&str], count: u32) -> &'a mut Bench {
    for stage in stages {
        bench.set(ERRORS, [("stage", *stage)], count);
    }
    bench
}

#[test]
fn an_error_pages_until_the_node_runs_again_without_one() {
    for (stages, expected) in
        [(&["load"][..], "load-failed"), (&["apply", "controller"], "apply-failed")]
    {
        let mut bench = healthy();
        assert!(set_errors(&mut bench, &["load", "apply", "controller"], 0).step().is_quiet());
        let outcome = set_errors(&mut bench, stages, 1).run(hours(2));
        assert_eq!((outcome.firing(), cause(outcome.finding(RULE))), (vec![RULE], expected));
        assert_eq!(outcome.alerts[0].1.severity, Severity::Critical);
        bench.check_hidden_inputs().run(minutes(2));

        set_errors(&mut bench, stages, 0).set("kafka.broker.state", [], 1);
        assert!(bench.run(minutes(5)).firing().contains(&RULE));
        assert!(bench.set("kafka.broker.state", [], 3).run(minutes(1)).firing().is_empty());
    }
}

#[test]
fn an_agent_that_starts_after_the_error_pages() {
    let mut bench = Bench::new(ReplicaHealth::default());
    let outcome = set_errors(&mut bench, &["apply"], 2).run(minutes(1));
    assert_eq!(outcome.firing(), [RULE]);
    assert!(
        outcome.finding(RULE).summary.starts_with("Node 1 has failed to apply metadata 2 times")
    );
}

#[test]
fn a_controller_pages_only_while_its_count_rises() {
    let mut bench = Bench::new(ReplicaHealth::default());
    for (count, time, severity) in [
        (3, minutes(1), Severity::Warning),
        (3, hours(1), Severity::Warning),
        (4, minutes(1), Severity::Critical),
        (4, minutes(3), Severity::Critical),
        (4, minutes(3), Severity::Warning),
    ] {
        let outcome = set_errors(&mut bench, &["controller"], count).run(time);
        assert_eq!(cause(outcome.finding(RULE)), "controller-fault");
        assert_eq!(outcome.alerts[0].1.severity, severity, "{count} for {time:?}");
    }
    bench.check_hidden_inputs().run(minutes(2));
    assert!(set_errors(&mut bench, &["controller"], 0).run(minutes(1)).firing().is_empty());
}
