//! Converts the raw numbers of a bean to the values of a series.
//!
//! A counter yields increases, so a total built from them never falls, whatever resets the bean.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::collect::catalog::Conversion;

/// Kafka adds idle time only when a wait of up to 300 ms ends, so a short span is mostly noise.
const SPAN: Duration = Duration::from_secs(5);
const SHORTEST_SPAN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sample {
    Value(f64),
    /// No value exists, as with the mean time of no requests.
    Absent,
    Unknown,
}

/// The earlier values of one bean.
#[derive(Clone, Debug, Default)]
pub(super) struct BeanHistory {
    /// This is its count and, for a histogram, its sum.
    last: Option<(f64, f64)>,
    recent: VecDeque<(Instant, f64)>,
}

impl BeanHistory {
    /// Use it for a bean that appeared while the agent watched, so that its whole count is new.
    pub(super) fn from_zero() -> Self {
        Self { last: Some((0.0, 0.0)), ..Self::default() }
    }

    pub(super) fn increase(&mut self, count: f64) -> f64 {
        self.advance(count, 0.0).map_or(0.0, |(increase, _)| increase)
    }

    /// `count` is the histogram's count, for the conversions that need it.
    pub(super) fn convert(
        &mut self,
        conversion: Conversion,
        value: f64,
        count: f64,
        now: Instant,
    ) -> Sample {
        match conversion {
            Conversion::Value | Conversion::One => Sample::Value(value),
            Conversion::PerSecond => self.per_second(value, now),
            Conversion::IntervalMean | Conversion::WhileActive => {
                match self.advance(count, value * count) {
                    None => Sample::Unknown,
                    Some((0.0, _)) => Sample::Absent,
                    Some(_) if conversion == Conversion::WhileActive => Sample::Value(value),
                    // The mean and the count are not read in one step, so the sum can seem to fall.
                    Some((count, sum)) => Sample::Value(sum.max(0.0) / count),
                }
            }
        }
    }

    fn advance(&mut self, count: f64, sum: f64) -> Option<(f64, f64)> {
        let (last_count, last_sum) = self.last.replace((count, sum))?;
        Some(if count < last_count { (count, sum) } else { (count - last_count, sum - last_sum) })
    }

    fn per_second(&mut self, total: f64, now: Instant) -> Sample {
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
            span if span < SHORTEST_SPAN => Sample::Unknown,
            span => Sample::Value((total - first) / span.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_gives_only_what_it_gained_while_the_agent_watched() {
        let mut history = BeanHistory::default();
        assert_eq!(
            [900.0, 950.0, 20.0, 30.0].map(|n| history.increase(n)),
            [0.0, 50.0, 20.0, 10.0]
        );
        assert_eq!(BeanHistory::from_zero().increase(900.0), 900.0);
    }

    #[test]
    fn an_interval_mean_forgets_the_brokers_past() {
        let (mut history, now) = (BeanHistory::default(), Instant::now());
        let mut mean = |mean, count| history.convert(Conversion::IntervalMean, mean, count, now);
        assert_eq!(mean(1.0, 990.0), Sample::Unknown);
        assert_eq!(mean(2.0, 1_000.0), Sample::Value(101.0));
        assert_eq!(mean(2.0, 1_000.0), Sample::Absent);
    }

    #[test]
    fn a_percentile_ends_with_the_traffic() {
        let (mut history, now) = (BeanHistory::from_zero(), Instant::now());
        assert_eq!(history.convert(Conversion::WhileActive, 80.0, 5.0, now), Sample::Value(80.0));
        assert_eq!(history.convert(Conversion::WhileActive, 80.0, 5.0, now), Sample::Absent);
    }

    #[test]
    fn a_share_of_time_is_recent_but_never_over_too_short_a_span() {
        let (mut history, start) = (BeanHistory::default(), Instant::now());
        let shares: Vec<_> = (0..=15)
            .map(|second| {
                let idle_total = second.min(10) as f64;
                history.convert(
                    Conversion::PerSecond,
                    idle_total,
                    0.0,
                    start + Duration::from_secs(second),
                )
            })
            .collect();
        assert_eq!(shares[..3], [Sample::Unknown, Sample::Unknown, Sample::Value(1.0)]);
        assert_eq!([shares[12], shares[15]], [Sample::Value(0.6), Sample::Value(0.0)]);
    }
}
