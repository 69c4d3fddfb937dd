//! The key figures: taken from this node's series, and given to policies as the peers' series.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::record::MAX_VALUES;
use crate::{
    collect::catalog::{Catalog, CatalogEntry, SharedFigure, Source},
    model::{ClusterView, Figure, PEER_SERIES, Peer, Summary},
    series::{Answer, Coverage, Labels, Query, Reading, Reduction, Row, Store, Timestamp},
};

const SHARED: &str = "kafka.peer.shared";
const AVERAGED_OVER: Duration = Duration::from_secs(60);
/// A rate reaches back to the last point before its window, so this is the rate since the last round.
const ONE_ROUND: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Figures {
    entries: Vec<Arc<CatalogEntry>>,
    /// The series that the operator shares.
    chosen: Vec<String>,
    averages: BTreeMap<(Arc<str>, Labels), f64>,
    averaged_at: Timestamp,
}

impl Figures {
    pub fn configure(&mut self, catalog: &Catalog, chosen: &[String]) {
        self.entries =
            catalog.entries().filter(|it| it.source == Source::Cluster).cloned().collect();
        self.chosen = chosen.to_vec();
    }

    fn entry(&self, name: &str) -> Option<&CatalogEntry> {
        self.entries.iter().find(|entry| &*entry.metric.name == name).map(|entry| &**entry)
    }

    pub(super) fn is_urgent(&self, name: &str) -> bool {
        self.entry(name).and_then(|entry| entry.shares.as_ref()).is_some_and(|it| it.at_once)
    }

    /// A figure that cannot be read in this round is left out, and its average starts again.
    pub(super) fn take(&mut self, store: &Store, at: Timestamp, summary: &mut Summary) {
        let before = std::mem::take(&mut self.averages);
        let weight = 1.0 - (-at.since(self.averaged_at).div_duration_f64(AVERAGED_OVER)).exp();
        self.averaged_at = at;
        for entry in &self.entries {
            let (name, Some(shares)) = (&entry.metric.name, &entry.shares) else { continue };
            let Some(rows) = rows(store, shares) else { continue };
            if rows.is_empty() {
                summary.absent_figures.push(name.clone());
            }
            let values = rows.iter().map(|row| (row.labels.only(&entry.labels), row.value));
            for (labels, mut value) in highest(values).into_iter().take(MAX_VALUES) {
                if shares.averaged {
                    let key = (name.clone(), labels.clone());
                    value = before.get(&key).map_or(value, |old| old + (value - old) * weight);
                    self.averages.insert(key, value);
                }
                summary.figures.push(Figure { name: name.clone(), labels, value });
            }
        }
        self.take_chosen(store, summary);
    }

    fn take_chosen(&self, store: &Store, summary: &mut Summary) {
        if self.chosen.is_empty() {
            summary.absent_figures.push(SHARED.into());
        }
        for series in &self.chosen {
            let shares = SharedFigure { series: series.clone(), ..SharedFigure::default() };
            let values = rows(store, &shares).into_iter().flatten().map(|row| row.value);
            if let Some(value) = values.reduce(f64::max) {
                let labels = Labels::new([("name", series.as_str())]);
                summary.figures.push(Figure { name: SHARED.into(), labels, value });
            }
        }
    }

    /// Gives values to those of the peers' series that are among `readings`, which are the ones
    /// that a policy reads. A broker that Kafka does not list is down, so it lacks no figure.
    pub fn fill(&self, readings: &mut [Reading], view: &ClusterView, listed: &BTreeSet<i32>) {
        for reading in readings.iter_mut().filter(|it| it.metric.name.starts_with(PEER_SERIES)) {
            *reading = match (view, self.entry(&reading.metric.name)) {
                (ClusterView::Known(peers), Some(entry)) => of_peers(entry, peers, listed),
                _ => Reading::unreadable(&reading.metric),
            };
        }
    }
}

/// `None` if they cannot be read.
fn rows(store: &Store, shares: &SharedFigure) -> Option<Vec<Row>> {
    let query = Query {
        name: shares.series.clone(),
        matching: shares.only.clone(),
        reduction: if shares.rate { Reduction::Rate } else { Reduction::Latest },
        window: ONE_ROUND,
        ..Query::default()
    };
    match store.answer(&query).0 {
        Answer::Values { rows, .. } => Some(rows),
        Answer::Absent => Some(Vec::new()),
        Answer::Unreadable => None,
    }
}

fn highest(values: impl IntoIterator<Item = (Labels, f64)>) -> BTreeMap<Labels, f64> {
    let mut highest = BTreeMap::new();
    for (labels, value) in values {
        highest.entry(labels).and_modify(|it: &mut f64| *it = it.max(value)).or_insert(value);
    }
    highest
}

/// The label `broker` is set here, so that no summary can speak for another broker.
fn of_peers(entry: &CatalogEntry, peers: &[Peer], listed: &BTreeSet<i32>) -> Reading {
    let name = &entry.metric.name;
    let key: Arc<str> = "broker".into();
    let (mut values, mut coverage) = (Vec::new(), Coverage::Complete);
    for peer in peers {
        let before = values.len();
        let summary = peer.current().filter(|summary| summary.broker);
        for figure in summary.iter().flat_map(|it| &it.figures).filter(|it| it.name == *name) {
            let own = figure.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
            let own = own.filter(|(key, _)| entry.labels.iter().any(|known| **known == **key));
            let broker = (key.clone(), Arc::from(peer.node_id.to_string()));
            values.push((Labels::new(own.chain([broker])), figure.value));
        }
        let is_absent = summary.is_some_and(|it| it.absent_figures.contains(name));
        if values.len() == before && !is_absent && listed.contains(&peer.node_id) {
            coverage = Coverage::Partial;
        }
    }
    Reading::new(&entry.metric, coverage, highest(values))
}
