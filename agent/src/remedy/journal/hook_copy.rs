//! A copy of the hooks in force, beside the control socket.
//!
//! The lease topic can stand in for a lost journal, but knows nothing of hooks. The socket's folder
//! is usually in memory, and so outlasts a failure of the disk that holds `state_dir`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::{fs::OFlags, process::geteuid};
use serde::{Deserialize, Serialize};

use super::{FileOwner, Journal, JournalEntry, JournalState, StartedHook};
use crate::files;

const FORMAT: u32 = 1;

pub(super) struct HookCopy {
    path: PathBuf,
    /// A command may run as root, and the agent could not read a file that it made.
    may_create: bool,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    /// That of the journal which it was copied from.
    instance: u32,
    hooks: BTreeMap<String, StartedHook>,
}

impl Journal {
    /// Takes up the hooks of a journal that has been lost, so that they are undone, and keeps the
    /// copy up to date from now on.
    pub fn with_hook_copy(mut self, socket: &Path) -> Self {
        let mut path = socket.as_os_str().to_owned();
        path.push(".hooks");
        let copy = HookCopy { path: path.into(), may_create: self.location.is_some() };
        let mut hooks = self.state.hooks.clone();
        match read(&copy.path) {
            Ok((found, owner)) if found.instance != self.state.instance && self.trusts(owner) => {
                self.owner.get_or_insert(owner);
                for (name, hook) in found.hooks {
                    hooks.in_force.entry(name).or_insert(StartedHook { is_done: false, ..hook });
                }
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot read {}: {error}", copy.path.display());
            }
            _ => {}
        }
        let copy = self.hook_copy.insert(copy);
        if hooks != self.state.hooks {
            self.commit(JournalEntry::Hooks(hooks));
        } else if copy.may_create {
            // A command that only reads leaves the copy alone.
            copy.update(&self.state);
        }
        self
    }

    /// The copy names commands, which must not run with more rights than its owner has.
    fn trusts(&self, owner: FileOwner) -> bool {
        if self.location.is_some() {
            return owner.user == geteuid().as_raw();
        }
        self.owner.is_none_or(|own| own.user == owner.user)
    }
}

impl HookCopy {
    /// The journal is the record, so a failure here stops nothing.
    pub(super) fn update(&self, state: &JournalState) {
        if let Err(error) = self.write(state) {
            tracing::warn!("cannot update {}: {error}", self.path.display());
        }
    }

    fn write(&self, state: &JournalState) -> io::Result<()> {
        let hooks = state.hooks.in_force.clone();
        if hooks.is_empty() {
            return if self.path.try_exists()? { fs::remove_file(&self.path) } else { Ok(()) };
        }
        if !self.may_create {
            return Ok(());
        }
        let contents = Contents { format: FORMAT, instance: state.instance, hooks };
        files::replace(&self.path, &serde_json::to_vec(&contents)?, 0o600)
    }
}

fn read(path: &Path) -> io::Result<(Contents, FileOwner)> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)?;
    let metadata = file.metadata()?;
    let contents: Contents = serde_json::from_reader(BufReader::new(file.take(files::SMALL)))?;
    if contents.format != FORMAT {
        return Err(io::Error::other(format!("it is of format {}", contents.format)));
    }
    Ok((contents, FileOwner { user: metadata.uid(), group: metadata.gid() }))
}
