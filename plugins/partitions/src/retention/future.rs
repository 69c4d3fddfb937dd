//! Follows a record from the future for as long as it keeps its segment on the disk.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::limits::Limits;

#[derive(Serialize, Deserialize)]
pub(super) struct FutureRecord {
    pub partition: String,
    /// This is in seconds, on the clock of the rounds.
    pub timestamp: f64,
    size: f64,
    is_deleted: bool,
}

impl FutureRecord {
    pub(super) fn new(partition: &str, timestamp: f64, sizes: &[Row]) -> Self {
        let size = value_in(sizes, partition).unwrap_or_default();
        Self { partition: partition.into(), timestamp, size, is_deleted: false }
    }

    /// Kafka keeps the segment for a whole retention after the timestamp has passed.
    pub(super) fn is_kept(
        &mut self,
        now: f64,
        ahead: &[Row],
        sizes: &[Row],
        limits: &Limits,
    ) -> bool {
        let [ahead, size] = [ahead, sizes].map(|it| value_in(it, &self.partition).unwrap_or(0.0));
        self.is_deleted |= size < self.size || now + ahead + limits.grace < self.timestamp;
        self.size = size;
        !self.is_deleted && now < self.timestamp + limits.retention
    }
}

pub(super) fn value_in(rows: &[Row], partition: &str) -> Option<f64> {
    rows.iter().find(|row| row.label("partition") == partition).map(|row| row.value)
}
