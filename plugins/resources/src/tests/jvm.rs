//! A model of what each garbage collector shows of its long-lived objects.

use brokerguard_sdk::testing::Bench;

use super::{GIB, Random};
use crate::{Resources, heap::pool::*};

pub(super) const HEAP: f64 = 6.0 * GIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Collector {
    /// JDK 11 and 17 report only mixed and full collections.
    G1,
    /// JDK 21 also reports the end of marking, before any garbage is freed.
    G1Since21,
    Zgc,
    GenerationalZgc,
    Parallel,
    Serial,
}

pub(super) const COLLECTORS: [Collector; 6] = [
    Collector::G1,
    Collector::G1Since21,
    Collector::Zgc,
    Collector::GenerationalZgc,
    Collector::Parallel,
    Collector::Serial,
];

/// Sizes are shares of the pool.
pub(super) struct Jvm {
    collector: Collector,
    pub live: f64,
    /// This much becomes garbage in the pool each second.
    pub garbage_rate: f64,
    /// G1 and generational ZGC collect the old generation above this level.
    pub trigger: f64,
    garbage: f64,
    after_gc: f64,
    mixed_left: u32,
    cycles: f64,
    since_cycle: f64,
}

impl Jvm {
    pub(super) fn new(collector: Collector, live: f64) -> Self {
        Self {
            collector,
            live,
            garbage_rate: 0.0,
            trigger: 0.45,
            garbage: 0.0,
            after_gc: 0.0,
            mixed_left: 0,
            cycles: 0.0,
            since_cycle: 0.0,
        }
    }

    pub(super) fn restart(&mut self) {
        *self =
            Self { trigger: self.trigger, cycles: self.cycles, ..Self::new(self.collector, 0.0) };
    }

    pub(super) fn advance(
        &mut self,
        seconds: f64,
        random: &mut Random,
        bench: &mut Bench<Resources>,
    ) {
        self.garbage += self.garbage_rate * seconds * 2.0 * random.share();
        self.since_cycle += seconds;
        let mut short_lived = 0.0;
        let name = match self.collector {
            Collector::G1 | Collector::G1Since21 => {
                self.collect_as_g1();
                // Large batches go straight to the old generation, until the next young collection.
                short_lived = 0.03 * random.share();
                "G1 Old Gen"
            }
            Collector::Zgc => {
                self.garbage = 0.0;
                if self.since_cycle >= 30.0 {
                    self.since_cycle = 0.0;
                    // What is allocated during a cycle outlasts it.
                    self.after_gc = self.live + 0.01 + 0.04 * random.share();
                }
                short_lived = (1.0 - self.live) * random.share();
                "ZHeap"
            }
            Collector::GenerationalZgc => {
                if self.live + self.garbage > self.trigger && self.since_cycle >= 120.0 {
                    (self.garbage, self.since_cycle) = (0.0, 0.0);
                    self.cycles += 1.0;
                }
                self.after_gc = self.live + self.garbage;
                bench.set(COLLECTIONS, [("jvm.gc.name", "ZGC Major Cycles")], self.cycles);
                "ZGC Old Generation"
            }
            Collector::Parallel | Collector::Serial => {
                if self.live + self.garbage > 0.99 {
                    self.garbage = 0.0;
                    self.after_gc = self.live + 0.005 * random.share();
                }
                if self.collector == Collector::Serial { "Tenured Gen" } else { "PS Old Gen" }
            }
        };
        let pool = [("jvm.memory.pool.name", name), ("jvm.memory.type", "heap")];
        let used = (self.live + self.garbage + short_lived).min(1.0);
        bench.set(LIMIT, pool, HEAP).set(USED, pool, used * HEAP);
        bench.set(AFTER_GC, pool, self.after_gc * HEAP);
    }

    fn collect_as_g1(&mut self) {
        if self.mixed_left > 0 {
            // G1 leaves the garbage that is costly to free.
            self.garbage -= (self.garbage - 0.02).max(0.0) / f64::from(self.mixed_left);
            self.mixed_left -= 1;
            self.after_gc = self.live + self.garbage;
        } else if self.live + self.garbage > self.trigger {
            if self.garbage > 0.05 {
                self.mixed_left = 3;
            }
            if self.collector == Collector::G1Since21 {
                self.after_gc = self.live + self.garbage;
            }
        }
    }
}
