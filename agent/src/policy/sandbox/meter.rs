//! What one export has used, in the guest and in the host.

use std::time::Duration;

use bytesize::ByteSize;
use wasmtime::{Error, ResourceLimiter, Result, ensure, format_err};

use crate::{config, policy::limits};

// The host's work in fuel, priced so that a unit takes about as long as an instruction.
const CALL: u64 = 200;
/// A string that crosses the boundary, which takes an allocation on the other side.
const STRING: u64 = 100;
const BYTE: u64 = 2;
/// A series or a point that a query looks at.
pub(super) const VISIT: u64 = 30;

/// What the host keeps beside the bytes of each thing that it holds.
pub(super) const OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::policy) struct Usage {
    pub fuel: u64,
    pub memory: u64,
    pub time: Duration,
}

pub(super) struct Meter {
    pub max_fuel: u64,
    pub max_time: Duration,
    max_memory: u64,
    used: Usage,
    table_elements: usize,
    held: usize,
}

impl Meter {
    pub(super) fn new(config: &config::Policy) -> Self {
        let config::Policy { max_fuel, max_time, max_memory, .. } = *config;
        Self { max_fuel, max_time, max_memory, used: Usage::default(), table_elements: 0, held: 0 }
    }

    pub(super) fn usage(&self) -> Usage {
        self.used
    }

    /// The guest's own fuel is added when it ends, so one that overspends is stopped by the time
    /// it has used twice its budget.
    pub(super) fn charge(&mut self, fuel: u64) -> Result<()> {
        self.used.fuel = self.used.fuel.saturating_add(fuel);
        if self.used.fuel > self.max_fuel { Err(self.out_of_fuel()) } else { Ok(()) }
    }

    pub(super) fn out_of_fuel(&self) -> Error {
        format_err!("it used more than its max_fuel of {}", self.max_fuel)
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

    /// Charges for a call whose strings the host keeps until the export ends.
    pub(super) fn keep<'a>(&mut self, strings: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut bytes = OVERHEAD;
        self.call(strings.into_iter().inspect(|text| bytes += 32 + text.len()))?;
        self.hold(bytes)
    }

    pub(super) fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held += bytes;
        ensure!(
            self.held <= limits::HELD_BYTES,
            "its output, queries and answers took more than {} MiB",
            limits::HELD_BYTES >> 20
        );
        Ok(())
    }

    pub(super) fn release(&mut self, bytes: usize) {
        self.held -= bytes;
    }
}

/// An error here traps the guest, which tells the operator more than a failed allocation would.
impl ResourceLimiter for Meter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        let total = self.used.memory.saturating_add(desired.saturating_sub(current) as u64);
        ensure!(
            total <= self.max_memory,
            "it needed more than its max_memory of {}",
            ByteSize(self.max_memory)
        );
        self.used.memory = total;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired.saturating_sub(current));
        ensure!(
            self.table_elements <= limits::TABLE_ELEMENTS,
            "its tables have more than {} elements",
            limits::TABLE_ELEMENTS
        );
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
