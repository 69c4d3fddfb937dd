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
    for (stages, expected) in [
        (&["load"][..], "load-failed"),
        (&["apply", "controller"], "apply-failed"),
        (&["controller"], "controller-fault"),
    ] {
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
