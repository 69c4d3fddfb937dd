//! Turns positions into series. A topic has a value only if all of its partitions are known.

use std::{sync::Arc, time::Duration};

use super::{
    offsets::GroupOffsets,
    tracker::{Position, TRANSACTION_MARKER},
};
use crate::{
    collect::Round,
    files,
    series::{Gap, Labels, Reading},
};

pub(super) const MEMBERS: &str = "kafka.consumer_group.members";
pub(super) const MARGIN: &str = "kafka.consumer_group.retention.margin";
pub(super) const LAG_TIME: &str = "kafka.consumer_group.lag.time";
pub(super) const LAG_SUM: &str = "kafka.consumer_group.lag_sum";
pub(super) const PAST_END: &str = "kafka.consumer_group.offset.past_end";
pub(super) const UNSUBSCRIBED: &str = "kafka.consumer_group.unsubscribed";
pub(super) const REJOINS: &str = "kafka.consumer_group.rejoins";
pub(super) const OUTLASTED: &str = "kafka.consumer_group.rejoins.outlasted";
pub(super) const REJOIN_AGE: &str = "kafka.consumer_group.rejoin.age";
pub(super) const REBALANCE_TIME: &str = "kafka.consumer_group.rebalance.time";
const SHARE: &str = "kafka.consumer_group.share";

/// The series that come from a group's members, and have no topic.
const OF_MEMBERS: [&str; 5] = [MEMBERS, REJOINS, OUTLASTED, REJOIN_AGE, REBALANCE_TIME];

/// Kafka allows 32,767 bytes, which would be copied into every series, query and finding.
const LONGEST_GROUP: usize = 255;

/// It is `None` if the value is unknown, and `Some(None)` if no value exists.
pub(super) type Value = Option<Option<f64>>;

struct LagSeries {
    name: &'static str,
    of_partition: fn(&Position) -> Value,
    /// It combines the partitions of a topic. Without it, each partition is a series.
    join: Option<fn(f64, f64) -> f64>,
}

const SUM: Option<fn(f64, f64) -> f64> = Some(|a, b| a + b);
const MAX: Option<fn(f64, f64) -> f64> = Some(f64::max);
const MIN: Option<fn(f64, f64) -> f64> = Some(f64::min);

const LAG_SERIES: [LagSeries; 13] = [
    LagSeries { name: "kafka.consumer_group.lag", of_partition: lag, join: None },
    LagSeries { name: LAG_SUM, of_partition: lag, join: SUM },
    LagSeries { name: "kafka.consumer_group.offset", of_partition: commit, join: None },
    LagSeries { name: "kafka.consumer_group.offset_sum", of_partition: commit, join: SUM },
    LagSeries { name: LAG_TIME, of_partition: behind, join: MAX },
    LagSeries { name: "kafka.consumer_group.stall.lag", of_partition: stalled_lag, join: SUM },
    LagSeries { name: "kafka.consumer_group.stall.time", of_partition: stalled, join: MAX },
    LagSeries { name: MARGIN, of_partition: margin, join: MIN },
    LagSeries { name: PAST_END, of_partition: past_end, join: MAX },
    LagSeries { name: UNSUBSCRIBED, of_partition: unsubscribed, join: MAX },
    LagSeries {
        name: "kafka.consumer_group.stall.partition.offset",
        of_partition: |position| if_stalled(position, commit),
        join: None,
    },
    LagSeries {
        name: "kafka.consumer_group.stall.partition.lag",
        of_partition: |position| if_stalled(position, lag),
        join: None,
    },
    LagSeries {
        name: "kafka.consumer_group.stall.partition.time",
        of_partition: |position| if_stalled(position, stalled),
        join: None,
    },
];

/// These exist only for a group and topic on which some commit has gone back.
const RESET_SERIES: [LagSeries; 5] = [
    LagSeries { name: "kafka.consumer_group.reset.size", of_partition: reset_size, join: SUM },
    LagSeries {
        name: "kafka.consumer_group.reset.started_over",
        of_partition: started_over,
        join: SUM,
    },
    LagSeries { name: "kafka.consumer_group.reset.remaining", of_partition: remaining, join: SUM },
    LagSeries { name: "kafka.consumer_group.reset.age", of_partition: reset_age, join: MIN },
    LagSeries { name: "kafka.consumer_group.reset.margin", of_partition: reset_margin, join: MIN },
];

fn commit(position: &Position) -> Value {
    Some(Some(position.commit as f64))
}

fn lag(position: &Position) -> Value {
    Some(Some(position.lag? as f64))
}

fn behind(position: &Position) -> Value {
    let is_only_a_marker = position.lag? == TRANSACTION_MARKER;
    Some(if is_only_a_marker { None } else { Some(position.behind?.as_secs_f64()) })
}

fn stalled(position: &Position) -> Value {
    Some(Some(position.stalled?.as_secs_f64()))
}

fn stalled_lag(position: &Position) -> Value {
    if position.stalled? > Duration::ZERO { lag(position) } else { Some(Some(0.0)) }
}

fn margin(position: &Position) -> Value {
    Some(if position.lag? > TRANSACTION_MARKER { Some(position.margin? as f64) } else { None })
}

fn past_end(position: &Position) -> Value {
    Some(Some(position.past_end? as f64).filter(|&offsets| offsets > 0.0))
}

fn unsubscribed(position: &Position) -> Value {
    Some(position.is_unsubscribed.then_some(1.0))
}

