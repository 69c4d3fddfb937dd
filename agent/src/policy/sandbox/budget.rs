//! What one export has used, in the guest and in the host.

use std::time::Duration;

use wasmtime::{ResourceLimiter, Result, ensure};

use super::text::{Pairs, at_most};
use crate::{
    config,
    policy::{CallError, limits},
};

// The host's work costs fuel too. A unit takes about as long as an instruction.
const CALL: u64 = 200;
/// A string that crosses the boundary needs an allocation on the other side.
const STRING: u64 = 100;
const BYTE: u64 = 2;
/// A query pays this for each series or point that it reads.
pub(super) const VISIT: u64 = 30;

/// Each item that the host holds takes this many bytes more than its contents.
pub(super) const OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::policy) struct ResourceUsage {
    pub fuel: u64,
    pub memory: u64,
    pub time: Duration,
}

#[derive(Default)]
pub(super) struct Budget {
    pub max_fuel: u64,
    pub max_time: Duration,
    max_memory: u64,
    pub used: ResourceUsage,
    table_elements: usize,
    held: usize,
}

impl Budget {
    pub(super) fn new(config: &config::Policy) -> Self {
        let config::Policy { max_fuel, max_time, max_memory, .. } = *config;
        Self { max_fuel, max_time, max_memory, ..Self::default() }
    }

    /// The guest's own fuel is added when it ends, so one that overspends is stopped by the time
    /// it has used twice its budget.
    pub(super) fn charge(&mut self, fuel: u64) -> Result<()> {
        self.used.fuel = self.used.fuel.saturating_add(fuel);
        ensure!(self.used.fuel <= self.max_fuel, CallError::OutOfFuel(self.max_fuel));
        Ok(())
    }

    /// Charges for a call that passes these strings, either way.
    pub(super) fn call<'a>(&mut self, strings: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let costs = strings.into_iter().map(|text| STRING + BYTE * text.len() as u64);
        self.charge(CALL + costs.sum::<u64>())
    }

    /// Charges for a call that passes this many bytes, either way.
    pub(super) fn copy(&mut self, bytes: usize) -> Result<()> {
        self.charge(CALL + BYTE * bytes as u64)
    }

    pub(super) fn pairs(&mut self, pairs: &Pairs) -> Result<()> {
        self.call(pairs.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()]))
    }

    pub(super) fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held += bytes;
        ensure!(self.held <= limits::HELD_BYTES, CallError::HoldsTooMuch);
        Ok(())
    }

    pub(super) fn release(&mut self, bytes: usize) {
        self.held -= bytes;
    }
}

/// An error here traps the guest, which gives a clearer message than a failed allocation.
impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        let total = self.used.memory.saturating_add(desired.saturating_sub(current) as u64);
        ensure!(total <= self.max_memory, CallError::OutOfMemory(self.max_memory));
        self.used.memory = total;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired.saturating_sub(current));
        at_most(self.table_elements, limits::TABLE_ELEMENTS, "table elements")?;
        Ok(true)
    }

    fn instances(&self) -> usize {
        limits::INSTANCES
    }

    fn tables(&self) -> usize {
        limits::INSTANCES
    }

    fn memories(&self) -> usize {
        limits::INSTANCES
    }
}
