//! How long a topic's data may stay on this broker's disk.

use brokerguard_sdk::prelude::*;

use super::grace;
use crate::{Hidden, Partitions, setting, topic_labels};

/// With this value, `local.retention.ms` is the same as `retention.ms`.
const INHERITED: f64 = -2.0;

/// Times are in seconds.
pub(super) struct Limits {
    /// The setting that gives `retention`.
    pub key: &'static str,
    pub retention: f64,
    /// Data may stay this much longer than its retention.
    pub slack: f64,
    pub grace: f64,
    /// It has remote storage.
    pub is_remote: bool,
    /// It also uploads its segments.
    pub is_tiered: bool,
    pub is_compacted: bool,
    pub segment_bytes: f64,
    pub segment_time: f64,
}

impl Limits {
    /// Returns `None` if the topic does not delete by age, or the rule is switched off for it.
    pub(super) fn of(
        policy: &Partitions,
        round: &Round,
        topic: &str,
    ) -> Result<Option<Self>, Hidden> {
        let cleanup: String = setting(round, topic, "cleanup.policy")?.unwrap_or_default();
        let Some(window) = round.window_for(&topic_labels(topic)) else { return Ok(None) };
        let is_on = |key| Ok(setting(round, topic, key)? == Some(true));
        let number = |key| setting::<f64>(round, topic, key);

        let is_remote = is_on("remote.storage.enable")?;
        let is_tiered = is_remote && !is_on("remote.log.copy.disable")?;
        let (key, millis) = match number("local.retention.ms")? {
            Some(local) if is_tiered && local != INHERITED => ("local.retention.ms", Some(local)),
            _ => ("retention.ms", number("retention.ms")?),
        };
        let Some(millis) = millis.filter(|millis| *millis >= 0.0 && cleanup.contains("delete"))
        else {
            return Ok(None);
        };
        let (retention, grace) = (millis / 1e3, grace(round, window).as_secs_f64());
        Ok(Some(Self {
            key,
            retention,
            slack: grace.max(retention * policy.overdue_share),
            grace,
            is_remote,
            is_tiered,
            is_compacted: cleanup.contains("compact"),
            segment_bytes: number("segment.bytes")?.unwrap_or(f64::MAX),
            segment_time: number("segment.ms")?.unwrap_or(f64::MAX) / 1e3,
        }))
    }
}