fn if_stalled(position: &Position, value: fn(&Position) -> Value) -> Value {
    if position.stalled? > Duration::ZERO { value(position) } else { Some(None) }
}

fn reset_size(position: &Position) -> Value {
    Some(position.reset.map(|(reset, _)| (reset.from - reset.to) as f64))
}

fn started_over(position: &Position) -> Value {
    let has_started_over = position.reset.is_some_and(|(reset, _)| reset.has_started_over);
    if has_started_over { reset_size(position) } else { Some(Some(0.0)) }
}

fn remaining(position: &Position) -> Value {
    Some(position.reset.map(|(reset, _)| (reset.from - position.commit).max(0) as f64))
}

fn reset_age(position: &Position) -> Value {
    Some(position.reset.map(|(_, age)| age.as_secs_f64()))
}

fn reset_margin(position: &Position) -> Value {
    let read_before = remaining(position)?.unwrap_or(0.0);
    Some(margin(position)?.map(|margin| margin + read_before))
}

pub(super) fn needs_members(round: &Round) -> bool {
    OF_MEMBERS.iter().chain(&[UNSUBSCRIBED]).any(|name| round.wanted.contains(name))
}

/// Returns whether any series of a group, or of a group on a topic, is wanted.
pub(super) fn is_wanted(round: &Round, group: &Arc<str>, topic: Option<&Arc<str>>) -> bool {
    let labels = labels(group, topic);
    let admits = |name: &str| round.wanted.admits(name, &labels);
    LAG_SERIES.iter().chain(&RESET_SERIES).any(|definition| admits(definition.name))
        || (topic.is_none() && OF_MEMBERS.into_iter().chain([SHARE]).any(admits))
}

pub(super) fn readings(
    round: &Round,
    offsets: &GroupOffsets,
    positions: &[Position],
) -> Vec<Reading> {
    let topics =
        positions.chunk_by(|a, b| a.group == b.group && a.partition.topic == b.partition.topic);
    let pair = |first: &Position| labels(first.group, Some(&first.partition.topic));
    let topics = Vec::from_iter(topics.map(|topic| (pair(&topic[0]), topic)));
    let is_any_unread = offsets.commits.values().any(Option::is_none);
    let gap = offsets.hidden.or(is_any_unread.then_some(Gap::Unreadable));
    let mut readings = Vec::new();
    let reset = topics.iter().filter(|(_, topic)| topic.iter().any(|it| it.reset.is_some()));
    let reset = Vec::from_iter(reset.cloned());
    for (definitions, topics) in [(&LAG_SERIES[..], &topics), (&RESET_SERIES[..], &reset)] {
        for definition in definitions.iter().filter(|it| round.wanted.contains(it.name)) {
            let admitted =
                topics.iter().filter(|(labels, _)| round.wanted.admits(definition.name, labels));
            let values =
                admitted.flat_map(|(labels, partitions)| definition.values(labels, partitions));
            readings.push(reading(round, definition.name, gap, values));
        }
    }

    let members = offsets.members.iter().map(|(group, members)| {
        (labels(group, None), members.as_ref().map(|members| Some(members.count as f64)))
    });
    let members = members.filter(|(labels, _)| round.wanted.admits(MEMBERS, labels));
    readings.push(reading(round, MEMBERS, offsets.hidden, members));

    let shares = offsets.share_lags.keys().map(|group| (labels(group, None), Some(Some(1.0))));
    let shares = shares.filter(|(labels, _)| round.wanted.admits(SHARE, labels));
    readings.push(reading(round, SHARE, offsets.hidden, shares));
    readings
}

impl LagSeries {
    fn values(&self, labels: &Labels, partitions: &[Position]) -> Vec<(Labels, Value)> {
        let values = partitions.iter().map(self.of_partition);
        match self.join {
            Some(join) => {
                let known: Option<Vec<_>> = values.collect();
                vec![(labels.clone(), known.map(|all| all.into_iter().flatten().reduce(join)))]
            }
            None => partitions.iter().map(|it| partition_labels(labels, it)).zip(values).collect(),
        }
    }
}

pub(super) fn reading(
    round: &Round,
    name: &str,
    mut gap: Option<Gap>,
    values: impl Iterator<Item = (Labels, Value)>,
) -> Reading {
    let mut reading = round.absent(name);
    for (labels, value) in values {
        match value {
            Some(Some(value)) => reading.values.push((labels, value)),
            Some(None) => {}
            None => gap = gap.or(Some(Gap::Unreadable)),
        }
    }
    if let Some(gap) = gap {
        reading.mark_partial(gap);
    }
    reading
}

pub(super) fn labels(group: &Arc<str>, topic: Option<&Arc<str>>) -> Labels {
    let topic = topic.map(|topic| ("topic", topic.clone()));
    Labels::new([("group", shortened(group))].into_iter().chain(topic))
}

/// A name that is too long keeps its start, for globs to match, and ends in a digest of all of it.
pub(super) fn shortened(group: &Arc<str>) -> Arc<str> {
    if group.len() <= LONGEST_GROUP {
        return group.clone();
    }
    let start = &group[..group.floor_char_boundary(200)];
    let digest = files::digest(group.as_bytes());
    format!("{start}...{}", &digest[digest.len() - 32..]).into()
}

fn partition_labels(pair: &Labels, position: &Position) -> Labels {
    let pair = pair.iter().map(|(key, value)| (key.clone(), value.clone()));
    Labels::new(pair.chain([("partition".into(), position.partition.index.to_string().into())]))
}
