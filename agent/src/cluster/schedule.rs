//! When an agent writes. Every agent reads every record, so the pace slows as the cluster grows.

use std::time::Duration;

use super::record::MAX_BYTES;
use crate::series::Timestamp;

/// With nothing new, the whole cluster writes at most this many summaries in one interval.
const SUMMARIES_PER_INTERVAL: usize = 40;
/// An agent earns one full record in each period, and can save up this many.
const SAVED_RECORDS: usize = 3;
/// A round of an agent whose broker hangs can take this much longer than an interval.
const LATE: Duration = Duration::from_secs(15);

/// The longest time between two records of one agent.
pub(super) fn period(interval: Duration, nodes: usize) -> Duration {
    interval * nodes.div_ceil(SUMMARIES_PER_INTERVAL).max(1) as u32
}

/// Two records in a row may be lost before the agent counts as silent.
pub(super) fn valid_for(period: Duration) -> Duration {
    period * 3 + LATE
}

#[derive(Default)]
pub(super) struct Schedule {
    last: Option<Written>,
}

struct Written {
    at: Timestamp,
    news: u64,
    period: Duration,
    /// The bytes that were left to spend after it.
    saved: usize,
}

impl Schedule {
    /// Rounds end a little early or late, so the one nearest to the end of the period counts.
    pub(super) fn is_due(&self, news: u64, now: Timestamp, interval: Duration) -> bool {
        let Some(last) = &self.last else { return true };
        let is_time = now.since(last.at) + interval / 2 >= last.period;
        is_time || (news != last.news && self.saved(now) >= MAX_BYTES)
    }

    pub(super) fn note_write(&mut self, news: u64, bytes: usize, now: Timestamp, period: Duration) {
        let saved = self.saved(now).saturating_sub(bytes);
        self.last = Some(Written { at: now, news, period, saved });
    }

    fn saved(&self, now: Timestamp) -> usize {
        let most = SAVED_RECORDS * MAX_BYTES;
        let Some(last) = &self.last else { return most };
        let earned = now.since(last.at).div_duration_f64(last.period) * MAX_BYTES as f64;
        last.saved.saturating_add(earned as usize).min(most)
    }
}
