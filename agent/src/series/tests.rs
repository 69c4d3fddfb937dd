use std::{sync::Arc, time::Duration};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

struct Bench {
    store: Store,
    metric: Arc<Metric>,
    now: Timestamp,
}

fn topic(name: &str) -> Labels {
    Labels::new([("topic", name)])
}

impl Bench {
    fn new(kind: Kind) -> Self {
        let metric = Metric {
            name: "m".into(),
            kind,
            unit: "1".into(),
            help: "".into(),
            scope: Scope::Topic,
            is_private: false,
        };
        Self {
            store: Store::default(),
            metric: Arc::new(metric),
            now: Timestamp::from_millis(1 << 40),
        }
    }

    fn record(&mut self, coverage: Coverage, values: &[(&str, f64)]) {
        self.now = self.now + Duration::from_secs(10);
        let values = values.iter().map(|&(name, value)| (topic(name), value));
        self.store.record(self.now, &Reading::new(&self.metric, coverage, values), HOUR);
    }

    fn round(&mut self, values: &[(&str, f64)]) {
        self.record(Coverage::Complete, values);
    }

    fn ask(&self, query: Query) -> Answer {
        self.store.answer(&Query { name: "m".into(), ..query }).0
    }

    fn rows(&self, query: Query) -> Vec<Row> {
        match self.ask(query) {
            Answer::Values { rows, .. } => rows,
            other => panic!("{other:?}"),
        }
    }

    fn reduce(&self, reduction: Reduction, seconds: u64) -> f64 {
        self.rows(Query { reduction, window: Duration::from_secs(seconds), ..Query::default() })[0]
            .value
    }
}

#[test]
fn an_unreadable_value_is_neither_zero_nor_the_last_one() {
    let mut bench = Bench::new(Kind::Gauge);
    bench.round(&[("a", 5.0)]);
    bench.record(Coverage::Partial, &[]);
    assert_eq!(bench.ask(Query::default()), Answer::Unreadable);
    assert_eq!(bench.store.samples().count(), 0);

    bench.round(&[]);
    assert_eq!(bench.ask(Query::default()), Answer::Absent);
}

#[test]
fn a_series_missing_from_a_partial_reading_is_unreadable_not_absent() {
    let mut bench = Bench::new(Kind::Gauge);
    bench.record(Coverage::Partial, &[("a", 5.0)]);
    assert!(matches!(bench.ask(Query::default()), Answer::Values { partial: true, .. }));
    assert_eq!(bench.ask(Query { matching: topic("b"), ..Query::default() }), Answer::Unreadable);
}

#[test]
fn reductions_see_only_their_window() {
    let mut bench = Bench::new(Kind::Gauge);
    for value in [900.0, 10.0, 40.0, 30.0, 40.0] {
        bench.round(&[("a", value)]);
    }
    assert_eq!(bench.reduce(Reduction::Latest, 30), 40.0);
    assert_eq!(bench.reduce(Reduction::Increase, 30), 30.0);
    assert_eq!(bench.reduce(Reduction::Rate, 30), 1.0);
    assert_eq!(bench.reduce(Reduction::Trend, 30), 0.8);
    assert_eq!(bench.reduce(Reduction::Min, 30), 10.0);
    assert_eq!(bench.reduce(Reduction::Max, 30), 40.0);
    assert_eq!(bench.reduce(Reduction::Mean, 30), 30.0);
    assert_eq!(bench.reduce(Reduction::Max, 40), 900.0);
}

#[test]
fn one_point_has_no_rate() {
    let mut bench = Bench::new(Kind::Counter);
    bench.round(&[("a", 0.0)]);
    let rate = Query { reduction: Reduction::Rate, window: HOUR, ..Query::default() };
    assert_eq!(bench.ask(rate), Answer::Unreadable);
    assert_eq!(bench.reduce(Reduction::Increase, 60), 0.0);
}

#[test]
fn rows_are_summed_then_filtered_then_ranked() {
    let mut bench = Bench::new(Kind::Gauge);
    bench.round(&[("a", 1.0), ("b", 7.0), ("c", 3.0), ("d", 9.0)]);
    let top = bench.rows(Query { above: Some(1.0), top: Some(2), ..Query::default() });
    assert_eq!(
        top.iter().map(|row| row.labels.clone()).collect::<Vec<_>>(),
        [topic("d"), topic("b")]
    );
    let total =
        bench.rows(Query { sum_by: Some(Vec::new()), above: Some(19.0), ..Query::default() });
    assert_eq!((total.len(), total[0].value), (1, 20.0));
}

#[test]
fn a_counter_that_ends_and_returns_neither_falls_nor_spikes() {
    let mut bench = Bench::new(Kind::Counter);
    bench.round(&[("a", 0.0)]);
    bench.round(&[("a", 500.0)]);
    bench.round(&[]);
    assert_eq!(bench.store.held(), 0);

    bench.round(&[("a", 20.0)]);
    assert_eq!(bench.reduce(Reduction::Latest, 60), 520.0);
    assert_eq!(bench.reduce(Reduction::Rate, 60), 2.0);
}

