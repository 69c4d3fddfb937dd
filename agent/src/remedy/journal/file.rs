//! The journal's file. It never grows, so it can be written on a disk that is full.

use std::{
    fs::{self, File},
    io::{
        self,
        ErrorKind::{NotADirectory, NotFound},
    },
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use super::{Disk, Journal};
use crate::files;

const SIZE: usize = 2 << 20;

pub(super) struct LockedFile {
    pub file: File,
    /// Why it could be opened only for reading.
    pub write_error: Option<String>,
}

/// The device and the inode, which distinguish a file from another that took its name.
pub(super) type Identity = (u64, u64);

/// A file that cannot be written is opened for reading, since it still says what to undo.
pub(super) fn open(path: &Path, create: bool) -> io::Result<LockedFile> {
    if create && !path.try_exists()? {
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        files::replace(path, &Journal::blank(SIZE, fastrand::u32(..)), 0o600)?;
    }
    let locked = match open_for_writing(path) {
        Ok(file) => LockedFile { file, write_error: None },
        Err(error) => LockedFile { file: File::open(path)?, write_error: Some(error.to_string()) },
    };
    locked.file.try_lock()?;
    Ok(locked)
}

pub(super) fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// `None` if it is certain that there is no such file.
pub(super) fn identity(path: &Path) -> io::Result<Option<Identity>> {
    match fs::metadata(path) {
        Ok(found) => Ok(Some((found.dev(), found.ino()))),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A child process shares the lock until it runs its program, so closing the file is not enough.
impl Drop for LockedFile {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Disk for LockedFile {
    fn read(&self) -> io::Result<Vec<u8>> {
        let size = self.file.metadata()?.len();
        if size != SIZE as u64 {
            return Err(io::Error::other(format!("it has {size} bytes in place of {SIZE}")));
        }
        let mut bytes = vec![0; SIZE];
        self.file.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        if let Some(write_error) = &self.write_error {
            return Err(io::Error::other(write_error.clone()));
        }
        self.file.write_all_at(bytes, offset as u64)?;
        self.file.sync_data()
    }
}
