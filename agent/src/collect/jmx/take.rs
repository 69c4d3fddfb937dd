//! From what a bean holds to what a series says.
//!
//! A counter yields increases, so a total built from them never falls, whatever resets the bean.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::collect::catalog::Take;

/// Kafka adds idle time only when a wait of up to 300 ms ends, so a short span is mostly noise.
const SPAN: Duration = Duration::from_secs(5);
const SHORTEST_SPAN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Taken {
    Value(f64),
    /// There is nothing to say, such as the mean time of no requests.
    Nothing,
    Unknown,
}

/// What one bean read before.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    /// Its count and, for a histogram, its sum.
    last: Option<(f64, f64)>,
    recent: VecDeque<(Instant, f64)>,
}

impl Memory {
    /// For a bean that was born under our eyes, all of whose count is therefore news.
    pub(super) fn from_zero() -> Self {
        Self { last: Some((0.0, 0.0)), ..Self::default() }
    }

    pub(super) fn increase(&mut self, count: f64) -> f64 {
        self.advance(count, 0.0).map_or(0.0, |(increase, _)| increase)
    }

    /// `count` is the histogram's, for those takes that need it.
    pub(super) fn take(&mut self, take: Take, value: f64, count: f64, now: Instant) -> Taken {
        match take {
            Take::Value | Take::One => Taken::Value(value),
            Take::PerSecond => self.per_second(value, now),
            Take::IntervalMean | Take::WhileActive => match self.advance(count, value * count) {
                None => Taken::Unknown,
                Some((0.0, _)) => Taken::Nothing,
                Some(_) if take == Take::WhileActive => Taken::Value(value),
                // The mean and the count are not read in one step, so the sum can seem to fall.
                Some((count, sum)) => Taken::Value(sum.max(0.0) / count),
            },
        }
    }

    fn advance(&mut self, count: f64, sum: f64) -> Option<(f64, f64)> {
        let (last_count, last_sum) = self.last.replace((count, sum))?;
        Some(if count < last_count { (count, sum) } else { (count - last_count, sum - last_sum) })
    }

    fn per_second(&mut self, total: f64, now: Instant) -> Taken {
        let recent = &mut self.recent;
        if recent.back().is_some_and(|&(_, last)| total < last) {
            recent.clear();
        }
        recent.push_back((now, total));
        while recent.get(1).is_some_and(|&(at, _)| now - at >= SPAN) {
            recent.pop_front();
        }
        let (start, first) = recent[0];
        match now - start {
            span if span < SHORTEST_SPAN => Taken::Unknown,
            span => Taken::Value((total - first) / span.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_starts_where_the_agent_does_and_survives_a_reset() {
        let mut memory = Memory::default();
        assert_eq!([900.0, 950.0, 20.0, 30.0].map(|n| memory.increase(n)), [0.0, 50.0, 20.0, 10.0]);
        assert_eq!(Memory::from_zero().increase(900.0), 900.0);
    }

    #[test]
    fn an_interval_mean_forgets_the_brokers_past() {
        let (mut memory, now) = (Memory::default(), Instant::now());
        let mut mean = |mean, count| memory.take(Take::IntervalMean, mean, count, now);
        assert_eq!(mean(1.0, 990.0), Taken::Unknown);
        assert_eq!(mean(2.0, 1_000.0), Taken::Value(101.0));
        assert_eq!(mean(2.0, 1_000.0), Taken::Nothing);
    }

    #[test]
    fn a_percentile_ends_with_the_traffic() {
        let (mut memory, now) = (Memory::from_zero(), Instant::now());
        assert_eq!(memory.take(Take::WhileActive, 80.0, 5.0, now), Taken::Value(80.0));
        assert_eq!(memory.take(Take::WhileActive, 80.0, 5.0, now), Taken::Nothing);
    }

    #[test]
    fn a_share_of_time_is_recent_but_never_over_too_short_a_span() {
        let (mut memory, start) = (Memory::default(), Instant::now());
        let shares: Vec<_> = (0..=15)
            .map(|second| {
                let idle_total = second.min(10) as f64;
                memory.take(Take::PerSecond, idle_total, 0.0, start + Duration::from_secs(second))
            })
            .collect();
        assert_eq!(shares[..3], [Taken::Unknown, Taken::Unknown, Taken::Value(1.0)]);
        assert_eq!([shares[12], shares[15]], [Taken::Value(0.6), Taken::Value(0.0)]);
    }
}
