use std::time::{Instant, SystemTime};

use crate::series::Timestamp;

/// The wall clock as it stood at the start, advanced by the monotonic one. A step of the wall
/// clock therefore ends no hold early and bends no rate.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    origin: Timestamp,
    started: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { origin: SystemTime::now().into(), started: Instant::now() }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.origin + self.started.elapsed()
    }
}
