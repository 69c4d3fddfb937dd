use std::collections::BTreeSet;

use super::*;
use crate::{
    collect::catalog::{Catalog, Source},
    config::Export,
    series::{Coverage, Kind, Metric, Reading, Store},
};

const IDLE: &str = "kafka.peer.request_handler.idle";

fn figures(chosen: &[String]) -> Figures {
    let mut figures = Figures::default();
    figures.configure(&Catalog::built_in(), chosen);
    figures
}

fn reading(view: &ClusterView, listed: &[i32]) -> Reading {
    let mut readings = [Reading::complete(Catalog::built_in().metric(IDLE), [])];
    figures(&[]).fill(&mut readings, view, &BTreeSet::from_iter(listed.iter().copied()));
    readings[0].clone()
}

#[test]
fn the_peers_series_are_never_exported_and_have_their_sources() {
    let catalog = Catalog::built_in();
    let export: Export = toml::from_str("partitions = true\nrates = true").unwrap();
    for entry in catalog.entries().filter(|entry| entry.source == Source::Cluster) {
        assert!(!export.wants_metric(&entry.metric) && entry.labels[0] == "broker");
        // The others come from a policy. No read is planned for a figure, so it must be read anyway.
        if let Some(source) = entry.shares.as_ref().and_then(|it| catalog.get(&it.series)) {
            assert!(Export::default().wants_metric(&source.metric) && !source.on_request);
        }
    }
}

#[test]
fn figures_are_averaged_and_one_that_cannot_be_read_is_left_out() {
    let (mut figures, mut store) = (figures(&["mine".into()]), Store::default());
    let mut round = |round: u64, idle: Option<f64>, slow: f64| {
        let gauge = |name| Metric::own(name, Kind::Gauge, "", "");
        let handlers = gauge("kafka.request_handler.idle");
        let bytes = Metric::own("kafka.network.io", Kind::Counter, "", "");
        for reading in [
            idle.map_or(Reading::unreadable(&handlers), |it| Reading::single(&handlers, it)),
            Reading::complete(&bytes, [(Labels::new([("direction", "in")]), 500.0)]),
            Reading::complete(&gauge("kafka.network_processor.idle"), []),
            Reading::single(&gauge("kafka.broker.slow"), slow),
            Reading::single(&gauge("mine"), 7.0),
        ] {
            store.record(at(round * 10), &reading, Duration::ZERO);
        }
        let mut summary = Summary::default();
        figures.take(&store, at(round * 10), &mut summary);
        Own::new(summary, None, &figures)
    };
    let (first, second) = (round(1, Some(1.0), 0.0), round(2, Some(0.0), 0.0));
    let summary = &second.summary;
    assert!((0.8..0.9).contains(&summary.figure(IDLE, &[]).unwrap()));
    assert_eq!(summary.figure("kafka.peer.network.rate", &[("direction", "in")]), Some(50.0));
    assert_eq!(summary.figure("kafka.peer.shared", &[("name", "mine")]), Some(7.0));
    assert_eq!(summary.absent_figures, [Arc::from("kafka.peer.network_processor.idle")]);

    let third = round(3, None, 1.0);
    assert_eq!(third.summary.figure(IDLE, &[]), None);
    assert!(first.news == second.news && second.news != third.news);
}

#[test]
fn a_peers_series_is_unreadable_rather_than_stale() {
    let silent = Peer { state: PeerState::Silent(healthy(3).into()), ..current(healthy(3)) };
    let controller = current(Summary { broker: false, ..healthy(9) });
    let view = ClusterView::Known(vec![current(healthy(2)), silent, controller]);
    let seen = reading(&view, &[2, 3]);
    assert_eq!(seen.values, [(Labels::new([("broker", "2")]), 0.812_345_6)]);
    assert_eq!(seen.coverage, Coverage::Partial);
    assert_eq!(reading(&view, &[2]).coverage, Coverage::Complete);
    assert!(reading(&ClusterView::Unknown("down".into()), &[]).is_unreadable());
}

#[test]
fn no_summary_speaks_for_another_broker() {
    let claim = |value| Figure {
        name: IDLE.into(),
        labels: Labels::new([("broker", "5"), ("x", "y")]),
        value,
    };
    let summary = Summary { figures: vec![claim(0.1), claim(0.2)], ..healthy(2) };
    let seen = reading(&ClusterView::Known(vec![current(summary)]), &[2]);
    assert_eq!(seen.values, [(Labels::new([("broker", "2")]), 0.2)]);
}
