use std::{
    io,
    ops::Range,
    sync::{Arc, Mutex},
};

use serde::Deserialize;

use crate::remedy::{
    Journal, Lease, Target,
    journal::{Disk, JournalEntry},
};

/// A host's disk. Once its host has crashed, it takes nothing more.
#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk(pub Arc<Mutex<DiskState>>);

#[derive(Default)]
pub(crate) struct DiskState {
    pub bytes: Vec<u8>,
    /// After this many more bytes, the power fails.
    pub tears_after: Option<usize>,
    pub has_crashed: bool,
    pub is_failing: bool,
    /// Where the lines are that were written whole, the oldest first.
    pub lines: Vec<Range<usize>>,
}

impl SimulatedDisk {
    pub(crate) fn blank(size: usize, instance: u32) -> Self {
        let bytes = Journal::blank(size, instance);
        Self(Arc::new(Mutex::new(DiskState { bytes, ..DiskState::default() })))
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    pub(crate) fn open(&self) -> Journal {
        Journal::on(Box::new(self.clone()), "the journal")
    }

    /// The lease that a restart would find. It reads back only as far as the last line about it.
    pub(super) fn lease(&self, target: &Target) -> Option<Lease> {
        #[derive(Deserialize)]
        struct Line {
            entry: JournalEntry,
        }
        let state = self.state();
        for place in state.lines.iter().rev() {
            let json = &state.bytes[place.clone()]["checksum ".len()..];
            match serde_json::from_slice::<Line>(json).ok()?.entry {
                JournalEntry::Lease(each, lease) if each == *target => return lease,
                JournalEntry::All(all) => return all.lease(target).cloned(),
                _ => {}
            }
        }
        drop(state);
        self.open().state().lease(target).cloned()
    }
}

impl Disk for SimulatedDisk {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.state().bytes.clone())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        if state.is_failing {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let room = if state.has_crashed { 0 } else { state.tears_after.unwrap_or(usize::MAX) };
        let length = bytes.len().min(room);
        state.bytes[offset..][..length].copy_from_slice(&bytes[..length]);
        state.has_crashed |= length < bytes.len();
        if length == bytes.len() {
            state.lines.push(offset..offset + length);
        }
        state.tears_after = state.tears_after.map(|left| left - length);
        Ok(())
    }
}
