//! When a partition's records were written, as far as its end offsets over time can tell.

use std::time::Duration;

use crate::series::Timestamp;

/// Half a kilobyte for each partition.
pub(super) const POINTS: usize = 32;

/// A rate is trusted for this many times as long as it was watched. Without a limit, one record
/// on a quiet topic would date its backlog to years ago.
const REACH: f64 = 100.0;

/// Times rise, and end offsets never fall.
#[derive(Default)]
pub(super) struct Timeline(Vec<Point>);

#[derive(Clone, Copy)]
struct Point {
    at: Timestamp,
    end: i64,
}

impl Timeline {
    pub(super) fn record(&mut self, at: Timestamp, end: i64) {
        // The log was truncated or made anew, or the clock was set back.
        if self.0.last().is_some_and(|last| end < last.end || at < last.at) {
            self.0.clear();
        }
        if self.0.len() == POINTS {
            self.thin(at);
        }
        self.0.push(Point { at, end });
    }

    /// `None` for a record that is not written yet, or too far back to tell.
    pub(super) fn written(&self, offset: i64) -> Option<Timestamp> {
        let after = self.0.partition_point(|point| point.end <= offset);
        let next = *self.0.get(after)?;
        if let Some(before) = after.checked_sub(1) {
            let before = self.0[before];
            let share = ((offset - before.end) as f64 + 0.5) / (next.end - before.end) as f64;
            return Some(before.at + next.at.since(before.at).mul_f64(share));
        }
        let last = self.0.last()?;
        let spans = (next.end - offset) as f64 / (last.end - next.end) as f64;
        (spans <= REACH).then(|| next.at - last.at.since(next.at).mul_f64(spans))
    }

    /// Drops the point that its neighbours predict best for its age, so that the corners where the
    /// rate changed stay, and detail fades with age.
    fn thin(&mut self, now: Timestamp) {
        let losses = self.0.array_windows().map(|[before, point, after]| {
            let age = now.since(point.at).max(Duration::from_millis(1));
            let span = after.at.since(before.at).as_secs_f64();
            let error = match after.end - before.end {
                0 => 0.0,
                records => {
                    let predicted = span * (point.end - before.end) as f64 / records as f64;
                    (predicted - point.at.since(before.at).as_secs_f64()).abs()
                }
            };
            error / age.as_secs_f64()
        });
        if let Some((before, _)) = losses.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            self.0.remove(before + 1);
        }
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}
