use std::time::Duration;

use super::*;
use crate::{
    collect::catalog::Catalog,
    series::{Coverage, Reading, Timestamp},
};

/// Rounds 10 s apart, with no history beyond what the store always keeps.
pub(crate) struct Rounds {
    pub overview: Overview,
    catalog: Catalog,
    store: Store,
    at: Timestamp,
}

impl Rounds {
    pub(crate) fn new() -> Self {
        let (overview, store, at) = Default::default();
        Self { overview, catalog: Catalog::built_in(), store, at }
    }

    /// Each line is `NAME KEY=VALUE... NUMBER`. A lone name is absent; with `?`, some of it is unread.
    pub(crate) fn play(&mut self, lines: &str) -> &Overview {
        self.at = self.at + Duration::from_secs(10);
        let mut readings = BTreeMap::new();
        for words in lines.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
            let Some((&name, rest)) = words.split_first() else { continue };
            let empty = || Reading::complete(self.catalog.metric(name), []);
            let reading = readings.entry(name).or_insert_with(empty);
            match rest {
                [] => {}
                ["?"] => reading.coverage = Coverage::Partial,
                [labels @ .., value] => {
                    let labels = Labels::new(labels.iter().map(|it| it.split_once('=').unwrap()));
                    reading.values.push((labels, value.parse().unwrap()));
                }
            }
        }
        readings.values().for_each(|reading| self.store.record(self.at, reading, Duration::ZERO));
        self.store.forget_before(self.at);
        self.overview = self.overview.next(&self.store);
        &self.overview
    }
}

#[test]
fn every_series_but_the_forecast_is_in_the_catalog() {
    let catalog = Catalog::built_in();
    let series = TABLES.iter().flat_map(|spec| spec.columns).map(|column| column.series);
    let foreign = Vec::from_iter(series.filter(|name| catalog.get(name).is_none()));
    assert_eq!(foreign, ["kafka.log_dir.time_to_full"]);
}

#[test]
fn a_rate_is_unknown_at_first_and_spans_the_rounds_that_were_missed() {
    let mut rounds = Rounds::new();
    let mut bytes_in = |line| {
        let table = rounds.play(line).table(Subject::Clients);
        (table.rows.first().map(|row| row.sum(&["bytes_in"])), table.partial)
    };
    assert_eq!(bytes_in("kafka.network.io direction=in 0"), (None, true));
    assert_eq!(bytes_in("kafka.network.io direction=in 500"), (Some(Figure::Known(50.0)), false));
    assert_eq!(bytes_in("kafka.network.io ?"), (None, true));
    assert_eq!(bytes_in("kafka.network.io direction=in 200"), (Some(Figure::Known(10.0)), false));
}

#[test]
fn what_does_not_exist_is_told_from_what_was_not_read() {
    let mut rounds = Rounds::new();
    let mut behind = |more: &str| {
        let lines = format!("kafka.consumer_group.lag_sum group=g topic=t 7\n{more}");
        rounds.play(&lines).table(Subject::ConsumerLag).rows[0].sum(&["seconds"])
    };
    let other = "kafka.consumer_group.lag.time group=g topic=other 3";
    assert_eq!(behind(other), Figure::Absent);
    assert_eq!(behind(&format!("{other}\nkafka.consumer_group.lag.time ?")), Figure::Unknown);
    assert_eq!(behind(""), Figure::Unknown);
    assert_eq!(behind("kafka.consumer_group.lag.time group=g topic=t 0"), Figure::Known(0.0));
}

#[test]
fn the_hottest_topics_are_kept_and_all_are_counted() {
    let topic = |n| format!("kafka.topic.io topic=t{n} direction=in {n}\n");
    let lines =
        (0..500).map(topic).collect::<String>() + "kafka.topic.io topic=t3 direction=out 900";
    let mut rounds = Rounds::new();
    (0..TRAIL_ROUNDS + 5).for_each(|_| _ = rounds.play(&lines));

    let table = rounds.overview.table(Subject::Topics);
    let names = Vec::from_iter(table.rows.iter().filter_map(|row| row.labels.get("topic")));
    assert_eq!((&names[..3], names.len(), table.count), (&["t3", "t499", "t498"][..], ROWS, 500));
    assert_eq!(table.rows[0].trail, [Some(90.3); TRAIL_ROUNDS]);
    assert!(table.rows[ROWS_WITH_A_TRAIL].trail.is_empty());
}

#[test]
fn the_fullest_disk_is_first() {
    let lines = "kafka.log_dir.usable log_dir=/a 900\nkafka.log_dir.usable log_dir=/b 5";
    let mut rounds = Rounds::new();
    assert_eq!(rounds.play(lines).table(Subject::Disks).rows[0].labels.get("log_dir"), Some("/b"));
}
