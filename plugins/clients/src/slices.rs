//! Tells a lasting rise of a counter from a burst, by cutting the window into equal slices.

use std::time::Duration;

use brokerguard_sdk::prelude::*;

const SLICES: u32 = 5;

/// A counter's increase per second in each slice, lowest first. There is at least one.
pub(crate) struct Slices(Vec<f64>);

impl Slices {
    /// `increase` gives the counter's increase over a time that ends now.
    pub(crate) fn new(round: &Round, increase: impl Fn(Duration) -> f64) -> Self {
        // A slice that is shorter than a round could be empty although the counter never rests.
        let count = (round.window().div_duration_f64(round.interval()) as u32).clamp(1, SLICES);
        let length = round.window().as_secs_f64() / f64::from(count);
        let mut rates = Vec::new();
        let mut newer = 0.0;
        for slices in 1..=count {
            let total = increase(round.window() * slices / count);
            rates.push((total - newer) / length);
            newer = total;
        }
        rates.sort_by(f64::total_cmp);
        Self(rates)
    }

    pub(crate) fn of_series(round: &Round, name: &str, labels: &Labels) -> Self {
        let query = round.query(name).matching_all(labels).increase();
        Self::new(round, |time| query.clone().over(time).answer().sum().unwrap_or_default())
    }

    /// The rate that four of five slices reach.
    pub(crate) fn lasting(&self) -> f64 {
        self.0[self.0.len() / 4]
    }

    pub(crate) fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}
