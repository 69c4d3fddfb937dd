use super::*;

const ORDERS: [(&str, &str); 1] = [("topic", "orders")];
const AUDIT: [(&str, &str); 1] = [("topic", "audit")];

/// Whether the rule states a finding, and whether it is undecided.
fn judged(bench: &mut Bench<Rules>) -> (bool, bool) {
    let outcome = bench.step();
    (!outcome.findings.is_empty(), outcome.is_undecided("A"))
}

#[test]
fn unreadable_input_neither_fires_nor_resolves() {
    for expression in [
        "active > 0",
        "absent(active)",
        "(sum(active) or vector(0)) == 0",
        "vector(1) unless on () active",
    ] {
        assert_eq!(judged(bench(expression).unreadable(ACTIVE)), (false, true), "{expression}");
    }
    let mut bench = bench("active > 0");
    bench.set(ACTIVE, [], 1).step();
    assert_eq!(bench.unreadable(ACTIVE).run(hours(1)).firing(), ["A"]);
    assert!(bench.set(ACTIVE, [], 0).step().firing().is_empty());
}

#[test]
fn a_part_of_the_series_fires_only_what_the_rest_could_not_change() {
    for (expression, fires) in [
        ("errors_total > 5", true),
        ("sum(errors_total) > 5", true),
        ("2 * sum(errors_total) + 1 != 0", true),
        ("min(errors_total) < 9", true),
        ("sum(errors_total) < 9", false),
        ("-sum(errors_total) > -9", false),
        ("count(errors_total) == 1", false),
        ("avg(errors_total) > 5", false),
        ("topk(1, errors_total) > 5", false),
        ("errors_total / scalar(sum(errors_total)) > 0.5", false),
    ] {
        let mut bench = bench(expression);
        assert_eq!(judged(bench.set(ERRORS, ORDERS, 7)), (true, false), "{expression}");
        assert_eq!(judged(bench.partial(ERRORS)), (fires, true), "{expression}");
    }
}

#[test]
fn with_a_part_unread_only_an_alert_whose_own_series_is_well_resolves() {
    let mut bench = bench("errors_total > 5");
    bench.set(ERRORS, ORDERS, 7).set(ERRORS, AUDIT, 7).step();
    let outcome = bench.set(ERRORS, ORDERS, 0).remove(ERRORS, AUDIT).partial(ERRORS).step();
    assert_eq!(Vec::from_iter(outcome.alerts.iter().map(|(_, it)| &it.labels)), [&AUDIT.into()]);
}

#[test]
fn a_range_that_is_not_yet_full_fires_only_what_its_start_could_not_change() {
    for (expression, fires_early) in [
        ("increase(errors_total[10m]) > 50", true),
        ("max_over_time(errors_total[10m]) > 50", true),
        ("rate(errors_total[10m]) < 2", false),
        ("min_over_time(errors_total[10m]) > 0", false),
        ("avg_over_time(errors_total[10m]) > 0", false),
        ("resets(errors_total[10m]) == 0", false),
    ] {
        let mut bench = bench(expression);
        bench.ramp(ERRORS, ORDERS, 1).run(minutes(2));
        assert_eq!(judged(&mut bench), (fires_early, true), "{expression}");
        bench.run(minutes(8));
        assert_eq!(judged(&mut bench), (true, false), "{expression}");
    }
}

#[test]
fn an_offset_that_reaches_unread_rounds_ends_no_alert() {
    for past in ["errors_total offset 30m", "min_over_time(errors_total[1m] offset 30m)"] {
        let mut bench = bench(&format!("errors_total - {past} > 100"));
        bench.ramp(ERRORS, ORDERS, 1).run(minutes(40));
        bench.unreadable(ERRORS).run(minutes(2));
        bench.set(ERRORS, ORDERS, 9_000).ramp(ERRORS, ORDERS, 1).run(minutes(27));
        for _ in 0..30 {
            assert_eq!(bench.step().firing(), ["A"], "{past}");
        }
    }
}

#[test]
fn no_hidden_input_ends_an_alert() {
    let mut bench = bench(
        "sum by (topic) (rate(errors_total[1m])) > 0.5 and on () active unless on (topic) kafka_consumergroup_lag",
    );
    bench.ramp(ERRORS, ORDERS, 1).ramp(ERRORS, AUDIT, 2).set(ACTIVE, [], 1).run(minutes(2));
    assert_eq!(bench.check_hidden_inputs().run(minutes(5)).firing(), ["A", "A"]);
}

#[test]
fn an_expression_that_fails_is_undecided_and_says_why() {
    let mut bench = bench("active * on () errors_total");
    let outcome = bench.set(ACTIVE, [], 1).set(ERRORS, ORDERS, 1).set(ERRORS, AUDIT, 1).step();
    assert!(outcome.undecided[0].2.contains("matches several"), "{outcome:?}");
}

#[test]
fn past_the_limit_of_findings_one_counts_the_rest() {
    let mut bench = bench("errors_total > 0");
    for topic in 0..600 {
        bench.set(ERRORS, Labels::NONE.with("topic", topic), 1);
    }
    let outcome = bench.step();
    assert_eq!(
        (outcome.findings.len(), &*outcome.findings[500].1.summary),
        (501, "100 more alerts of A are not shown")
    );
}
