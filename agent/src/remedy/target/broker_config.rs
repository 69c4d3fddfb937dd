//! What the targets share that are a number in one broker's config.

use super::Observed;
use crate::kafka::{Setting, SettingSource};

/// An override is recognised by its level, since a default takes effect once it is removed.
pub(crate) fn observe(levels: Option<&[Setting]>) -> Observed {
    let Some(levels) = levels else { return Observed { must_wait: true, ..Observed::default() } };
    let is_own = |level: &Setting| level.source == SettingSource::Broker;
    let source = match levels.first().map(|level| level.source) {
        Some(SettingSource::Broker) => "the broker's own override",
        Some(SettingSource::Cluster) => "the cluster's default",
        Some(SettingSource::File) => "server.properties",
        _ => "Kafka's default",
    };
    Observed {
        value: levels.iter().filter(|level| is_own(level)).find_map(number).into(),
        source: source.into(),
        inherited: levels.iter().filter(|level| !is_own(level)).find_map(number),
        ..Observed::default()
    }
}

pub(crate) fn number(level: &Setting) -> Option<u64> {
    level.value.as_ref()?.trim().parse().ok()
}

/// How `kafka-configs.sh` names the broker.
pub(crate) fn entity_flags(broker: i32) -> String {
    format!(" --entity-type brokers --entity-name {broker}")
}
