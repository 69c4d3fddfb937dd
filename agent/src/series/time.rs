//! The two kinds of time. Both count milliseconds since 1970, and their arithmetic saturates.
//!
//! They agree until the wall clock is stepped, as NTP does on a host that booted with a wrong one.
//! From then on they differ by the sum of the steps, which every conversion allows for.

use std::{
    ops::{Add, Sub},
    sync::atomic::{AtomicI64, Ordering},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The end of the year 9999, past which RFC 3339 has no spelling.
const LATEST: u64 = 253_402_300_799_999;

/// A smaller difference comes from reading two clocks, and must not make shown times flicker.
const LEAST_STEP_MILLIS: u64 = 500;

/// Wall time less steady time, in milliseconds. A process has one wall clock, so it has one of these.
static STEPS: AtomicI64 = AtomicI64::new(0);

/// The agent's steady time, for holds, windows, rates and deadlines. It never jumps.
///
/// It means nothing outside this process, so in text and JSON it is written as a [`WallTime`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.to_wall())]
pub struct Timestamp(u64);

/// Calendar time: that of files, records, certificates and other hosts. In JSON it is RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", humantime::format_rfc3339_seconds((*self).into()))]
pub struct WallTime(u64);

macro_rules! arithmetic {
    ($time:ident) => {
        impl $time {
            pub fn from_millis(millis: u64) -> Self {
                Self(millis.min(LATEST))
            }

            pub fn as_millis(self) -> u64 {
                self.0
            }

            /// Zero if `earlier` is in fact later.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_millis(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Duration> for $time {
            type Output = Self;

            fn add(self, duration: Duration) -> Self {
                Self::from_millis(self.0.saturating_add(millis(duration)))
            }
        }

        impl Sub<Duration> for $time {
            type Output = Self;

            fn sub(self, duration: Duration) -> Self {
                Self(self.0.saturating_sub(millis(duration)))
            }
        }
    };
}

arithmetic!(Timestamp);
arithmetic!(WallTime);

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Timestamp {
    /// This moment, by the wall clock as it is set now.
    pub fn to_wall(self) -> WallTime {
        WallTime::from_millis(self.0.saturating_add_signed(STEPS.load(Ordering::Relaxed)))
    }

    /// Takes note of what the wall clock shows at this moment. Only the daemon's clock calls it.
    pub(crate) fn align_with(self, wall: WallTime) {
        let steps = wall.0.cast_signed() - self.0.cast_signed();
        if steps.abs_diff(STEPS.load(Ordering::Relaxed)) >= LEAST_STEP_MILLIS {
            STEPS.store(steps, Ordering::Relaxed);
        }
    }
}

impl WallTime {
    #[allow(clippy::disallowed_methods, reason = "this is the call to use in its place")]
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn to_steady(self) -> Timestamp {
        Timestamp::from_millis(self.0.saturating_add_signed(-STEPS.load(Ordering::Relaxed)))
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<WallTime> for SystemTime {
    fn from(time: WallTime) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        WallTime::from(time).to_steady()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        time.to_wall().into()
    }
}

impl Serialize for WallTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis((*self).into()))
    }
}

impl<'de> Deserialize<'de> for WallTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        humantime::parse_rfc3339(&text).map(Self::from).map_err(de::Error::custom)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_wall().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WallTime::deserialize(deserializer).map(WallTime::to_steady)
    }
}
