//! How fast free space is falling, under the sawtooth that retention makes.
//!
//! A stretch of history is cut into four parts, and only the lowest point of each counts. The disk
//! is filling if each low is well under the one before. A burst, or a tooth, moves only one or two.

use std::time::Duration;

use brokerguard_sdk::Point;
use serde::{Deserialize, Serialize};

pub(crate) const PARTS: u32 = 4;

pub(crate) fn lowest(points: &[Point]) -> Option<f64> {
    points.iter().map(|point| point.value).reduce(f64::min)
}

/// Those after `from`, up to and with `to`.
pub(crate) fn between(points: &[Point], from: Duration, to: Duration) -> &[Point] {
    let place = |time| points.partition_point(|point| point.at <= time);
    &points[place(from)..place(to)]
}

/// Bytes a second, if they fall over the last four `part`s. Once that is `known`, they need only go on.
pub(crate) fn rate(points: &[Point], part: Duration, known: bool) -> Option<f64> {
    let last = points.last()?;
    let ago = |parts| last.at.saturating_sub(part * parts);
    // A sliver of the oldest part would not show its low.
    points.first().filter(|first| first.at + part / 2 <= ago(PARTS - 1))?;
    let low = |parts| lowest(between(points, ago(parts + 1), ago(parts)));
    let lows = [low(3)?, low(2)?, low(1)?, low(0)?];
    let mut steps = [0, 1, 2].map(|index| lows[index] - lows[index + 1]);
    let (fall, latest) = (lows[0] - lows[3], steps[2]);
    steps.sort_by(f64::total_cmp);
    let [least, middle, _] = steps;

    // Bursts beat against retention, and thinned history misses tips, by up to a tooth's height.
    let rises =
        between(points, ago(PARTS), last.at).windows(2).map(|pair| pair[1].value - pair[0].value);
    let tooth = rises.fold(0.0, f64::max);
    let falling = match known {
        true => fall > 0.0 && latest > middle / 4.0 && last.value < lows[0],
        false => fall > tooth && least > middle / 4.0,
    };
    (falling && middle > 0.0).then(|| middle / part.as_secs_f64())
}

/// The lowest that free space has been and come back from. Partitions that roll together, and the
/// rhythm of a day, make teeth far longer than any window.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Swing {
    /// Of the present descent.
    low: Option<f64>,
    /// With when it was last reached, in seconds.
    trough: Option<(f64, u64)>,
}

impl Swing {
    /// `level` is free space without its short teeth.
    pub(crate) fn follow(&mut self, level: f64, margin: f64, now: Duration, memory: Duration) {
        self.trough =
            self.trough.filter(|&(_, at)| now.as_secs().saturating_sub(at) < memory.as_secs());
        match self.low {
            Some(low) if level > low + margin => {
                if self.trough.is_none_or(|(trough, _)| low < trough + margin) {
                    self.trough = Some((low, now.as_secs()));
                }
                self.low = Some(level);
            }
            low => self.low = Some(low.map_or(level, |low| low.min(level))),
        }
    }

    pub(crate) fn trough(&self) -> Option<f64> {
        self.trough.map(|(trough, _)| trough)
    }
}
