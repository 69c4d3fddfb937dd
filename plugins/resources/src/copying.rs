//! Tells whether this broker copies replicas.
//!
//! A replica brings days of segments and producer ids within minutes. That growth ends with the
//! copy, so it is no ground for a forecast.

use brokerguard_sdk::prelude::*;

use crate::Resources;

pub(crate) const REASSIGNMENT: &str = "kafka.reassignment.io";
pub(crate) const MAX_LAG: &str = "kafka.max.lag";

/// On average, a follower that is in sync is fewer than this many records behind.
const FAR_BEHIND: f64 = 10_000.0;

pub(crate) fn describe(policy: &mut Manifest<Resources>) {
    policy.reads([REASSIGNMENT, MAX_LAG]);
}

/// Looks at the whole window. Only the lag shows the copy after a new disk or a long stop.
pub(crate) fn is_copying_replicas(round: &Round) -> bool {
    let moved = round.query(REASSIGNMENT).matching("direction", "in").increase().answer().sum();
    let lag = round.query(MAX_LAG).mean().answer().sum();
    moved.is_some_and(|bytes| bytes > 0.0) || lag.is_some_and(|records| records > FAR_BEHIND)
}
