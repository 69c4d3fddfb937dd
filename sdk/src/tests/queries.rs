//! Patterns, `below` and ratios.

use super::*;

const FAILED: &str = "failed";
const ALL: &str = "all";

type Ask = fn(&Round) -> Result<Vec<Row>, Unknown>;

#[derive(Default, Serialize, Deserialize)]
struct Asker {
    #[serde(skip)]
    ask: Option<Ask>,
}

impl Policy for Asker {
    fn describe(&self, policy: &mut Manifest<Self>) {
        policy.reads([FAILED, ALL]);
        policy.rule("found", |policy, round| {
            for row in policy.ask.unwrap()(round)? {
                round.report(
                    Finding::new(format!("{}={}", row.label("topic"), row.value))
                        .labels(&row.labels),
                );
            }
            Ok(())
        });
    }
}

fn bench(ask: Ask) -> Bench<Asker> {
    let mut bench = Bench::new(Asker { ask: Some(ask) });
    for (topic, value) in [("__offsets", 1), ("orders", 10), ("orders.eu", 20), ("idle", 0)] {
        bench.set(ALL, [("topic", topic)], value);
    }
    bench.set(FAILED, [("topic", "orders")], 5);
    bench
}

fn found(bench: &mut Bench<Asker>) -> String {
    Vec::from_iter(bench.step().findings.into_iter().map(|(_, it)| it.summary)).join(" ")
}

#[test]
fn conditions_and_thresholds_narrow_the_rows() {
    let cases: [(Ask, _); 4] = [
        (|round| round.query(ALL).like("topic", "orders*").rows(), "orders=10 orders.eu=20"),
        (
            |round| round.query(ALL).unlike("topic", "__*").not_matching("topic", "orders").rows(),
            "idle=0 orders.eu=20",
        ),
        (|round| round.query(ALL).not_matching("topic", "*").below(1).rows(), "idle=0"),
        (|round| round.query(ALL).above(0).below(20).rows(), "__offsets=1 orders=10"),
    ];
    for (ask, expected) in cases {
        assert_eq!(found(&mut bench(ask)), expected);
    }
}

#[test]
fn a_sum_that_lacks_a_part_is_never_below_and_ends_nothing() {
    let mut bench = bench(|round| round.query(ALL).sum_by([]).below(50).rows());
    assert_eq!(bench.run(minutes(1)).firing(), ["found"]);
    let outcome = bench.partial(ALL).run(minutes(5));
    assert_eq!((outcome.stated(), outcome.firing()), (vec![], vec!["found"]));
}

#[test]
fn a_missing_dividend_is_0_only_if_it_is_certainly_absent() {
    let mut bench =
        bench(|round| round.query(FAILED).divided_by(round.query(ALL)).below(0.6).rows());
    assert_eq!(found(&mut bench), "__offsets=0 orders=0.5 orders.eu=0");
    assert_eq!(found(bench.partial(FAILED)), "orders=0.5");
    bench.readable(FAILED).run(minutes(1));
    bench.check_hidden_inputs().run(minutes(5));
}

#[test]
fn a_ratio_of_partial_sums_is_undecided() {
    let mut bench = bench(|round| {
        let value =
            round.query(FAILED).divided_by(round.query(ALL).like("topic", "orders")).value()?;
        Ok(Vec::from_iter(value.map(|value| Row { value, ..Row::default() })))
    });
    assert_eq!(found(&mut bench), "=0.5");
    let outcome = bench.partial(ALL).step();
    assert!(outcome.findings.is_empty() && outcome.is_undecided("found"));
}
