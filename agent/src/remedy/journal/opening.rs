//! Opens the journal, and opens it again when its file is lost, replaced or usable once more.

use std::{
    io, mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    FileOwner, Journal, JournalEntry, JournalFault, JournalState,
    file::{self, Identity},
};

/// Where the daemon's journal belongs, and what was found there.
pub(super) struct Location {
    path: PathBuf,
    /// `None` if no file could be opened.
    identity: Option<Identity>,
    is_read_only: bool,
}

impl Location {
    fn is_worth_reopening(&self) -> bool {
        if self.identity.is_none() {
            return true;
        }
        if file::identity(&self.path).is_ok_and(|found| found != self.identity) {
            return true;
        }
        self.is_read_only && file::open_for_writing(&self.path).is_ok()
    }
}

impl Journal {
    /// Opens the journal in `state_dir`. With `create`, a missing one is made at its full size.
    /// Then it fails only if another process has it open: the agent still watches without one.
    pub fn open(state_dir: &Path, create: bool) -> io::Result<Self> {
        let path = state_dir.join("journal");
        let mut journal = Self::load(&path, create);
        match &journal.fault {
            Some(locked @ JournalFault::Locked(_)) => return Err(io::Error::other(locked.clone())),
            Some(JournalFault::CannotOpen { path, cause, .. }) if !create => {
                let advice = "run this as root, or as the agent's user";
                return Err(io::Error::other(format!("cannot open {path}: {cause}; {advice}")));
            }
            _ => {}
        }
        if !create {
            journal.location = None;
        }
        Ok(journal)
    }

    fn load(path: &Path, create: bool) -> Self {
        let shown = path.display().to_string();
        let fault = match file::open(path, create).and_then(|file| Self::in_file(path, file)) {
            Ok(journal) => return journal,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => JournalFault::Locked(shown),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !create => {
                JournalFault::Missing(shown)
            }
            Err(error) => {
                let may_exist = !matches!(file::identity(path), Ok(None));
                JournalFault::CannotOpen { path: shown, cause: error.to_string(), may_exist }
            }
        };
        let location = Location { path: path.into(), identity: None, is_read_only: false };
        Self { location: Some(location), ..Self::without(fault) }
    }

    fn in_file(path: &Path, file: file::LockedFile) -> io::Result<Self> {
        let metadata = file.file.metadata()?;
        let write_error = file.write_error.clone();
        let mut journal = Self::on(Box::new(file), &path.display().to_string());
        journal.owner = Some(FileOwner { user: metadata.uid(), group: metadata.gid() });
        let identity = Some((metadata.dev(), metadata.ino()));
        let is_read_only = write_error.is_some();
        journal.location = Some(Location { path: path.into(), identity, is_read_only });
        if journal.fault.is_none() {
            journal.fault = write_error.map(JournalFault::write_failed);
        }
        Ok(journal)
    }

    /// Tries again to get everything onto the disk. Returns whether it opened the file again.
    pub(crate) fn repair(&mut self) -> bool {
        if let Some(location) = self.location.take_if(|it| it.is_worth_reopening()) {
            self.reopen(&location.path);
            return true;
        }
        if self.fault.is_some() {
            self.commit(JournalEntry::Cluster(self.state.cluster.clone()));
        }
        false
    }

    fn reopen(&mut self, path: &Path) {
        // The file may be the one that is open now, so its lock must go first.
        self.pages = None;
        let mut found = Self::load(path, true);
        let stored = mem::replace(&mut found.state, mem::take(&mut self.state));
        found.hook_copy = self.hook_copy.take();
        *self = found;
        if self.pages.is_some() {
            self.state.adopt(stored);
            self.commit(JournalEntry::All(self.state.clone().into()));
        }
    }
}

impl JournalState {
    /// Adds what a journal holds that this run has not read before, so that it is undone too.
    fn adopt(&mut self, stored: Self) {
        // It is this run's own journal, and the state in memory is the later of the two.
        if stored.instance == self.instance {
            return;
        }
        // Claims in the lease topic are made under this number.
        if self.actions.is_empty() {
            self.instance = stored.instance;
        }
        for (id, action) in stored.actions {
            self.actions.entry(id).or_insert(action);
        }
        for (target, lease) in stored.leases {
            if self.lease(&target).is_none() {
                self.leases.push((target, lease));
            }
        }
        for (name, hook) in stored.hooks.in_force {
            self.hooks.in_force.entry(name).or_insert(hook);
        }
        for (name, cooldown) in stored.hooks.cooldowns {
            self.hooks.cooldowns.entry(name).or_insert(cooldown);
        }
        self.hooks.started.extend(stored.hooks.started);
        self.cluster.broker = self.cluster.broker.or(stored.cluster.broker);
        self.cluster.pause = self.cluster.pause.take().or(stored.cluster.pause);
        if self.cluster.peers.is_empty() {
            self.cluster.peers = stored.cluster.peers;
        }
    }
}
