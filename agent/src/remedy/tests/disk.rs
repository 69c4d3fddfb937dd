use std::{
    io,
    sync::{Arc, Mutex},
};

use crate::remedy::{Journal, journal::Disk};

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
        state.tears_after = state.tears_after.map(|left| left - length);
        Ok(())
    }
}
