//! Estimates when a partition's records were written, from its end offsets over time.

use std::time::Duration;

use crate::series::Timestamp;

/// This keeps each partition under a kilobyte.
pub(super) const POINTS: usize = 32;

/// A time between two samples is a gap if it is this many times longer than the one before.
const GAP_FACTOR: u32 = 3;

/// Times rise, and end offsets never fall.
#[derive(Default)]
pub(super) struct OffsetTimeline {
    pub(super) points: Vec<Point>,
    /// This is the usual time between two samples.
    step: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Point {
    at: Timestamp,
    end: i64,
    /// This is the longest gap in sampling since the point before, in seconds.
    gap_seconds: u32,
}

impl OffsetTimeline {
    pub(super) fn record(&mut self, at: Timestamp, end: i64) {
        // The log was truncated or recreated, or the clock was set back.
        if self.points.last().is_some_and(|last| end < last.end || at < last.at) {
            self.points.clear();
        }
        let mut gap_seconds = 0;
        if let Some(last) = self.points.last() {
            let step = at.since(last.at);
            if self.step.replace(step).is_some_and(|usual| step > usual * GAP_FACTOR) {
                gap_seconds = step.as_secs().try_into().unwrap_or(u32::MAX);
            }
        }
        if self.points.len() == POINTS {
            self.thin(at);
        }
        self.points.push(Point { at, end, gap_seconds });
    }

    /// Returns `None` for a record that is not written yet, or that is older than the first sample:
    /// the rate since then says nothing about the rate before. A record that was written during a
    /// gap gets a time once it is older than the gap is long.
    pub(super) fn written(&self, offset: i64) -> Option<Timestamp> {
        let after = self.points.partition_point(|point| point.end <= offset);
        let next = *self.points.get(after)?;
        let before = self.points[after.checked_sub(1)?];
        if self.points.last()?.at.since(next.at).as_secs() < u64::from(next.gap_seconds) {
            return None;
        }
        let share = ((offset - before.end) as f64 + 0.5) / (next.end - before.end) as f64;
        Some(before.at + next.at.since(before.at).mul_f64(share))
    }

    /// Drops the point that its neighbours predict best for its age. So the points where the rate
    /// changed stay, and older history has less detail.
    fn thin(&mut self, now: Timestamp) {
        let losses = self.points.array_windows().map(|[before, point, after]| {
            let age = now.since(point.at).max(Duration::from_millis(1));
            let span = after.at.since(before.at).as_secs_f64();
            let records = after.end - before.end;
            if records == 0 {
                return 0.0;
            }
            let predicted = span * (point.end - before.end) as f64 / records as f64;
            let error = (predicted - point.at.since(before.at).as_secs_f64()).abs();
            error / age.as_secs_f64()
        });
        if let Some((before, _)) = losses.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            let dropped = self.points.remove(before + 1);
            let after = &mut self.points[before + 1];
            after.gap_seconds = after.gap_seconds.max(dropped.gap_seconds);
        }
    }
}
