//! Positions as series. A figure for a topic needs every partition, so that it is never too small.

use std::{sync::Arc, time::Duration};

use super::{survey::Survey, tracker::Position};
use crate::{
    collect::Round,
    series::{Coverage, Labels, Reading},
};

pub(super) const MEMBERS: &str = "kafka.consumer_group.members";
pub(super) const MARGIN: &str = "kafka.consumer_group.retention.margin";

/// `None` if it is unknown, and `Some(None)` if there is none by design.
type Value = Option<Option<f64>>;

struct Figure {
    name: &'static str,
    of_partition: fn(&Position) -> Value,
    /// Joins the partitions of a topic. Without it, each partition is a series.
    join: Option<fn(f64, f64) -> f64>,
}

const SUM: Option<fn(f64, f64) -> f64> = Some(|a, b| a + b);

const FIGURES: [Figure; 8] = [
    Figure { name: "kafka.consumer_group.lag", of_partition: lag, join: None },
    Figure { name: "kafka.consumer_group.lag_sum", of_partition: lag, join: SUM },
    Figure { name: "kafka.consumer_group.offset", of_partition: commit, join: None },
    Figure { name: "kafka.consumer_group.offset_sum", of_partition: commit, join: SUM },
    Figure { name: "kafka.consumer_group.lag.time", of_partition: behind, join: Some(f64::max) },
    Figure { name: "kafka.consumer_group.stall.lag", of_partition: stalled_lag, join: SUM },
    Figure { name: "kafka.consumer_group.stall.time", of_partition: stalled, join: Some(f64::max) },
    Figure { name: MARGIN, of_partition: margin, join: Some(f64::min) },
];

fn commit(position: &Position) -> Value {
    Some(Some(position.commit as f64))
}

fn lag(position: &Position) -> Value {
    Some(Some(position.lag? as f64))
}

fn behind(position: &Position) -> Value {
    Some(Some(position.behind?.as_secs_f64()))
}

fn stalled(position: &Position) -> Value {
    Some(Some(position.stalled?.as_secs_f64()))
}

fn stalled_lag(position: &Position) -> Value {
    if position.stalled? > Duration::ZERO { lag(position) } else { Some(Some(0.0)) }
}

fn margin(position: &Position) -> Value {
    Some(if position.lag? > 0 { Some(position.margin? as f64) } else { None })
}

/// Whether any series of a group, or of a group on a topic, is wanted.
pub(super) fn is_wanted(round: Round, group: &Arc<str>, topic: Option<&Arc<str>>) -> bool {
    let labels = labels(group, topic);
    let names = FIGURES.iter().map(|figure| figure.name);
    names.chain(topic.is_none().then_some(MEMBERS)).any(|name| round.wanted.admits(name, &labels))
}

pub(super) fn readings(round: Round, survey: &Survey, positions: &[Position]) -> Vec<Reading> {
    let topics =
        positions.chunk_by(|a, b| a.group == b.group && a.partition.topic == b.partition.topic);
    let topics = Vec::from_iter(
        topics.map(|topic| (labels(topic[0].group, Some(&topic[0].partition.topic)), topic)),
    );
    let whole = !survey.hidden && survey.commits.values().all(Option::is_some);
    let wanted = FIGURES.iter().filter(|figure| round.wanted.contains(figure.name));
    let mut readings = Vec::from_iter(wanted.map(|figure| {
        let admitted = topics.iter().filter(|(labels, _)| round.wanted.admits(figure.name, labels));
        let values = admitted.flat_map(|(labels, partitions)| figure.values(labels, partitions));
        reading(round, figure.name, whole, values)
    }));

    let members = survey
        .members
        .iter()
        .map(|(group, count)| (labels(group, None), count.map(|count| Some(count as f64))));
    let members = members.filter(|(labels, _)| round.wanted.admits(MEMBERS, labels));
    readings.push(reading(round, MEMBERS, !survey.hidden, members));
    readings
}

impl Figure {
    fn values(&self, labels: &Labels, partitions: &[Position]) -> Vec<(Labels, Value)> {
        let values = partitions.iter().map(self.of_partition);
        match self.join {
            Some(join) => {
                let known: Option<Vec<_>> = values.collect();
                vec![(labels.clone(), known.map(|all| all.into_iter().flatten().reduce(join)))]
            }
            None => partitions.iter().map(partition_labels).zip(values).collect(),
        }
    }
}

fn reading(
    round: Round,
    name: &str,
    mut whole: bool,
    values: impl Iterator<Item = (Labels, Value)>,
) -> Reading {
    let known = Vec::from_iter(values.filter_map(|(labels, value)| {
        whole &= value.is_some();
        Some((labels, value??))
    }));
    let coverage = if whole { Coverage::Complete } else { Coverage::Partial };
    Reading::new(round.catalog.metric(name), coverage, known)
}

fn labels(group: &Arc<str>, topic: Option<&Arc<str>>) -> Labels {
    let topic = topic.map(|topic| ("topic", topic.clone()));
    Labels::new([("group", group.clone())].into_iter().chain(topic))
}

fn partition_labels(Position { group, partition, .. }: &Position) -> Labels {
    let (topic, index) = (partition.topic.clone(), partition.index.to_string().into());
    Labels::new([("group", Arc::clone(group)), ("topic", topic), ("partition", index)])
}
