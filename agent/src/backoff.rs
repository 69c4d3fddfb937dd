//! How long to wait before the next attempt, after attempts that failed.

use std::time::Duration;

/// A delay that doubles with each failure, from `first` up to `longest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// Counts a failure, and returns the delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let factor = 2_u32.saturating_pow(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// Between half of [`Self::next_delay`] and all of it, so that a fleet does not retry at once.
    pub fn next_delay_with_jitter(&mut self) -> Duration {
        self.next_delay().mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Call it after a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_delay_doubles_up_to_the_longest() {
        let mut backoff = Backoff::new(SECOND, SECOND * 10);
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay().as_secs()).collect();
        assert_eq!(delays[..4], [1, 2, 4, 8]);
        assert_eq!(delays[4..], [10; 96]);
    }

    #[test]
    fn a_success_starts_from_the_first_delay_again() {
        let mut backoff = Backoff::new(SECOND, SECOND * 10);
        backoff.next_delay();
        backoff.reset();
        assert_eq!(backoff.next_delay(), SECOND);
    }

    #[test]
    fn jitter_takes_away_at_most_half() {
        fastrand::seed(1);
        let mut plain = Backoff::new(SECOND, SECOND * 10);
        let mut jittered = plain;
        for _ in 0..100 {
            let whole = plain.next_delay();
            assert!((whole / 2..=whole).contains(&jittered.next_delay_with_jitter()));
        }
    }
}
