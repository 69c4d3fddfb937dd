//! The configuration file, parsed once into checked types.

mod export;
mod paths;
mod policy;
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

pub use export::{Compression, Export, Filter, Otlp, Protocol, Temporality};
pub use policy::{Policies, Policy, Timing};
pub use remedy::Remedy;
pub use route::{Route, Routes};
use serde::Deserialize;
pub use sources::{Bean, Jmx, Kafka};
pub use toml_file::{Error, Origin};
use toml_file::{Invalid, require};

pub const DEFAULT_PATH: &str = "/etc/brokerguard/brokerguard.toml";
const MAX_DROP_INS: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "units::duration")]
    pub interval: Duration,
    pub state_dir: PathBuf,
    pub socket: PathBuf,
    pub plugin_dir: PathBuf,
    pub jmx: Jmx,
    pub kafka: Option<Kafka>,
    #[serde(rename = "bean")]
    pub beans: Vec<Bean>,
    pub otlp: Otlp,
    pub export: Export,
    pub policy_defaults: Timing,
    pub policy: BTreeMap<String, Policy>,
    pub remedy: Remedy,
    #[serde(rename = "route")]
    pub routes: Routes,
    /// Where each key was written, for faults that are found later.
    #[serde(skip)]
    pub origin: Origin,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(10),
            state_dir: "/var/lib/brokerguard".into(),
            socket: "/run/brokerguard/control.sock".into(),
            plugin_dir: "/etc/brokerguard/plugins".into(),
            jmx: Jmx::default(),
            kafka: None,
            beans: Vec::new(),
            otlp: Otlp::default(),
            export: Export::default(),
            policy_defaults: Timing::default(),
            policy: BTreeMap::new(),
            remedy: Remedy::default(),
            routes: Routes::default(),
            origin: Origin::default(),
        }
    }
}

impl Config {
    /// Reads `path`, then the `.toml` files of the `conf.d` beside it, in the order of their names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::load_copy(path, path)
    }

    /// Reads `copy` as if it stood at `path`.
    pub fn load_copy(copy: &Path, path: &Path) -> Result<Self, Error> {
        let paths = Self::files(path)?;
        let sources = [&[copy.to_owned()], &paths[1..]].concat();
        let (config, origin) = toml_file::load_from::<Self>(&sources, &paths)?;
        config.check(&origin).map_err(|invalid| origin.error(invalid))?;
        Ok(Self { origin, ..config })
    }

    pub fn files(path: &Path) -> Result<Vec<PathBuf>, Error> {
        let folder = path.with_file_name("conf.d");
        let drop_ins = crate::files::list(&folder, "toml")
            .map_err(|error| Error::unreadable(&folder, &error))?;
        let sizes = drop_ins.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len());
        if drop_ins.len() > MAX_DROP_INS || sizes.fold(0, u64::saturating_add) > crate::files::SMALL
        {
            let excess = "it holds more than the limit of 1,000 files, or of 4 MiB in all";
            return Err(Error::unreadable(&folder, &std::io::Error::other(excess)));
        }
        Ok([vec![path.to_owned()], drop_ins].concat())
    }

    pub fn policies(&self) -> Policies {
        Policies {
            defaults: self.policy_defaults,
            named: self.policy.clone(),
            remedy: self.remedy.clone(),
        }
    }

    /// Checks all that a policy is judged under, which is all that a rehearsal needs.
    pub fn check_for_policies(&self) -> Result<(), Invalid> {
        let seconds = self.interval.as_secs();
        require((1..=3600).contains(&seconds), "interval", "must be from 1s to 1h")?;
        self.beans.iter().enumerate().try_for_each(|(index, bean)| bean.check(index))?;
        self.policies().check()
    }

    fn check(&self, origin: &Origin) -> Result<(), Invalid> {
        self.check_for_policies()?;
        require(
            self.socket.as_os_str().len() < 108,
            "socket",
            "the full path of a Unix socket may have at most 107 bytes; choose a shorter one",
        )?;
        require(
            origin.has("jmx"),
            "jmx",
            "this section is required; add [jmx] with address = \"127.0.0.1:9999\"",
        )?;
        self.jmx.check()?;
        self.otlp.check()?;
        self.routes.check()
    }
}

#[cfg(test)]
mod tests;
