//! Finds the memory pool that holds long-lived objects, under each garbage collector.

use brokerguard_sdk::prelude::*;

use crate::Resources;

pub(crate) const USED: &str = "jvm.memory.used";
pub(crate) const AFTER_GC: &str = "jvm.memory.used_after_last_gc";
pub(crate) const LIMIT: &str = "jvm.memory.limit";
pub(crate) const COLLECTIONS: &str = "jvm.gc.count";

const NAME: &str = "jvm.memory.pool.name";
/// These collectors have one pool for the whole heap.
const WHOLE_HEAPS: [&str; 2] = ["ZHeap", "Shenandoah"];

pub(super) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads_latest([USED, AFTER_GC, LIMIT, COLLECTIONS]);
}

pub(crate) struct Pool {
    name: String,
    pub limit: f64,
}

/// What a pool holds in one round.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// This includes garbage, but not short-lived objects.
    pub used: f64,
    /// This is what the last collection of the pool left, or 0 if there has been none.
    pub after_gc: f64,
    /// This changes whenever the pool is collected.
    pub collection: u64,
}

impl Pool {
    /// Returns `None` if the JVM has no heap pools at all.
    pub(crate) fn read(round: &Round) -> Result<Option<Self>, Unknown> {
        let pools = round.query(LIMIT).matching("jvm.memory.type", "heap").rows()?;
        if pools.is_empty() {
            return Ok(None);
        }
        let is_long_lived = |row: &&Row| {
            let name = row.label(NAME).to_lowercase();
            name.contains("old")
                || name.contains("tenured")
                || WHOLE_HEAPS.contains(&row.label(NAME))
        };
        let largest = pools.iter().filter(is_long_lived).max_by(|a, b| a.value.total_cmp(&b.value));
        match largest.filter(|row| row.value > 0.0) {
            Some(row) => Ok(Some(Self { name: row.label(NAME).into(), limit: row.value })),
            None => Err(Unknown::new("the limit of the heap's old generation could not be read")),
        }
    }

    pub(super) fn reading(&self, round: &Round) -> Result<Reading, Unknown> {
        let read = |name: &str, key: &str, value: &str| {
            let found = round.query(name).matching(key, value).value()?;
            found.ok_or_else(|| Unknown::new(format!("{name} has no value for {value}")))
        };
        let after_gc = read(AFTER_GC, NAME, &self.name)?;
        let mut reading = Reading { used: after_gc, after_gc, collection: after_gc as u64 };
        if !WHOLE_HEAPS.contains(&self.name.as_str()) {
            reading.used = read(USED, NAME, &self.name)?;
        }
        // ZGC also updates the old generation's figure in a minor cycle, which frees nothing there.
        if self.name == "ZGC Old Generation" {
            reading.collection = read(COLLECTIONS, "jvm.gc.name", "ZGC Major Cycles")? as u64;
        }
        Ok(reading)
    }

    /// G1 starts to collect long before its heap is nearly full. If it finds no garbage, then up
    /// to JDK 19 it does not report that collection.
    pub(super) fn is_never_full_of_garbage(&self) -> bool {
        self.name == "G1 Old Gen"
    }
}
