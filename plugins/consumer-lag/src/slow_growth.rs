//! Finds growth that is too slow or too uneven to show in one window.
//!
//! A floor is the lowest lag of one window. Each floor is compared with the highest floor so far.
//! Lag that grows without limit keeps setting records, so it is always found.

use std::collections::BTreeMap;

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    ConsumerLag,
    pair::{Pair, PairKey},
};

const MEMORY: &str = "floors";
/// Only the pairs with the most lag are followed. A pair that keeps growing becomes one of them.
const MOST_PAIRS: usize = 500;
/// A noisy but level floor almost never sets this many records without falling back.
const RECORDS: u32 = 8;
/// A record counts twice if it rises by this share of the floor.
const STEEP: f64 = 0.2;
/// Growth is over after this many windows with no record, however slow it was.
const LONGEST_PAUSE: u32 = 96;
/// A pair that has not been examined for this long after it was due is forgotten.
const OVERDUE_SECONDS: u64 = 3_600;

#[derive(Default)]
pub(crate) struct SlowGrowth(BTreeMap<PairKey, Floors>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Floors {
    /// When the next floor is taken, in seconds.
    due: u64,
    low: u64,
    high: u64,
    records: u32,
    /// The number of windows since the last record.
    idle: u32,
    /// The most windows that a record has taken.
    longest_wait: u32,
}

impl SlowGrowth {
    pub(crate) fn recall(round: &Round) -> Self {
        let mut all: BTreeMap<PairKey, Floors> = round.recall(MEMORY);
        all.retain(|_, floors| round.now().as_secs() < floors.due + OVERDUE_SECONDS);
        Self(all)
    }

    pub(crate) fn remember(self, round: &Round) {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|(_, floors)| std::cmp::Reverse(floors.high));
        all.truncate(MOST_PAIRS);
        round.remember(MEMORY, &BTreeMap::from_iter(all));
    }

    pub(crate) fn forget(&mut self, pair: &Pair) {
        self.0.remove(&pair.key);
    }

    /// `floor` is the lowest lag of the last window. If the lag grows, this returns where it began.
    pub(crate) fn grown_from(&mut self, pair: &Pair, floor: f64) -> Option<f64> {
        let now = pair.round.now().as_secs();
        let floor = floor as u64;
        let first = Floors { low: floor, high: floor, ..Floors::default() };
        let floors = self.0.entry(pair.key).or_insert(first);
        if now >= floors.due {
            floors.due = now + pair.window.as_secs();
            floors.take(pair.policy, floor);
        }
        let has_paused = floors.idle >= (2 * floors.longest_wait).min(LONGEST_PAUSE);
        (floors.records >= RECORDS && !has_paused).then_some(floors.low as f64)
    }
}

impl Floors {
    fn take(&mut self, policy: &ConsumerLag, floor: u64) {
        self.low = self.low.min(floor);
        self.idle += 1;
        let rise = floor.saturating_sub(self.high) as f64;
        let step = policy.least_growth(floor as f64) / f64::from(RECORDS);
        if floor <= self.low.midpoint(self.high) {
            // The lag has lost half of what it gained, so the count starts again.
            *self = Self { due: self.due, low: self.low, high: floor, ..Self::default() };
        } else if rise > 0.0 && rise >= step {
            self.records += if rise >= floor as f64 * STEEP { 2 } else { 1 };
            self.high = floor;
            self.longest_wait = self.longest_wait.max(self.idle);
            self.idle = 0;
        }
    }
}
