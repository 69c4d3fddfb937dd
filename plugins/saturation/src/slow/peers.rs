//! What the other brokers' agents say. Without `[cluster]`, there are none.

use brokerguard_sdk::prelude::*;

use super::signs::median;
use crate::Saturation;

pub(crate) const SLOW: &str = "kafka.peer.slow";
pub(crate) const WORK_TIME: &str = "kafka.peer.work.time";

/// A broker whose agent is silent or cannot judge is in neither list.
pub(crate) struct Peers {
    pub slow: Vec<i32>,
    pub well: Vec<i32>,
    /// The median of their times for a produce request.
    pub work_time: Option<f64>,
}

impl Peers {
    pub(crate) fn read(round: &Round) -> Self {
        let flags = round.query(SLOW).answer().seen();
        let ids = |is_slow: bool| {
            let rows = flags.iter().filter(|row| (row.value > 0.0) == is_slow);
            rows.filter_map(|row| row.label("broker").parse().ok()).collect()
        };
        let times = round.query(WORK_TIME).answer().seen().into_iter().map(|row| row.value);
        let work_time = median(times.filter(|&time| time >= 0.0).collect());
        Self { slow: ids(true), well: ids(false), work_time }
    }

    /// Whether half or more of the known brokers are slow, if this one is. One alone is not most.
    pub(crate) fn are_mostly_slow(&self) -> bool {
        !self.slow.is_empty() && self.slow.len() + 1 >= self.well.len()
    }

    /// Whether this time is no exception in the cluster.
    pub(super) fn are_as_slow(&self, policy: &Saturation, time: f64) -> bool {
        self.work_time.is_some_and(|theirs| theirs * policy.latency_factor > time)
    }
}
