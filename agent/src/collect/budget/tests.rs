use std::collections::BTreeSet;

use super::*;
use crate::{
    collect::WantedSeries,
    model::{Demand, ReadPlan},
    series::{Coverage, Timestamp},
};

const AT_MIN_ISR: &str = "kafka.partition.is_at_min_isr";
const LAG: &str = "kafka.consumer_group.lag_sum";
const AGE: &str = "kafka.consumer_group.lag.time";
const MARGIN: &str = "kafka.consumer_group.retention.margin";
const MEMBERS: &str = "kafka.consumer_group.members";

fn of_topics(catalog: &Catalog, name: &str, count: usize) -> Reading {
    let topics = (0..count).rev().map(|n| Labels::new([("topic", format!("t{n:05}"))]));
    Reading::complete(catalog.metric(name), topics.map(|labels| (labels, 1.0)))
}

fn pair(group: usize, topic: usize) -> Labels {
    Labels::new([("group", format!("g{group}")), ("topic", format!("t{topic}"))])
}

/// `judged` are the names that a policy reads.
fn run(catalog: &Catalog, readings: &mut [Reading], export: &str, judged: &[&str]) -> LimitOutcome {
    let export = toml::from_str(export).unwrap();
    let series = judged.iter().map(|&name| name.into()).collect();
    let plan = ReadPlan(vec![Demand { series, ..Demand::default() }]);
    let wanted = WantedSeries::new(catalog, &export, &plan);
    enforce(readings, &Round::fake(Timestamp::default(), catalog, &wanted))
}

#[test]
fn the_least_important_series_are_cut_first() {
    let catalog = Catalog::built_in();
    let kept = |max_series: usize| {
        let mut readings = [
            ("kafka.log.segment.count", 5_000),
            ("kafka.topic.message.count", 300),
            ("kafka.tiered.size", 20),
            (AT_MIN_ISR, 5),
            ("kafka.thread.dead", 10),
        ]
        .map(|(name, count)| of_topics(&catalog, name, count));
        run(&catalog, &mut readings, &format!("partitions = true\nmax_series = {max_series}"), &[]);
        readings.map(|reading| reading.values.len())
    };
    assert_eq!(kept(10_000), [5_000, 300, 20, 5, 10]);
    assert_eq!(kept(1_000), [675, 300, 20, 5, 10]);
    assert_eq!(kept(100), [0, 75, 20, 5, 10]);
    assert_eq!(kept(1), [0, 0, 0, 1, 10]);
}

#[test]
fn a_cut_keeps_the_first_topics_in_sort_order() {
    let (catalog, name) = (Catalog::built_in(), "kafka.topic.message.count");
    let mut readings = [of_topics(&catalog, name, 300)];
    let outcome = run(&catalog, &mut readings, "max_series = 2", &[]);
    let topics = Vec::from_iter(readings[0].values.iter().map(|(labels, _)| labels.get("topic")));
    assert_eq!(topics, [Some("t00001"), Some("t00000")]);
    assert_eq!(readings[0].gap(), Some(Gap::Cut));
    assert_eq!(outcome.cuts, Cuts::from([(name.into(), 298)]));
}

#[test]
fn the_export_limit_takes_nothing_from_a_policy() {
    let catalog = Catalog::built_in();
    let pairs = (0..400).map(|n| (pair(n / 20, n % 20), 0.0));
    let mut readings =
        [Reading::complete(catalog.metric(LAG), pairs), of_topics(&catalog, AT_MIN_ISR, 3)];
    let whole = readings.clone();

    let outcome = run(&catalog, &mut readings, "max_series = 100", &[LAG, AT_MIN_ISR]);
    assert_eq!(readings, whole);
    assert_eq!(outcome.unexported[LAG].len(), 300);
    assert_eq!(outcome.cuts, Cuts::from([(LAG.into(), 300)]));
    assert!(outcome.warnings[0].contains("export.groups"));
}

#[test]
fn a_filter_on_groups_ends_the_cut() {
    let catalog = Catalog::built_in();
    let pairs = (0..400).map(|n| (pair(n / 20, n % 20), 0.0));
    let mut readings = [Reading::complete(catalog.metric(LAG), pairs)];
    let whole = readings.clone();
    let filtered = "max_series = 100\ngroups.exclude = ['*']";
    let outcome = run(&catalog, &mut readings, filtered, &[LAG, AT_MIN_ISR]);
    assert_eq!(readings, whole);
    assert!(outcome.cuts.is_empty() && outcome.warnings.is_empty());
}

#[test]
fn no_cut_drops_a_pair_that_is_worse_off_than_one_that_it_keeps() {
    let catalog = Catalog::built_in();
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut readings =
            [LAG, AGE, MARGIN, MEMBERS].map(|name| Reading::complete(catalog.metric(name), []));
        let mut ranks = BTreeMap::new();
        for group in 0..10 {
            let has_members = random.bool();
            readings[3].values.push((pair(group, 0).only(&["group"]), f64::from(has_members)));
            for labels in (0..6).map(|topic| pair(group, topic)) {
                let (age, margin, harm) =
                    [(2.0, 900.0, 0), (600.0, 900.0, 1), (600.0, -900.0, 2)][random.usize(..3)];
                for (reading, value) in
                    readings.iter_mut().zip([random.f64() * 1e6 + 2.0, age, margin])
                {
                    reading.values.push((labels.clone(), value));
                }
                ranks.insert(labels, (has_members && harm > 0, harm));
            }
        }
        let check = |dropped: &HashSet<Labels>| {
            let (gone, kept): (Vec<_>, Vec<_>) =
                ranks.iter().partition(|(labels, _)| dropped.contains(labels));
            let worst_gone = gone.iter().map(|(_, rank)| rank).max().unwrap();
            assert!(kept.iter().all(|(_, rank)| rank >= worst_gone), "seed {seed}");
        };

        let export = format!("max_series = {}", random.usize(20..150));
        check(&run(&catalog, &mut readings, &export, &[LAG, AGE, MARGIN, MEMBERS]).unexported[LAG]);

        let most = random.usize(10..60);
        let mut outcome = LimitOutcome::default();
        outcome.limit_pairs(&mut readings, most);
        let kept =
            readings.each_ref().map(|it| BTreeSet::from_iter(it.values.iter().map(|v| &v.0)));
        assert!(kept[0].len() == most && kept[0] == kept[1] && kept[0] == kept[2]);
        check(&ranks.keys().filter(|labels| !kept[0].contains(labels)).cloned().collect());
        assert_eq!((readings[0].coverage, outcome.cuts[LAG]), (Coverage::Partial, 60 - most));
        assert_eq!(outcome.warnings.len(), 1);
    }
}
