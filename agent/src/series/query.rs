//! Reductions run here, in the host, since copying samples into a plugin is far too slow.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{Labels, Point, Store, Timestamp, history::History, store::Family};

/// No policy has the fuel for this much work, so a query that reaches it tries no more patterns.
const MAX_WORK: usize = 100_000_000;

/// Its parts apply in the order of its fields.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub name: String,
    pub matching: Labels,
    /// Each is about the label with this key.
    pub conditions: Vec<(String, Condition)>,
    pub reduction: Reduction,
    pub window: Duration,
    pub sum_by: Option<Vec<String>>,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub top: Option<usize>,
    /// The series is read on request, and not all that the query matches was requested.
    pub has_unread_parts: bool,
}

#[derive(Clone, Debug)]
pub enum Condition {
    Like(WildMatch),
    Unlike(WildMatch),
    IsNot(String),
}

impl Query {
    /// A pattern may try each of its characters at each place of a value, so that counts as work.
    fn admits(&self, labels: &Labels, work: &mut usize) -> bool {
        self.conditions.iter().all(|(key, condition)| {
            let value = labels.get(key).unwrap_or_default();
            *work += 1;
            match condition {
                Condition::Like(pattern) | Condition::Unlike(pattern) => {
                    *work += value.len() * pattern.pattern_chars().len() / 16;
                    *work <= MAX_WORK
                        && pattern.matches(value) == matches!(condition, Condition::Like(_))
                }
                Condition::IsNot(other) => value != other,
            }
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reduction {
    #[default]
    Latest,
    /// The last value minus the first.
    Increase,
    /// The increase per second.
    Rate,
    /// The least-squares slope, per second.
    Trend,
    Min,
    Max,
    Mean,
    /// The latest value, with the points of the window beside it.
    Points,
    /// The same with no point left out, and also for the series that ended in the window.
    EveryPoint,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// `rows` is empty if nothing passed the thresholds.
    Values { rows: Vec<Row>, partial: bool },
    /// No such series exists, and that is certain.
    Absent,
    /// It may exist, but there is no value, or too little history to reduce.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub labels: Labels,
    pub value: f64,
    /// How much of the window the history covers.
    pub span: Duration,
    pub points: Vec<Point>,
}

impl Store {
    /// Returns the answer, and the number of series and points that it took to find.
    pub fn answer(&self, query: &Query) -> (Answer, usize) {
        let Some(family) = self.families.get(&*query.name) else {
            return (Answer::Unreadable, 1);
        };
        let mut partial = family.gap.is_some() || query.has_unread_parts;
        let (mut rows, mut work) = (Vec::new(), 0);
        if query.reduction == Reduction::EveryPoint {
            rows = every_point(query, family, &mut work);
        } else {
            let (mut found, looked_at) = family.matching(&query.matching);
            work = looked_at * (1 + query.matching.iter().len());
            found.retain(|(labels, _)| query.admits(labels, &mut work));
            for (labels, series) in found {
                match reduce(query, labels, &series.history, family.at, &mut work) {
                    Some(row) => rows.push(row),
                    None => partial = true,
                }
            }
        }
        partial |= work > MAX_WORK;
        if rows.is_empty() {
            return (if partial { Answer::Unreadable } else { Answer::Absent }, work);
        }
        if let Some(keys) = &query.sum_by {
            work += rows.len() * (4 + keys.len());
            rows = sum_by(rows, keys);
        }
        if let Some(threshold) = query.above {
            rows.retain(|row| row.value > threshold);
        }
        if let Some(threshold) = query.below {
            let may_lack_parts = partial && query.sum_by.is_some();
            rows.retain(|row| row.value < threshold && !may_lack_parts);
        }
        if let Some(count) = query.top {
            work += rows.len() * 4;
            rows.sort_by(|a, b| b.value.total_cmp(&a.value));
            rows.truncate(count);
        }
        (Answer::Values { rows, partial }, work)
    }
}

/// While the name has a gap, a series without a current value may not have ended, so it has no row.
fn every_point(query: &Query, family: &Family, work: &mut usize) -> Vec<Row> {
    let Some(all) = &family.all_points else { return Vec::new() };
    let (start, span) = (family.at - query.window, all.watched(query.window));
    *work += all.series.len() * (1 + query.matching.iter().len());
    let rows = all.series.iter().filter_map(|(labels, points)| {
        let last = points.back().filter(|last| last.at > start)?;
        let is_known = family.gap.is_none() || last.at == family.at;
        if !is_known || !labels.includes(&query.matching) || !query.admits(labels, work) {
            return None;
        }
        let points =
            Vec::from_iter(points.range(points.partition_point(|it| it.at <= start)..).copied());
        *work += points.len() / 8;
        Some(Row { labels: labels.clone(), value: last.value, span, points })
    });
    rows.collect()
}

fn reduce(
    query: &Query,
    labels: &Labels,
    history: &History,
    now: Timestamp,
    work: &mut usize,
) -> Option<Row> {
    let start = now - query.window;
    let points = history.since(start);
    let (first, last) = (points.clone().next()?, history.last()?);
    let inside = points.clone().filter(|point| point.at >= start);
    let values = inside.clone().map(|point| point.value);
    if !matches!(query.reduction, Reduction::Latest | Reduction::Increase | Reduction::Rate) {
        *work += points.len();
    }
    let value = match query.reduction {
        Reduction::Latest | Reduction::Points | Reduction::EveryPoint => last.value,
        Reduction::Increase => last.value - first.value,
        Reduction::Rate => (last.value - first.value) / last.at.since(first.at).as_secs_f64(),
        Reduction::Trend => slope(points),
        Reduction::Min => values.fold(f64::INFINITY, f64::min),
        Reduction::Max => values.fold(f64::NEG_INFINITY, f64::max),
        Reduction::Mean => values.clone().sum::<f64>() / values.count() as f64,
    };
    value.is_finite().then(|| Row {
        labels: labels.clone(),
        value,
        span: now.since(first.at).min(query.window),
        points: if query.reduction == Reduction::Points { inside.collect() } else { Vec::new() },
    })
}

/// NaN for a single point.
fn slope(points: impl ExactSizeIterator<Item = Point> + Clone) -> f64 {
    let origin = points.clone().next().map(|first| first.at).unwrap_or_default();
    let count = points.len() as f64;
    let pairs = points.map(|point| (point.at.since(origin).as_secs_f64(), point.value));
    let mean_time = pairs.clone().map(|(time, _)| time).sum::<f64>() / count;
    let mean_value = pairs.clone().map(|(_, value)| value).sum::<f64>() / count;
    let covariance: f64 =
        pairs.clone().map(|(time, value)| (time - mean_time) * (value - mean_value)).sum();
    covariance / pairs.map(|(time, _)| (time - mean_time).powi(2)).sum::<f64>()
}

fn sum_by(rows: Vec<Row>, keys: &[String]) -> Vec<Row> {
    let mut sums = BTreeMap::<Labels, (f64, Duration)>::new();
    for row in rows {
        let (sum, span) = sums.entry(row.labels.only(keys)).or_insert((0.0, row.span));
        *sum += row.value;
        *span = row.span.min(*span);
    }
    sums.into_iter()
        .map(|(labels, (value, span))| Row { labels, value, span, points: Vec::new() })
        .collect()
}