#[test]
fn an_increase_while_blind_is_spread_over_the_blind_time() {
    let mut bench = Bench::new(Kind::Counter);
    bench.round(&[("a", 0.0)]);
    for _ in 0..9 {
        bench.record(Coverage::Partial, &[]);
    }
    bench.round(&[("a", 1000.0)]);
    assert_eq!(bench.reduce(Reduction::Rate, 10), 10.0);
}

#[test]
fn a_day_of_rounds_keeps_a_bounded_history_that_spans_the_window() {
    let mut bench = Bench::new(Kind::Gauge);
    for round in 0..8640 {
        bench.round(&[("a", f64::from(round))]);
    }
    let row =
        &bench.rows(Query { reduction: Reduction::Points, window: HOUR, ..Query::default() })[0];
    assert!((80..=96).contains(&row.points.len()), "{}", row.points.len());
    assert_eq!(row.span, HOUR);
    assert!((bench.reduce(Reduction::Trend, 3600) - 0.1).abs() < 1e-9);
}

#[test]
fn a_name_no_longer_recorded_is_forgotten() {
    let mut bench = Bench::new(Kind::Gauge);
    bench.round(&[("a", 1.0)]);
    bench.store.forget_before(bench.now);
    assert_eq!(bench.store.held(), 1);
    bench.store.forget_before(bench.now + HOUR);
    assert_eq!(bench.store.held(), 0);
}

#[test]
fn labels_that_churn_in_partial_readings_do_not_pile_up() {
    let mut bench = Bench::new(Kind::Gauge);
    let names = Vec::from_iter((0..store::MAX_SILENT).map(|number| number.to_string()));
    bench.round(&Vec::from_iter(names.iter().map(|name| (&**name, 1.0))));
    bench.record(Coverage::Partial, &[("a", 1.0)]);
    assert_eq!(bench.store.held(), store::MAX_SILENT + 1);
    bench.record(Coverage::Partial, &[("b", 1.0)]);
    assert_eq!(bench.store.held(), 1);
}

#[test]
fn a_query_that_names_every_label_costs_little_and_finds_only_a_current_series() {
    let mut bench = Bench::new(Kind::Gauge);
    let names = Vec::from_iter((0..5_000).map(|n| format!("t{n}")));
    bench.round(&Vec::from_iter(names.iter().map(|name| (name.as_str(), 7.0))));
    let query = |name| Query { name: "m".into(), matching: topic(name), ..Query::default() };
    assert_eq!(bench.rows(query("t42"))[0].labels, topic("t42"));
    assert!(bench.store.answer(&query("t42")).1 < 50);
    assert_eq!(bench.ask(query("other")), Answer::Absent);

    bench.record(Coverage::Partial, &[("t1", 7.0)]);
    assert_eq!(bench.ask(query("t42")), Answer::Unreadable);
}

#[test]
fn a_reading_answers_only_the_requests_that_it_covers() {
    let topic = |name| Labels::new([("topic", name)]);
    let partition = |name| Labels::new([("topic", name), ("partition", "0")]);
    let metric = Metric::own("detail", Kind::Gauge, "", "");
    let mut reading = Reading::complete(&metric, ["a", "b", "c"].map(|it| (partition(it), 1.0)));

    reading.keep_requested(&[topic("a"), topic("b")]);
    reading.keep_requested(&[Labels::default()]);
    assert_eq!(reading.answered, Some(vec![topic("a"), topic("b")]));

    reading.keep_requested(&[partition("b"), topic("c")]);
    assert_eq!(reading.answered, Some(vec![partition("b")]));
    assert_eq!(reading.values, [(partition("b"), 1.0)]);
}

#[test]
fn a_query_that_names_the_first_label_looks_only_at_those_series() {
    let Bench { mut store, metric, now } = Bench::new(Kind::Gauge);
    let pair =
        |n: u32| Labels::new([("group", (n / 4).to_string()), ("topic", (n % 4).to_string())]);
    let mut values = Vec::from_iter((0..1_000).map(|n| (pair(n), f64::from(n))));
    let mut ask = |values: &[(Labels, f64)], key, value| {
        store.record(now, &Reading::complete(&metric, values.to_vec()), HOUR);
        let matching = Labels::new([(key, value)]);
        match store.answer(&Query { name: "m".into(), matching, ..Query::default() }) {
            (Answer::Values { rows, .. }, work) => (rows.iter().map(|it| it.value).sum(), work),
            (_, work) => (0.0, work),
        }
    };
    assert_eq!(ask(&values, "group", "2"), (8.0 + 9.0 + 10.0 + 11.0, 28));
    assert_eq!(ask(&values, "group", "2a"), (0.0, 20));
    assert_eq!(ask(&values, "topic", "0"), (124_500.0, 2_000));

    // This one begins with another key, so it is not beside the rest of its group.
    values.push((Labels::new([("client", "a"), ("group", "2")]), 100.0));
    assert_eq!(ask(&values, "group", "2"), (138.0, 2_002));
}
