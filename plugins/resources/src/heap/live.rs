//! Estimates how much of the old generation is live.
//!
//! Only a collection measures that, and the next one may come when the heap is already full. So
//! between collections, growth counts as live as far as it is faster than garbage usually grows.

use std::time::Duration;

use brokerguard_sdk::{Point, Round};
use serde::{Deserialize, Serialize};

use super::pool::Reading;

/// The history keeps the lowest estimate of each of this many slots of the window.
const SLOTS: u32 = 32;
/// The usual rate of garbage halves in this many windows, which is four days by default.
const HALF_LIFE: f64 = 480.0;
/// A pool that was never collected counts as live up to this share of its limit.
const MOST_ASSUMED_LIVE: f64 = 0.75;

/// Sizes are in bytes, and times are in seconds on the round's clock.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Live {
    /// Garbage has grown by up to this many bytes a second. It outlasts a restart of the broker.
    garbage_rate: f64,
    /// Until a collection has measured that rate, the growth that the agent first saw is used.
    is_rate_measured: bool,
    run: Option<Run>,
    /// Each has the time in milliseconds, and the lowest estimate of its slot.
    history: Vec<(u64, u64)>,
}

/// What is known since the broker's last start.
#[derive(Serialize, Deserialize)]
struct Run {
    at: f64,
    used: f64,
    collection: u64,
    /// The last collection left this much.
    measured: f64,
    /// The estimate is the sum of these two. `base` is `measured`, if there has been a collection.
    base: f64,
    excess: f64,
    /// The time and `used` at the last collection, or when the agent first looked.
    cycle_start: (f64, f64),
    has_collected: bool,
    sample: Sample,
    /// If a collection leaves less than the first figure, garbage grew at the second.
    suspicion: Option<(f64, f64)>,
}

/// Measures garbage over collections that follow each other closely, as G1's mixed ones do.
#[derive(Default, Serialize, Deserialize)]
struct Sample {
    since: f64,
    /// It began at a collection, and not when the agent first looked.
    is_whole_cycle: bool,
    gained: f64,
    freed: f64,
}

impl Live {
    pub(super) const KEY: &str = "live heap";

    /// Takes in this round's reading. `age` is the time since the broker's warm-up.
    pub(super) fn follow(&mut self, round: &Round, reading: Reading, limit: f64, age: Duration) {
        let (now, window) = (round.now().as_secs_f64(), round.window().as_secs_f64());
        let mut run = match self.run.take() {
            Some(run) if now - run.at < age.as_secs_f64() => run,
            _ => {
                self.history.clear();
                Run::new(now, reading, limit)
            }
        };
        // After a restart of the agent, the growth of an open finding must not pass for garbage.
        self.is_rate_measured |= round.is_firing([]);
        let elapsed = now - run.at;
        self.garbage_rate *= 0.5_f64.powf(elapsed / window / HALF_LIFE);

        if reading.collection == run.collection {
            self.assume_garbage_rate(&run, now, reading.used, window);
            let growth = reading.used - run.used - self.garbage_rate * elapsed;
            run.excess = (run.excess + growth).max(0.0);
        } else if let Some(rate) = run.collect(now, reading, window) {
            self.garbage_rate =
                if self.is_rate_measured { self.garbage_rate.max(rate) } else { rate };
            self.is_rate_measured = true;
        }
        run.at = now;
        run.used = reading.used;
        run.measured = run.measured.min(reading.used);
        run.base = run.base.min(reading.used);
        self.record(round, (run.base + run.excess).min(reading.used));
        self.run = Some(run);
    }

    /// The assumed rate is the lowest mean so far, so that a later leak is not taken for garbage.
    fn assume_garbage_rate(&mut self, run: &Run, now: f64, used: f64, window: f64) {
        let (since, used_then) = run.cycle_start;
        if self.is_rate_measured || now <= since {
            return;
        }
        let mean = (used - used_then).max(0.0) / (now - since);
        self.garbage_rate = if now - since < window { mean } else { self.garbage_rate.min(mean) };
    }

    fn record(&mut self, round: &Round, estimate: f64) {
        let (now, window) = (round.now().as_millis() as u64, round.window().as_millis() as u64);
        let slot = (window / u64::from(SLOTS)).max(1);
        let point = (now, estimate as u64);
        match self.history.last_mut() {
            Some(last) if last.0 / slot == now / slot => {
                if point.1 <= last.1 {
                    *last = point;
                }
            }
            _ => self.history.push(point),
        }
        self.history.retain(|(at, _)| at + window > now);
    }

    pub(super) fn points(&self) -> Vec<Point> {
        let point = |&(at, value)| Point { at: Duration::from_millis(at), value: value as f64 };
        self.history.iter().map(point).collect()
    }

    pub(super) fn garbage_rate(&self) -> f64 {
        self.garbage_rate
    }

    /// What the last collection left, or 0 if there has been none.
    pub(super) fn measured(&self) -> f64 {
        self.run.as_ref().map_or(0.0, |run| run.measured)
    }

    /// The part of the estimate that does not rest on the growth since the last collection.
    pub(super) fn base(&self) -> f64 {
        self.run.as_ref().map_or(0.0, |run| run.base)
    }

    pub(super) fn was_collected_within(&self, time: Duration) -> bool {
        let is_recent = |run: &Run| run.at - run.cycle_start.0 < time.as_secs_f64();
        self.run.as_ref().is_some_and(|run| run.has_collected && is_recent(run))
    }

    /// Notes growth that was reported with no proof. If it turns out to be garbage, it is learned.
    pub(super) fn suspect(&mut self, rate: f64) {
        if let Some(run) = &mut self.run {
            run.suspicion = Some((run.base + run.excess / 4.0, self.garbage_rate + rate));
        }
    }
}

impl Run {
    fn new(now: f64, reading: Reading, limit: f64) -> Self {
        let Reading { used, after_gc, collection } = reading;
        Self {
            at: now,
            used,
            collection,
            measured: after_gc,
            base: if after_gc > 0.0 { after_gc } else { used.min(limit * MOST_ASSUMED_LIVE) },
            excess: 0.0,
            cycle_start: (now, used),
            has_collected: false,
            sample: Sample { since: now, ..Sample::default() },
            suspicion: None,
        }
    }

    /// Takes in a collection, and returns how fast the garbage had grown if that is known.
    fn collect(&mut self, now: f64, reading: Reading, window: f64) -> Option<f64> {
        let left = reading.after_gc.min(reading.used);
        let (since, used_then) = self.cycle_start;
        if now - since >= window / 4.0 {
            self.sample = Sample { since, is_whole_cycle: self.has_collected, ..Sample::default() };
        }
        self.sample.gained += (self.used - used_then).max(0.0);
        self.sample.freed += (self.used - left).max(0.0);
        // A collection also frees what had grown before the agent looked.
        let garbage = self.sample.freed.min(self.sample.gained);
        let time = now - self.sample.since;
        let shortest = if self.sample.is_whole_cycle { window / 4.0 } else { window };
        let mut rate = (time >= shortest).then(|| garbage / time);
        if let Some((_, suspected)) = self.suspicion.take_if(|(level, _)| left < *level) {
            rate = Some(rate.unwrap_or_default().max(suspected));
        }

        self.collection = reading.collection;
        self.measured = left;
        self.base = left;
        self.excess = 0.0;
        self.cycle_start = (now, left);
        self.has_collected = true;
        rate
    }
}
