//! What actions may touch: `[remedy]`.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::{
    toml_file::{Invalid, require},
    units,
};
use crate::{model::Glob, series::Labels};

/// The broker's own clients, and the agent. Slowing them stalls tiering or replication.
const PROTECTED: [&str; 4] =
    ["__remote_log_metadata_client_", "broker-", "ReplicaFetcherThread-", "brokerguard"];

const DAY: u64 = 86_400;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remedy {
    /// How long an action outlives its last renewal.
    #[serde(deserialize_with = "units::duration")]
    pub lease: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub cooldown: Duration,
    /// New actions an hour.
    pub budget: usize,
    pub topic: String,
    /// What one step of a throttle may cost its client.
    #[serde(deserialize_with = "units::duration")]
    pub longest_pause: Duration,
    #[serde(deserialize_with = "units::size")]
    pub remote_fetch_floor: u64,
    pub max_shed: u64,
    pub max_shedders: usize,
    pub hook: BTreeMap<String, Hook>,
    /// Nobody else is ever throttled. The first that matches a client applies to it.
    pub throttleable: Vec<Throttleable>,
}

impl Default for Remedy {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10 * 60),
            cooldown: Duration::from_secs(5 * 60),
            budget: 20,
            topic: "__brokerguard_leases".into(),
            longest_pause: Duration::from_secs(5),
            remote_fetch_floor: 1 << 20,
            max_shed: 30,
            max_shedders: 1,
            hook: BTreeMap::new(),
            throttleable: Vec::new(),
        }
    }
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

impl Remedy {
    /// The least rate that `client` may be throttled to, or why it may not be throttled.
    pub fn floor(&self, client: &Labels) -> Result<u64, &'static str> {
        match (client.get("client_id"), client.get("user")) {
            (Some(id), _) if PROTECTED.iter().any(|prefix| id.starts_with(prefix)) => {
                Err("the broker's own clients and the agent are never throttled")
            }
            (None, Some("ANONYMOUS")) => {
                Err("ANONYMOUS is never throttled, since the broker's own clients may share it")
            }
            _ => {
                let listed = self.throttleable.iter().find(|each| each.covers(client));
                listed.map(|each| each.floor).ok_or("no [[remedy.throttleable]] lists this client")
            }
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let is_topic_name = (1..=249).contains(&self.topic.len())
            && self.topic.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        for (holds, key, message) in [
            ((10..=DAY).contains(&self.lease.as_secs()), "lease", "must be from 10s to 24h"),
            (self.cooldown.as_secs() <= DAY, "cooldown", "may be at most 24h"),
            ((1..=1000).contains(&self.budget), "budget", "must be from 1 to 1000"),
            (
                is_topic_name,
                "topic",
                "must be 1 to 249 letters, digits, dots, hyphens or underscores",
            ),
            (
                (1..=600).contains(&self.longest_pause.as_secs()),
                "longest_pause",
                "must be from 1s to 10m",
            ),
            (self.remote_fetch_floor > 0, "remote_fetch_floor", "must be above 0, as in \"1MiB\""),
            ((1..=200).contains(&self.max_shed), "max_shed", "must be from 1 to 200"),
            (self.max_shedders > 0, "max_shedders", "must be 1 or more"),
        ] {
            require(holds, &format!("remedy.{key}"), message)?;
        }
        self.hook.iter().try_for_each(|(name, hook)| hook.check(name))?;
        self.throttleable.iter().enumerate().try_for_each(|(index, each)| {
            let key = format!("remedy.throttleable[{index}]");
            let selects = each.client_id.is_some() || each.user.is_some();
            require(selects, &key, "needs a client_id or a user; \"*\" matches any")?;
            require(each.floor > 0, &format!("{key}.floor"), "must be above 0, as in \"64KiB\"")
        })
    }
}
