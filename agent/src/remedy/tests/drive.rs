use std::{
    io,
    sync::{Arc, Mutex},
};

use crate::remedy::{Journal, journal::Disk};

/// A host's disk. Once its host has crashed, it takes nothing more.
#[derive(Clone, Default)]
pub(in crate::remedy) struct Drive(pub Arc<Mutex<Platter>>);

#[derive(Default)]
pub(in crate::remedy) struct Platter {
    pub bytes: Vec<u8>,
    /// After this many more bytes, the power fails.
    pub tears_after: Option<usize>,
    pub has_crashed: bool,
    pub is_failing: bool,
}

impl Drive {
    pub(in crate::remedy) fn blank(size: usize, instance: u32) -> Self {
        let bytes = Journal::blank(size, instance);
        Self(Arc::new(Mutex::new(Platter { bytes, ..Platter::default() })))
    }

    pub(in crate::remedy) fn platter(&self) -> std::sync::MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    pub(in crate::remedy) fn open(&self) -> Journal {
        Journal::on(Box::new(self.clone()), "the journal")
    }
}

impl Disk for Drive {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.platter().bytes.clone())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.platter();
        if platter.is_failing {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let room = if platter.has_crashed { 0 } else { platter.tears_after.unwrap_or(usize::MAX) };
        let length = bytes.len().min(room);
        platter.bytes[offset..][..length].copy_from_slice(&bytes[..length]);
        platter.has_crashed |= length < bytes.len();
        platter.tears_after = platter.tears_after.map(|left| left - length);
        Ok(())
    }
}
