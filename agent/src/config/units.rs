//! Durations and sizes as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Debug, thiserror::Error)]
#[error(r#"{0:?} is not a duration; write one such as "500ms", "30s", "5m" or "1h""#)]
pub struct NotADuration(String);

pub fn parse_duration(text: &str) -> Result<Duration, NotADuration> {
    humantime::parse_duration(text).map_err(|_| NotADuration(text.into()))
}

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom("a duration needs quotes and a unit, as in \"30s\""))?;
    parse_duration(&text).map_err(D::Error::custom)
}

pub fn optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

/// A number of bytes, or text such as "64KiB" or "16 MB".
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let bytes = match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(bytes) => u64::try_from(bytes).ok(),
        toml::Value::String(text) => text.parse::<ByteSize>().ok().map(|size| size.as_u64()),
        _ => None,
    };
    bytes.ok_or_else(|| D::Error::custom("not a size; write one such as \"64KiB\" or \"16MB\""))
}
