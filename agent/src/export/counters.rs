//! Gives each sample its start time, and a value that is true of the time since then.
//!
//! A cumulative counter is the sum of its increases since its start, so it cannot fall. Totals
//! are forgotten only together with that start. A delta begins where the last point of its own
//! series ended, so one that returns after a gap does not read as a burst.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use super::batch::Point;
use crate::{
    config::Temporality,
    series::{Kind, Sample, Scope},
};

/// How many ended counters a scope remembers in case they return, at 32 bytes each.
pub(super) const ENDED_LIMIT: usize = 50_000;

pub(super) struct Counters {
    temporality: Temporality,
    hasher: RandomState,
    /// The scopes are separate, so that topics which come and go never reset a broker-wide counter.
    scopes: BTreeMap<Scope, ScopeCounters>,
    previous_round: SystemTime,
    now: SystemTime,
}

/// The counters that share a start time, by a hash of their name and labels.
struct ScopeCounters {
    start: SystemTime,
    counts: HashMap<u64, Count>,
    seen_this_round: usize,
}

struct Count {
    total: f64,
    at: SystemTime,
}

impl Counters {
    pub(super) fn new(temporality: Temporality, now: SystemTime) -> Self {
        let hasher = RandomState::new();
        Self { temporality, hasher, scopes: BTreeMap::new(), previous_round: now, now }
    }

    /// Counts from zero again, as of the last round.
    pub(super) fn reset(&mut self) {
        self.scopes.clear();
    }

    /// `visit` calls [`Self::point`] once for each series of the round.
    pub(super) fn round(&mut self, now: SystemTime, visit: impl FnOnce(&mut Self)) {
        if now < self.now {
            // The clock was set back, and no point may end before it starts.
            self.reset();
        }
        self.previous_round = self.now.min(now);
        self.now = now;
        visit(self);
        self.scopes.retain(|_, scope| {
            let seen = std::mem::take(&mut scope.seen_this_round);
            scope.counts.len() <= seen + ENDED_LIMIT
        });
    }

    pub(super) fn point<'a>(&mut self, sample: Sample<'a>) -> Point<'a> {
        let Sample { metric, labels, value, increase } = sample;
        let scope = self.scopes.entry(metric.scope).or_insert_with(|| ScopeCounters {
            start: self.previous_round,
            counts: HashMap::new(),
            seen_this_round: 0,
        });
        if metric.kind != Kind::Counter {
            return Point { metric, labels, start: scope.start, value };
        }

        scope.seen_this_round += 1;
        let count = scope.counts.entry(self.hasher.hash_one((&metric.name, labels)));
        let count = count.or_insert(Count { total: 0.0, at: self.previous_round });
        let increase = increase.max(0.0);
        count.total += increase;
        let last_seen = std::mem::replace(&mut count.at, self.now);
        let (start, value) = match self.temporality {
            Temporality::Cumulative => (scope.start, count.total),
            Temporality::Delta => (last_seen, increase),
        };
        Point { metric, labels, start, value }
    }
}
