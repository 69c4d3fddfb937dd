//! Learns the usual level of a listener. It follows a rise soon and a fall slowly, so it stays
//! near the daily peak through a night, a weekend or a restart of the broker.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

/// The time constants, in windows. At the default window they are 30 minutes and 3 days.
const RISE: f64 = 6.0;
const FALL: f64 = 864.0;
/// A level above the limit that has raised no finding in this many windows is no storm.
const SUSPICION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Usual {
    /// What the present is compared with. It stands still during a storm.
    pub level: f64,
    /// The agent restarted during a storm, so it has not seen the level before it.
    pub is_guess: bool,
    /// It goes on learning during a storm, so that a job which runs every day becomes usual.
    learned: f64,
    /// When `level` last followed `learned`, in seconds.
    followed_at: u64,
}

impl Usual {
    pub(crate) fn new(round: &Round, level: f64) -> Self {
        Self { level, is_guess: false, learned: level, followed_at: round.now().as_secs() }
    }

    pub(crate) fn guess(round: &Round, level: f64) -> Self {
        Self { is_guess: true, ..Self::new(round, level) }
    }

    /// Takes `value` as usual at once, if it is higher.
    pub(crate) fn accept(&mut self, round: &Round, value: f64) {
        *self = Self::new(round, self.learned.max(value));
    }

    /// Nothing above `limit` is learned, so a large storm is still one when it comes again.
    pub(crate) fn learn(&mut self, round: &Round, value: f64, limit: f64, is_storm: bool) {
        let step = value.min(limit) - self.learned;
        let windows = if step > 0.0 { RISE } else { FALL };
        let weight = round.interval().div_duration_f64(round.window()) / windows;
        self.learned += step * weight.min(1.0);

        let still_for = round.now().saturating_sub(seconds(self.followed_at));
        if !is_storm && (value <= limit || still_for > round.window() * SUSPICION) {
            *self = Self::new(round, self.learned);
        }
    }
}
