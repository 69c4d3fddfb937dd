//! What actions may touch: `[remedy]`.

use serde::Deserialize;

use super::{
    toml_file::{Invalid, require},
    units::{self, Glob},
};
use crate::series::Labels;

/// The broker's own clients, and the agent. Slowing them stalls tiering or replication.
const PROTECTED: [&str; 4] =
    ["__remote_log_metadata_client_", "broker-", "ReplicaFetcherThread-", "brokerguard"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remedy {
    /// Nobody else is ever throttled. The first that matches a client applies to it.
    pub throttleable: Vec<Throttleable>,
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
        self.throttleable.iter().enumerate().try_for_each(|(index, each)| {
            let key = format!("remedy.throttleable[{index}]");
            let selects = each.client_id.is_some() || each.user.is_some();
            require(selects, &key, "needs a client_id or a user; \"*\" matches any")?;
            require(each.floor > 0, &format!("{key}.floor"), "must be above 0, as in \"64KiB\"")
        })
    }
}
