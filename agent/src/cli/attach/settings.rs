//! The folder of JMX files that `init` wrote for a broker.
//!
//! Its `management.properties` has a few keys of ours, which the JVM ignores. They say which
//! broker the files are for.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::{
    cli::host::{Broker, Credentials, JmxFlags},
    files,
};

pub(crate) const MANAGEMENT_FILE: &str = "management.properties";
/// The JVM shows only keys with this prefix, and this one tells which settings are in force.
const ID: &str = "com.sun.management.jmxremote.brokerguard.id";
const NODE: &str = "brokerguard.node.id";
const PROPERTIES: &str = "brokerguard.server.properties";
const LOG_DIRS: &str = "brokerguard.log.dirs";
/// The JMX port of the broker's own flags, which the operator chose to replace.
const REPLACES: &str = "brokerguard.replaces.port";
/// The id of a sidecar's files begins with this. They are for whichever broker is in its pod.
const SIDECAR: &str = "sidecar-";

pub(crate) struct Settings {
    pub folder: PathBuf,
    /// It is safe as a part of a file's name.
    pub id: String,
    owner: u32,
    values: HashMap<String, String>,
}

impl Settings {
    /// The keys of ours for a new `management.properties`.
    pub(crate) fn marks(id: &str, broker: &Broker) -> Vec<(&'static str, String)> {
        let mut marks = vec![(ID, id.into()), (PROPERTIES, broker.file.display().to_string())];
        marks.push((LOG_DIRS, broker.log_dirs().join(",")));
        marks.extend(broker.node_id().map(|id| (NODE, id.into())));
        marks.extend(broker.jmx_at_start.get("port").map(|port| (REPLACES, port.into())));
        marks
    }

    pub(crate) fn sidecar_marks() -> Vec<(&'static str, String)> {
        vec![(ID, format!("{SIDECAR}{:016x}", fastrand::u64(..)))]
    }

    pub(super) fn are_a_sidecars(&self) -> bool {
        self.id.starts_with(SIDECAR)
    }

    /// The id of the settings that `flags` came from, if they are ours.
    pub(crate) fn id_in(flags: &JmxFlags) -> Option<&str> {
        flags.system(ID).filter(|id| is_id(id))
    }

    pub(crate) fn read(folder: &Path) -> anyhow::Result<Self> {
        let file = folder.join(MANAGEMENT_FILE);
        let unreadable =
            || format!("cannot read {}; run this as the broker's user or as root", file.display());
        let metadata = fs::symlink_metadata(&file).with_context(unreadable)?;
        let owner = Credentials { uid: metadata.uid(), gid: metadata.gid(), groups: Vec::new() };
        let values = owner.act(|| files::read_properties(&file))?.with_context(unreadable)?;
        let id = values.get(ID).filter(|id| is_id(id)).cloned().with_context(|| {
            format!("{} does not say which broker it is for; move this folder and the config away, and run `brokerguard init --new-jmx`", file.display())
        })?;
        ensure!(
            is_plain_path(folder),
            "{} has characters that the JVM cannot take; use the path that init printed",
            folder.display()
        );
        Ok(Self { folder: folder.into(), id, owner: owner.uid, values })
    }

    /// An upgrade of Kafka may move its `server.properties`, and a failed disk may change its log
    /// dirs, so either of them is enough.
    pub(super) fn are_for(&self, broker: &Broker) -> bool {
        let dirs = self.get(LOG_DIRS).unwrap_or_default();
        let shares_dir = dirs.split(',').any(|dir| broker.log_dirs().contains(&dir));
        let has_file = self.get(PROPERTIES).is_some_and(|file| broker.file == Path::new(file));
        let is_named = self.get(NODE) == broker.node_id() && (has_file || shares_dir);
        self.is_owned_by(broker) && (is_named || self.are_a_sidecars())
    }

    /// The JVM reads a password file only if nobody but its owner can.
    pub(super) fn is_owned_by(&self, broker: &Broker) -> bool {
        broker.process.as_ref().is_some_and(|process| process.user.uid == self.owner)
    }

    pub(super) fn are_in(&self, flags: &JmxFlags) -> bool {
        Self::id_in(flags) == Some(self.id.as_str())
    }

    /// JMX that somebody set up after `init` is not ours to end. That of a sidecar whose files
    /// are lost is, since nobody can log in to it.
    pub(super) fn may_replace(&self, flags: &JmxFlags) -> bool {
        if self.are_a_sidecars() {
            return Self::id_in(flags).is_some_and(|id| id.starts_with(SIDECAR));
        }
        self.get(REPLACES).is_some_and(|port| flags.get("port") == Some(port))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }
}

/// Kafka's start script and the JVM's commands split at spaces, and systemd has its own escapes.
pub(crate) fn is_plain_path(path: &Path) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@".contains(c);
    path.to_str().is_some_and(|text| text.chars().all(is_plain))
}

fn is_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}
