//! Keeps a round within `export.max_series`.
//!
//! Broker-wide series are never cut. Topic series are served before partition series, the names
//! of one scope share what is left evenly, and each name keeps the topics that sort first. So the
//! same series survive from round to round, and a topic that survives has all of its series.

use std::{collections::BTreeMap, sync::Arc};

use super::catalog::Catalog;
use crate::series::{Coverage, Labels, Reading, Scope};

/// It reports on the cut, so it is made after it.
pub(super) const SERIES: &str = "brokerguard.series.cut";

/// How many series of each name were left out.
pub(super) type Cuts = BTreeMap<Arc<str>, usize>;

pub(super) fn enforce(readings: &mut [Reading], max_series: usize, cuts: &mut Cuts) {
    let mut left = max_series;
    for scope in Scope::ALL {
        let mut peers: Vec<_> =
            readings.iter_mut().filter(|reading| reading.metric.scope == scope).collect();
        peers.sort_by_key(|reading| reading.values.len());
        let count = peers.len();
        for (served, reading) in peers.into_iter().enumerate() {
            if scope != Scope::Broker {
                cut(reading, left / (count - served), cuts);
            }
            left = left.saturating_sub(reading.values.len());
        }
    }
}

fn cut(reading: &mut Reading, share: usize, cuts: &mut Cuts) {
    let Some(excess @ 1..) = reading.values.len().checked_sub(share) else { return };
    reading.values.sort_by(|(a, _), (b, _)| (a.get("topic"), a).cmp(&(b.get("topic"), b)));
    reading.values.truncate(share);
    reading.coverage = Coverage::Partial;
    *cuts.entry(reading.metric.name.clone()).or_default() += excess;
}

pub(super) fn reading(catalog: &Catalog, cuts: Cuts) -> Reading {
    let values = cuts.into_iter().map(|(name, cut)| (Labels::new([("name", name)]), cut as f64));
    Reading::complete(catalog.metric(SERIES), values)
}

pub(super) fn warning(cuts: &Cuts) -> Option<String> {
    let names: Vec<_> = cuts.keys().map(|name| &**name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "series are cut from {}; raise export.max_series or the policy's max_beans, or filter with export.topics",
            names.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(sizes: [usize; 4]) -> Vec<Reading> {
        let catalog = Catalog::built_in();
        let names = ["kafka.log.size", "kafka.topic.io", "kafka.tiered.size", "kafka.thread.dead"];
        let reading = |(name, size): (&str, usize)| {
            let topics = (0..size).rev().map(|n| Labels::new([("topic", format!("t{n:05}"))]));
            Reading::complete(catalog.metric(name), topics.map(|labels| (labels, 1.0)))
        };
        names.into_iter().zip(sizes).map(reading).collect()
    }

    fn kept(sizes: [usize; 4], max_series: usize) -> Vec<usize> {
        let mut readings = readings(sizes);
        enforce(&mut readings, max_series, &mut Cuts::new());
        readings.iter().map(|reading| reading.values.len()).collect()
    }

    #[test]
    fn partitions_go_first_then_topics_and_health_never() {
        assert_eq!(kept([5_000, 300, 20, 10], 10_000), [5_000, 300, 20, 10]);
        assert_eq!(kept([5_000, 300, 20, 10], 1_000), [670, 300, 20, 10]);
        assert_eq!(kept([5_000, 300, 20, 10], 100), [0, 70, 20, 10]);
        assert_eq!(kept([5_000, 300, 20, 10], 1), [0, 0, 0, 10]);
    }

    #[test]
    fn a_cut_keeps_the_first_topics_and_says_that_it_is_partial() {
        let (mut readings, mut cuts) = (readings([0, 300, 0, 0]), Cuts::new());
        enforce(&mut readings, 2, &mut cuts);
        let topics: Vec<_> = readings[1].values.iter().map(|(l, _)| l.get("topic")).collect();
        assert_eq!(topics, [Some("t00000"), Some("t00001")]);
        assert_eq!(readings[1].coverage, Coverage::Partial);
        assert_eq!(cuts, Cuts::from([("kafka.topic.io".into(), 298)]));
    }
}
