//! The simulated topic `orders`: its retention, its disks, its readers and its replication throttle.

use std::collections::{BTreeMap, BTreeSet};

use super::world::{World, silence};
use crate::{
    kafka::{
        Commits, LogDir, Offset, Offsets, PartitionId, Replica, Result, Setting, SettingSource,
        Settings,
    },
    remedy::{
        cluster::ByTopic,
        kinds::clear_throttle::{LISTS, RATES},
        target::{
            Target, Value,
            retention::{Limit, Retention},
        },
    },
};

/// The brokers' default, in milliseconds. They have none for the size.
pub(super) const USUAL_TIME: u64 = 60_000;
/// The groups for which the schedules wish.
pub(super) const GROUPS: [&str; 2] = ["audit", "billing"];
/// Each partition ends here, and the usual time keeps its second half.
const END: i64 = 1_000;

#[derive(Default)]
pub(super) struct Topic {
    pub is_deleted: bool,
    /// The settings that are not the default, apart from the two limits and the throttle.
    pub settings: BTreeMap<&'static str, &'static str>,
    /// Of each replica, in bytes.
    pub size: u64,
    /// By broker, in percent. It is 50 unless it is listed, and `None` if the broker does not answer.
    pub free: BTreeMap<i32, Option<u64>>,
    /// These groups have read nothing. Any other has read everything.
    pub behind: BTreeSet<&'static str>,
    pub has_no_coordinator: bool,
    /// The agents have told of it, or a disk or a person has demanded it.
    pub may_lose_data: bool,
    pub has_lists: bool,
    pub rates: BTreeSet<(i32, &'static str)>,
    /// How often an agent has deleted the lists.
    pub clearings: usize,
    /// A reassignment begins as the lists are deleted.
    pub moves_when_cleared: bool,
}

pub(super) fn retention(key: &str) -> Target {
    let limit = if key == Limit::Time.key() { Limit::Time } else { Limit::Size };
    Target::Retention(Retention { topic: "orders".into(), limit })
}

fn setting(value: impl ToString, source: SettingSource) -> Setting {
    Setting { value: Some(value.to_string()), source }
}

pub(super) fn settings(world: &World, keys: &[&str]) -> ByTopic<Settings> {
    let topic = &world.orders;
    let limit = |key, default: i64| match world.shown().get(&retention(key)) {
        Some(Value::Number(own)) => {
            setting(i64::try_from(*own).unwrap_or(-1), SettingSource::Topic)
        }
        _ => setting(default, SettingSource::BuiltIn),
    };
    let settings = keys.iter().filter_map(|&key| {
        let found = match key {
            "retention.ms" => limit(key, USUAL_TIME as i64),
            "retention.bytes" => limit(key, -1),
            _ if topic.has_lists && LISTS.contains(&key) => setting("*", SettingSource::Topic),
            _ if topic.settings.contains_key(key) => {
                setting(topic.settings[key], SettingSource::Topic)
            }
            "cleanup.policy" => setting("delete", SettingSource::BuiltIn),
            _ => return None,
        };
        Some((key.to_owned(), found))
    });
    ByTopic::from_iter((!topic.is_deleted).then(|| ("orders".into(), settings.collect())))
}

pub(super) fn offsets(which: Offset, partitions: &[PartitionId]) -> Offsets {
    let offset = match which {
        Offset::Latest => END,
        Offset::At(_) => END / 2,
        _ => 0,
    };
    partitions.iter().map(|id| (id.clone(), Ok(Some(offset)))).collect()
}

pub(super) fn delete_lists(world: &mut World) -> Result<()> {
    world.orders.has_lists = false;
    world.orders.clearings += 1;
    if world.orders.moves_when_cleared {
        world.moving.push(0);
    }
    Ok(())
}

/// An extension that has lasted must not fall while the groups are behind, unless that was told first.
pub(super) fn check_undo(world: &mut World, target: &Target, value: &Value) {
    let time = target.as_retention().is_some_and(|it| it.limit == Limit::Time);
    if !time || world.orders.behind.len() < GROUPS.len() || world.orders.may_lose_data {
        return;
    }
    let limit = |at| world.values(at).get(target).and_then(Value::number).unwrap_or(USUAL_TIME);
    let lasted = limit(world.now).min(limit(world.now.saturating_sub(20_000)));
    if value.number().unwrap_or(USUAL_TIME) < lasted {
        world.violations.push(format!("{target} fell to {value} at {} with no notice", world.now));
    }
}

impl Topic {
    pub(super) fn throttle(&mut self) {
        self.has_lists = true;
        self.rates.extend((1..=3).flat_map(|broker| RATES.map(|key| (broker, key))));
    }

    pub(super) fn broker_settings(&self, broker: i32) -> Settings {
        let rates = self.rates.iter().filter(|(id, _)| *id == broker);
        let rates = rates.map(|(_, key)| (*key, setting(1000, SettingSource::Broker)));
        let defaults = [
            ("log.retention.minutes", setting(USUAL_TIME / 60_000, SettingSource::File)),
            ("log.retention.hours", setting(168, SettingSource::BuiltIn)),
            ("log.retention.bytes", setting(-1, SettingSource::BuiltIn)),
        ];
        rates.chain(defaults).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub(super) fn log_dirs(&self, broker: i32, partitions: &[PartitionId]) -> Result<Vec<LogDir>> {
        let free = self.free.get(&broker).copied().unwrap_or(Some(50)).ok_or_else(silence)?;
        let replica =
            |id: &PartitionId| Replica { partition: id.clone(), bytes: self.size, future: false };
        Ok(vec![LogDir {
            path: "/data".into(),
            error: None,
            total_bytes: Some(100),
            usable_bytes: Some(free),
            replicas: partitions.iter().map(replica).collect(),
        }])
    }

    pub(super) fn commits(&self, group: &str) -> Result<Commits> {
        if self.has_no_coordinator {
            return Err(silence());
        }
        let commit = if self.behind.contains(group) { 0 } else { END };
        Ok(Commits::from([(PartitionId::new("orders", 0), commit)]))
    }
}
