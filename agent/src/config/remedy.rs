//! What actions may touch: `[remedy]`.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use smart_default::SmartDefault;

use super::{
    toml_file::{Invalid, require},
    units,
};
use crate::{model::Glob, series::Labels};

/// The broker's own clients, and the agent. Slowing them stalls tiering or replication.
const PROTECTED: [&str; 4] =
    ["__remote_log_metadata_client_", "broker-", "ReplicaFetcherThread-", "brokerguard"];

const DAY: u64 = 86_400;

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remedy {
    /// How long an action outlives its last renewal.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(10 * 60))]
    pub lease: Duration,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(5 * 60))]
    pub cooldown: Duration,
    /// New actions an hour.
    #[default(20)]
    pub budget: usize,
    #[default("__brokerguard_leases")]
    pub topic: String,
    /// What one step of a throttle may cost its client.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(5))]
    pub longest_pause: Duration,
    #[serde(deserialize_with = "units::size")]
    #[default(1 << 20)]
    pub remote_fetch_floor: u64,
    #[default(30)]
    pub max_shed: u64,
    #[default(1)]
    pub max_shedders: usize,
    /// An extended retention ends when less than this share of a replica's disk is free.
    #[default(0.15)]
    pub retention_free: f64,
    /// The most that is added to a topic's `retention.ms`.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(7 * DAY))]
    pub max_extension: Duration,
    /// For how long the agent pages before an undo that deletes unread data.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(3600))]
    pub undo_notice: Duration,
    pub hook: BTreeMap<String, Hook>,
    /// Nobody else is ever throttled. The first that matches a client applies to it.
    pub throttleable: Vec<Throttleable>,
}

/// Each command is a program and its arguments.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub command: Vec<String>,
    #[serde(default)]
    pub undo: Vec<String>,
    #[serde(default = "Hook::usual_timeout", deserialize_with = "units::duration")]
    pub timeout: Duration,
}

impl Hook {
    fn usual_timeout() -> Duration {
        Duration::from_secs(10)
    }

    fn check(&self, name: &str) -> Result<(), Invalid> {
        let key = |key| format!("remedy.hook.{name}.{key}");
        let runs =
            |command: &[String]| command.first().is_some_and(|program| program.starts_with('/'));
        let how = "must begin with the program's full path, as in [\"/usr/bin/logger\", \"hello\"]; no shell is involved";
        require(runs(&self.command), &key("command"), how)?;
        require(self.undo.is_empty() || runs(&self.undo), &key("undo"), how)?;
        let is_bounded = (1..=300_000).contains(&self.timeout.as_millis());
        require(is_bounded, &key("timeout"), "must be from 1ms to 5m")
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Throttleable {
    client_id: Option<Glob>,
    user: Option<Glob>,
    /// In bytes a second.
    #[serde(deserialize_with = "units::size")]
    floor: u64,
}

impl Throttleable {
    /// A target that names only a user stands for all of its clients, so no client id matches it.
    fn covers(&self, target: &Labels) -> bool {
        [("client_id", &self.client_id), ("user", &self.user)].into_iter().all(|(key, glob)| {
            glob.as_ref().is_none_or(|glob| target.get(key).is_some_and(|name| glob.matches(name)))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum NotThrottleable {
    #[error("the broker's own clients and the agent are never throttled")]
    Protected,
    #[error("ANONYMOUS is never throttled, since the broker's own clients may share it")]
    Anonymous,
    #[error("no [[remedy.throttleable]] lists this client")]
    NotListed,
}

impl Remedy {
    /// The least rate that `client` may be throttled to, or why it may not be throttled.
    pub fn floor(&self, client: &Labels) -> Result<u64, NotThrottleable> {
        match (client.get("client_id"), client.get("user")) {
            (Some(id), _) if PROTECTED.iter().any(|prefix| id.starts_with(prefix)) => {
                Err(NotThrottleable::Protected)
            }
            (None, Some("ANONYMOUS")) => Err(NotThrottleable::Anonymous),
            _ => {
                let listed = self.throttleable.iter().find(|each| each.covers(client));
                listed.map(|each| each.floor).ok_or(NotThrottleable::NotListed)
            }
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let is_topic_name = (1..=249).contains(&self.topic.len())
            && self.topic.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        let check = |is_valid, key, message| require(is_valid, &format!("remedy.{key}"), message);
        check((10..=DAY).contains(&self.lease.as_secs()), "lease", "must be from 10s to 24h")?;
        check(self.cooldown.as_secs() <= DAY, "cooldown", "may be at most 24h")?;
        check((1..=1000).contains(&self.budget), "budget", "must be from 1 to 1000")?;
        let topic_rule = "must be 1 to 249 letters, digits, dots, hyphens or underscores";
        check(is_topic_name, "topic", topic_rule)?;
        let pause = self.longest_pause.as_secs();
        check((1..=600).contains(&pause), "longest_pause", "must be from 1s to 10m")?;
        let fetch_floor = self.remote_fetch_floor;
        check(fetch_floor > 0, "remote_fetch_floor", "must be above 0, as in \"1MiB\"")?;
        check((1..=200).contains(&self.max_shed), "max_shed", "must be from 1 to 200")?;
        check(self.max_shedders > 0, "max_shedders", "must be 1 or more")?;
        let is_share = (0.01..=0.9).contains(&self.retention_free);
        check(is_share, "retention_free", "must be from 0.01 to 0.9, such as 0.15")?;
        let extension = self.max_extension.as_secs();
        check((1..=365 * DAY).contains(&extension), "max_extension", "must be from 1s to 365d")?;
        let notice = self.undo_notice.as_secs();
        check((1..=7 * DAY).contains(&notice), "undo_notice", "must be from 1s to 7d")?;
        for (name, hook) in &self.hook {
            hook.check(name)?;
        }
        for (index, each) in self.throttleable.iter().enumerate() {
            let key = format!("remedy.throttleable[{index}]");
            let selects = each.client_id.is_some() || each.user.is_some();
            require(selects, &key, "needs a client_id or a user; \"*\" matches any")?;
            require(each.floor > 0, &format!("{key}.floor"), "must be above 0, as in \"64KiB\"")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_may_not_be_throttled_gets_its_reason() {
        let remedy: Remedy = toml::from_str("throttleable = [{ user = '*', floor = 1 }]").unwrap();
        for (client, reason) in [
            (("client_id", "brokerguard"), NotThrottleable::Protected),
            (("user", "ANONYMOUS"), NotThrottleable::Anonymous),
            (("client_id", "shop"), NotThrottleable::NotListed),
        ] {
            assert_eq!(remedy.floor(&Labels::new([client])), Err(reason));
        }
    }
}
