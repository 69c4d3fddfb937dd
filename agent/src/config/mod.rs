//! The configuration file, parsed once into checked types.

mod broker;
mod cluster;
pub mod drop_ins;
mod export;
mod history;
mod paths;
mod policy;
mod probe;
mod prometheus;
mod remedy;
mod route;
mod sources;
pub mod toml_file;
pub mod units;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

pub use broker::Broker;
pub use cluster::Cluster;
pub use export::{Compression, Export, Filter, Otlp, Protocol, Temporality};
pub use history::History;
pub use policy::{Policies, Policy, Timing};
pub use probe::Probe;
pub use prometheus::{Names, PartitionDetail, Prometheus};
pub use remedy::Remedy;
pub use route::{Route, Routes};
use serde::Deserialize;
use smart_default::SmartDefault;
pub use sources::{Jmx, Kafka};
pub use toml_file::{Error, Origin, Result};
use toml_file::{Invalid, Text, require};

use crate::model::{Bean, SigningKey};

pub const DEFAULT_PATH: &str = "/etc/brokerguard/brokerguard.toml";
const MAX_DROP_INS: usize = 1_000;

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(10))]
    pub interval: Duration,
    #[default("/var/lib/brokerguard")]
    pub state_dir: PathBuf,
    #[default("/run/brokerguard/control.sock")]
    pub socket: PathBuf,
    #[default("/etc/brokerguard/plugins")]
    pub plugin_dir: PathBuf,
    /// If there are any, a plugin must be signed by one of them.
    pub plugin_keys: Vec<SigningKey>,
    /// Where `serve-log-dirs` listens. Without it, the agent lists the log dirs itself.
    pub log_dirs_socket: Option<PathBuf>,
    /// What people call the cluster.
    pub cluster_name: Option<String>,
    /// Where a copy of the folder `docs` is hosted.
    pub manual_url: Option<String>,
    pub broker: Broker,
    pub jmx: Jmx,
    pub kafka: Option<Kafka>,
    #[serde(rename = "bean")]
    pub beans: Vec<Bean>,
    pub otlp: Otlp,
    pub prometheus: Option<Prometheus>,
    pub export: Export,
    pub history: History,
    pub cluster: Cluster,
    pub probe: Probe,
    pub policy_defaults: Timing,
    pub policy: BTreeMap<String, Policy>,
    pub remedy: Remedy,
    #[serde(rename = "route")]
    pub routes: Routes,
    /// Where each key was written, for faults that are found later.
    #[serde(skip)]
    pub origin: Origin,
}

impl Config {
    /// Reads `path`, then the `.toml` files of the `conf.d` beside it, in the order of their names.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_copy(path, path)
    }

    /// Reads `copy` as if it stood at `path`.
    pub fn load_copy(copy: &Path, path: &Path) -> Result<Self> {
        let mut texts = Self::texts(path)?;
        texts[0] = Text::read(copy);
        texts[0].home = path.into();
        Self::parse(&texts)
    }

    /// As a start reads it: without any drop-in that is wrong.
    pub fn load_usable(path: &Path) -> Result<Self> {
        Ok(drop_ins::accept(&Self::texts(path)?, &[], Self::parse)?.value)
    }

    /// The main file first.
    pub fn texts(path: &Path) -> Result<Vec<Text>> {
        Ok(Self::files(path)?.iter().map(|file| Text::read(file)).collect())
    }

    pub fn parse(texts: &[Text]) -> Result<Self> {
        let (config, origin) = toml_file::parse::<Self>(texts)?;
        config.check(&origin).map_err(|invalid| origin.error(invalid))?;
        Ok(Self { origin, ..config })
    }

    pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
        let folder = path.with_file_name("conf.d");
        let drop_ins = crate::files::list(&folder, "toml")
            .map_err(|error| Error::unreadable(&folder, &error))?;
        let sizes = drop_ins.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len());
        let bytes = sizes.fold(0, u64::saturating_add);
        if drop_ins.len() > MAX_DROP_INS || bytes > crate::files::SMALL {
            let excess = "it holds more than the limit of 1,000 files, or of 4 MiB in all";
            return Err(Error::unreadable(&folder, &std::io::Error::other(excess)));
        }
        Ok([vec![path.to_owned()], drop_ins].concat())
    }

    pub fn policies(&self) -> Policies {
        let mut named = self.policy.clone();
        for (name, policy) in &mut named {
            policy.files_folder = self.origin.folder_of(&format!("policy.{name}.settings.files"));
        }
        Policies {
            defaults: self.policy_defaults,
            named,
            remedy: self.remedy.clone(),
            keys: self.plugin_keys.clone(),
        }
    }

    /// Checks all that a policy is judged under, which is all that a simulation needs.
    pub fn check_for_policies(&self) -> Result<(), Invalid> {
        let seconds = self.interval.as_secs();
        require((1..=3600).contains(&seconds), "interval", "must be from 1s to 1h")?;
        self.beans.iter().enumerate().try_for_each(|(index, bean)| bean.check(index))?;
        self.policies().check()
    }

    fn check(&self, origin: &Origin) -> Result<(), Invalid> {
        self.check_for_policies()?;
        let message =
            "the full path of a Unix socket may have at most 107 bytes; choose a shorter one";
        require(self.socket.as_os_str().len() < 108, "socket", message)?;
        let message = "this section is required; add [jmx] with address = \"127.0.0.1:9999\"";
        require(origin.has("jmx"), "jmx", message)?;
        if let Some(name) = &self.cluster_name {
            require((1..=100).contains(&name.len()), "cluster_name", "must have 1 to 100 bytes")?;
        }
        let message = "must be the URL of a folder, with no login, such as \"https://wiki.example/brokerguard/docs\"";
        require(self.manual_url.as_deref().is_none_or(is_web_folder), "manual_url", message)?;
        self.jmx.check()?;
        self.otlp.check()?;
        self.prometheus.as_ref().map_or(Ok(()), Prometheus::check)?;
        self.history.check()?;
        self.cluster.check(self)?;
        self.routes.check()
    }
}

/// A path is added to it, and the result is put in messages.
fn is_web_folder(text: &str) -> bool {
    reqwest::Url::parse(text).is_ok_and(|url| {
        let has_login = !url.username().is_empty() || url.password().is_some();
        let ends_in_path = url.query().is_none() && url.fragment().is_none();
        matches!(url.scheme(), "http" | "https") && ends_in_path && !has_login
    })
}

#[cfg(test)]
mod tests;
