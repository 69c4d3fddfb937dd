//! Decides from the age of a log whether its first segment is overdue.
//!
//! Kafka deletes a segment when its newest record has expired. So an old first record proves
//! nothing by itself: the same segment may also hold new ones. The rule waits until every record
//! that the segment can hold has expired, and then checks that the first record is still there.

use brokerguard_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::{future::value_in, limits::Limits};

/// A partition whose first segment is closed and begins with an expired record. Times are in
/// seconds, on the clock of the rounds.
#[derive(Serialize, Deserialize)]
pub(super) struct Suspect {
    pub partition: String,
    /// The timestamp of its first record.
    first: f64,
    size: f64,
    retention: f64,
    /// The segment has probably expired by this time, so its largest timestamp is worth a lookup.
    check: f64,
    /// That lookup showed that no timestamp in the segment is later than this.
    pub newest: Option<f64>,
    /// The segment must be gone by this time.
    pub due: f64,
}

impl Suspect {
    pub(super) fn find(now: f64, ages: &[Row], sizes: &[Row], limits: &Limits) -> Option<Self> {
        let expired = ages.iter().filter(|age| age.value > limits.retention + limits.grace);
        let suspects = expired.filter_map(|age| {
            let size = value_in(sizes, age.label("partition")).unwrap_or_default();
            let is_closed = limits.is_tiered || size > limits.segment_bytes;
            is_closed.then(|| Self::new(now, age, size, limits))
        });
        suspects.min_by(|a, b| a.check.total_cmp(&b.check))
    }

    fn new(now: f64, age: &Row, size: f64, limits: &Limits) -> Self {
        let first = now - age.value;
        // Records can be old when they arrive, and the retention can just have been lowered.
        let late = |newest: f64| (newest + limits.retention + limits.slack).max(now + limits.grace);
        let (check, due) = if limits.is_tiered {
            // The age of a tiered log already counts from the end of its first segment.
            (late(first) - limits.grace, late(first))
        } else {
            // Neither segment.ms nor the size proves when the segment ended, because its first
            // record may be much older than the others. They give only an estimate.
            let span = (age.value * limits.segment_bytes / size).min(limits.segment_time);
            (late(first + span), late(now))
        };
        let partition = age.label("partition").into();
        Self { partition, first, size, retention: limits.retention, check, newest: None, due }
    }

    /// Returns it again if the same segment is still the first, and still expired.
    pub(super) fn follow(
        self,
        now: f64,
        ages: &[Row],
        sizes: &[Row],
        limits: &Limits,
        is_open: bool,
    ) -> Option<Self> {
        let (age, size) = (value_in(ages, &self.partition)?, value_in(sizes, &self.partition)?);
        // The next segment can begin with an earlier timestamp, or with the same one, such as 0.
        let has_moved_on = (now - age - self.first).abs() > limits.grace / 2.0 || size < self.size;
        let is_due_valid = is_open || self.retention as u64 == limits.retention as u64;
        let is_expired = age > limits.retention + limits.grace;
        (is_expired && is_due_valid && !has_moved_on).then_some(Self { size, ..self })
    }

    pub(super) fn needs_lookup(&self, now: f64) -> bool {
        self.due <= now || (self.newest.is_none() && self.check <= now)
    }
}
