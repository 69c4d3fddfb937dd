//! The functions of one series' points in a range.

use std::time::Duration;

use brokerguard_sdk::Point;

use super::{aggregate, vector::Bound};
use crate::expression::{Aggregator, RangeFunction};

/// The range is the `length` before `end`. As in Prometheus 3, it leaves out its first moment.
pub(super) fn reduce(
    function: RangeFunction,
    points: &[Point],
    end: Duration,
    length: Duration,
    offset: Duration,
) -> Option<f64> {
    let start = end.saturating_sub(length);
    let points = &points[..points.partition_point(|point| point.at <= end)];
    let points = &points[points.partition_point(|point| point.at <= start)..];
    let last = points.last()?;
    let steps = || points.windows(2).map(|pair| (pair[0].value, pair[1].value));
    let before_last = || points.len().checked_sub(2).map(|place| points[place]);
    Some(match function {
        RangeFunction::Rate => change(points, start, end, true)? / length.as_secs_f64(),
        RangeFunction::Increase => change(points, start, end, true)?,
        RangeFunction::Delta => change(points, start, end, false)?,
        RangeFunction::InstantRate => {
            let before = before_last()?;
            let gained =
                if last.value < before.value { last.value } else { last.value - before.value };
            gained / (last.at - before.at).as_secs_f64()
        }
        RangeFunction::InstantDelta => last.value - before_last()?.value,
        RangeFunction::Changes => steps().filter(|(from, to)| from != to).count() as f64,
        RangeFunction::Resets => steps().filter(|(from, to)| to < from).count() as f64,
        RangeFunction::Derivative => line(points, end)?.0,
        RangeFunction::PredictLinear(seconds) => {
            let (slope, now) = line(points, end + offset)?;
            now + slope * seconds
        }
        RangeFunction::Last => last.value,
        RangeFunction::Over(aggregator) => {
            aggregate::combine(aggregator, points.iter().map(|point| point.value).collect())
        }
    })
}

/// What the result says of the true one, while a part of the range is not known.
pub(super) fn bound_with_short_history(function: RangeFunction) -> Bound {
    use RangeFunction::*;
    match function {
        Last | InstantRate | InstantDelta | Over(Aggregator::Group) => Bound::Exact,
        Rate | Increase | Changes | Resets | Over(Aggregator::Max | Aggregator::Count) => {
            Bound::AtLeast
        }
        Over(Aggregator::Min) => Bound::AtMost,
        Delta | Derivative | PredictLinear(_) | Over(_) => Bound::Unsure,
    }
}

/// The change between the first and the last point, stretched towards both ends of the range.
fn change(points: &[Point], start: Duration, end: Duration, is_counter: bool) -> Option<f64> {
    let [first, .., last] = points else { return None };
    let mut change = last.value - first.value;
    if is_counter {
        let falls = points.windows(2).filter(|pair| pair[1].value < pair[0].value);
        change += falls.map(|pair| pair[0].value).sum::<f64>();
    }
    let covered = (last.at - first.at).as_secs_f64();
    let step = covered / (points.len() - 1) as f64;
    // A series that is more than a step away from an end began or ended inside the range.
    let margin = |time: Duration| match time.as_secs_f64() {
        seconds if seconds < step * 1.1 => seconds,
        _ => step / 2.0,
    };
    let mut before = margin(first.at - start);
    if is_counter && change > 0.0 && first.value >= 0.0 {
        // A counter was never below zero.
        before = before.min(covered * first.value / change);
    }
    Some(change * ((covered + before + margin(end - last.at)) / covered))
}

/// The slope of a least-squares line, and its value at `origin`.
fn line(points: &[Point], origin: Duration) -> Option<(f64, f64)> {
    let [first, _, ..] = points else { return None };
    let count = points.len() as f64;
    let time = |point: &Point| -(origin - point.at).as_secs_f64();
    // Counting from the first value keeps the slope of a constant series at exactly 0.
    let rise = |point: &Point| point.value - first.value;
    let mean_time = points.iter().map(time).sum::<f64>() / count;
    let mean_rise = points.iter().map(rise).sum::<f64>() / count;
    let covariance: f64 = points.iter().map(|it| (time(it) - mean_time) * rise(it)).sum();
    let variance: f64 = points.iter().map(|it| (time(it) - mean_time).powi(2)).sum();
    let slope = covariance / variance;
    Some((slope, first.value + mean_rise - slope * mean_time))
}
