//! Finds the rounds in which a handler spent a long time on one produce request.
//!
//! Kafka's percentiles cannot show this. A connection has one request in progress, so a stall
//! delays few requests, and a percentile remembers it for minutes. But the count, the mean and the
//! deviation give the exact sum of the times in each round, and the sum of their squares.

use std::time::Duration;

use brokerguard_sdk::{Point, prelude::*};

pub(crate) const COUNT: &str = "kafka.produce.local.count";
pub(crate) const MEAN: &str = "kafka.produce.local.mean";
pub(crate) const DEVIATION: &str = "kafka.produce.local.stddev";

/// A stall delays this many requests by the floor, or fewer requests by more.
const DELAYED: f64 = 8.0;

/// The produce requests that completed between two readings. Times are in seconds.
pub(crate) struct Interval {
    pub from: Duration,
    pub to: Duration,
    pub requests: f64,
    time: f64,
    squares: f64,
}

impl Interval {
    pub(crate) fn mean(&self) -> f64 {
        self.time / self.requests.max(1.0)
    }

    /// The slowest request took at least this long.
    pub(crate) fn slowest(&self) -> f64 {
        // Kafka counts whole milliseconds, so less than one is a rounding error.
        if self.time < 0.001 { 0.0 } else { self.squares / self.time }
    }

    pub(crate) fn has_stall(&self, floor: f64) -> bool {
        self.slowest() >= floor && self.squares >= DELAYED * floor * floor
    }

    /// Returns what a counter gained meanwhile.
    pub(crate) fn increase_of(&self, counter: &Row) -> Option<f64> {
        Some(value_at(&counter.points, self.to)? - value_at(&counter.points, self.from)?)
    }
}

/// Returns the intervals of the window, oldest first. It leaves out those that span a restart of
/// the broker or a time without readings.
pub(crate) fn intervals(round: &Round) -> Result<Vec<Interval>, Unknown> {
    intervals_of(round, [COUNT, MEAN, DEVIATION])
}

/// Does the same for the count, the mean and the deviation of another phase.
pub(crate) fn intervals_of(round: &Round, names: [&str; 3]) -> Result<Vec<Interval>, Unknown> {
    let points = |name| -> Result<Vec<Point>, Unknown> {
        Ok(round.query(name).points().rows()?.pop().map(|row| row.points).unwrap_or_default())
    };
    let (counts, means, deviations) = (points(names[0])?, points(names[1])?, points(names[2])?);
    let totals = Vec::from_iter(counts.iter().filter_map(|&Point { at, value: requests }| {
        let (mean, deviation) = (value_at(&means, at)?, value_at(&deviations, at)?);
        let squares = deviation * deviation * (requests - 1.0) + mean * mean * requests;
        Some(Interval { from: at, to: at, requests, time: mean * requests, squares })
    }));
    let longest = Duration::max(round.interval() * 3, round.window() / 4);
    let all = totals.windows(2).map(|pair| Interval {
        from: pair[0].to,
        to: pair[1].to,
        requests: pair[1].requests - pair[0].requests,
        time: pair[1].time - pair[0].time,
        squares: pair[1].squares - pair[0].squares,
    });
    Ok(all.filter(|it| it.requests >= 0.0 && it.to - it.from <= longest).collect())
}

fn value_at(points: &[Point], at: Duration) -> Option<f64> {
    points.binary_search_by_key(&at, |point| point.at).ok().map(|index| points[index].value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runbook gives these figures.
    #[test]
    fn many_quick_appends_hide_a_stall() {
        for (delayed, delay, limit) in [(1.0, 1.0, 3.0), (8.0, 0.5, 4.0), (8.0, 1.0, 24.0)] {
            // Each of the other appends takes a millisecond.
            let is_seen = |others: f64| {
                let interval = Interval {
                    from: Duration::ZERO,
                    to: seconds(10),
                    requests: delayed + others / 0.001,
                    time: delayed * delay + others,
                    squares: delayed * delay * delay + others * 0.001,
                };
                interval.has_stall(0.25)
            };
            assert!(is_seen(limit) && !is_seen(limit * 1.05), "{delayed} by {delay} s");
        }
    }
}
