//! Settings that are written with a unit.

use std::{fmt, ops::Deref, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::human;

/// That many seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// That many minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

/// That many hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count * 60)
}

/// A setting written as `"30s"`, `"5m"` or `"1h 30m"`. It dereferences to its [`Duration`].
///
/// ```
/// # use brokerguard_sdk::{Period, minutes};
/// let period: Period = serde_json::from_str(r#""1h 30m""#).unwrap();
/// assert_eq!(*period, minutes(90));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Deref for Period {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human::duration(self.0))
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let parsed = written.as_str().and_then(|text| humantime::parse_duration(text).ok());
        parsed.map(Self).ok_or_else(|| {
            D::Error::custom(r#"not a duration; write one such as "30s", "5m" or "1h""#)
        })
    }
}

/// A setting in bytes, or in bytes a second, written as `"64KiB"`, `"16 MB"` or a number.
///
/// ```
/// # use brokerguard_sdk::Size;
/// let size: Size = serde_json::from_str(r#""1.5GiB""#).unwrap();
/// assert_eq!(size, Size::mib(1536));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// That many kibibytes.
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    /// That many mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// That many gibibytes.
    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// Returns the bytes as `f64`, the type of a series' values.
    pub const fn bytes(self) -> f64 {
        self.0 as f64
    }
}

impl From<Size> for f64 {
    fn from(size: Size) -> Self {
        size.bytes()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human::bytes(self.bytes()))
    }
}

/// Writes the size in the largest unit that keeps it exact.
impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unit = (self.0.trailing_zeros() / 10).min(4) as usize;
        if unit == 0 || self.0 == 0 {
            return serializer.serialize_u64(self.0);
        }
        serializer.collect_str(&format_args!("{}{}", self.0 >> (10 * unit), human::UNITS[unit]))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse().ok().map(|size: bytesize::ByteSize| size.as_u64()),
            other => other.as_u64(),
        }
        .map(Self)
        .ok_or_else(|| D::Error::custom(r#"not a size; write one such as "64KiB" or "16MB""#))
    }
}
