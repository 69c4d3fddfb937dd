use std::time::{Duration, Instant};

use crate::series::{Timestamp, WallTime};

/// A thread that was held up for longer between the two clocks cannot compare them.
const LONGEST_READING: Duration = Duration::from_millis(100);

/// The wall clock as it stood at the start, advanced by the monotonic one. A step of the wall
/// clock therefore ends no hold early and distorts no rate.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    origin: Timestamp,
    started: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { origin: WallTime::now().to_steady(), started: Instant::now() }
    }

    /// Each reading also notices a step of the wall clock, so that conversions follow it.
    pub(crate) fn now(&self) -> Timestamp {
        let elapsed = self.started.elapsed();
        let wall = WallTime::now();
        let steady = self.origin + elapsed;
        if self.started.elapsed() - elapsed < LONGEST_READING {
            steady.align_with(wall);
        }
        steady
    }
}
