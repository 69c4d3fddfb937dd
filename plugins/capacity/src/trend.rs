//! Measures how fast free space falls, ignoring the rise and fall that retention causes.
//!
//! The history is cut into four parts. The disk is filling if the lowest point of each part is well
//! below that of the part before. One burst or retention pass moves only one or two of them.

use std::time::Duration;

use brokerguard_sdk::{Point, Row};
use serde::{Deserialize, Serialize};

pub(crate) const PARTS: u32 = 4;

pub(crate) fn lowest(points: &[Point]) -> Option<f64> {
    points.iter().map(|point| point.value).reduce(f64::min)
}

pub(crate) fn largest_rise(points: &[Point]) -> f64 {
    points.windows(2).map(|pair| pair[1].value - pair[0].value).fold(0.0, f64::max)
}

fn highest(points: &[Point]) -> Option<f64> {
    points.iter().map(|point| point.value).reduce(f64::max)
}

pub(crate) fn recent_low(row: &Row, now: Duration, span: Duration) -> f64 {
    lowest(between(&row.points, now.saturating_sub(span), now)).unwrap_or(row.value)
}

pub(crate) fn recent_high(row: &Row, now: Duration, span: Duration) -> f64 {
    highest(between(&row.points, now.saturating_sub(span), now)).unwrap_or(row.value)
}

/// Raises each point to the highest value in the `span` that ends at that point.
pub(crate) fn peaks(points: &[Point], span: Duration) -> Vec<Point> {
    let raised = |point: &Point| {
        let before = between(points, point.at.saturating_sub(span), point.at);
        Point { at: point.at, value: highest(before).unwrap_or(point.value) }
    };
    points.iter().map(raised).collect()
}

/// Returns the points after `from`, up to and including `to`.
pub(crate) fn between(points: &[Point], from: Duration, to: Duration) -> &[Point] {
    let place = |time| points.partition_point(|point| point.at <= time);
    &points[place(from)..place(to)]
}

/// Returns the fall in bytes a second over the last four parts. Once firing, a weaker fall counts.
pub(crate) fn rate(points: &[Point], part: Duration, is_firing: bool) -> Option<f64> {
    let last = points.last()?;
    let ago = |parts| last.at.saturating_sub(part * parts);
    // Less than half of the oldest part may not include its lowest point.
    if points.first()?.at + part / 2 > ago(PARTS - 1) {
        return None;
    }
    let low = |parts| lowest(between(points, ago(parts + 1), ago(parts)));
    let lows = [low(3)?, low(2)?, low(1)?, low(0)?];
    let mut steps = [0, 1, 2].map(|index| lows[index] - lows[index + 1]);
    let (fall, latest) = (lows[0] - lows[3], steps[2]);
    steps.sort_by(f64::total_cmp);
    let [least, middle, _] = steps;

    // Bursts and thinned history can shift a low by as much as one retention pass frees.
    let largest_rise = largest_rise(between(points, ago(PARTS), last.at));
    let falling = if is_firing {
        fall > 0.0 && latest > middle / 4.0 && last.value < lows[0]
    } else {
        fall > largest_rise && least > middle / 4.0
    };
    (falling && middle > 0.0).then(|| middle / part.as_secs_f64())
}

/// The lowest level from which free space has recovered. Daily traffic, and partitions that roll
/// together, cause cycles that are far longer than any window.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Swing {
    /// This is the lowest level since free space last began to fall.
    low: Option<f64>,
    /// This is the remembered level, and the time in seconds when it was last reached.
    pub recovered_low: Option<(f64, u64)>,
}

impl Swing {
    /// `level` is the free space without the short cycles of retention.
    pub(crate) fn follow(&mut self, level: f64, margin: f64, now: Duration, memory: Duration) {
        self.recovered_low = self
            .recovered_low
            .filter(|&(_, at)| now.as_secs().saturating_sub(at) < memory.as_secs());
        match self.low {
            Some(low) if level > low + margin => {
                if self.recovered_low.is_none_or(|(recovered_low, _)| low < recovered_low + margin)
                {
                    self.recovered_low = Some((low, now.as_secs()));
                }
                self.low = Some(level);
            }
            low => self.low = Some(low.map_or(level, |low| low.min(level))),
        }
    }
}
