//! The journal's file. It never grows, so it can be written on a disk that is full.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use super::{Disk, Journal, Owner};
use crate::files;

const SIZE: usize = 2 << 20;

pub(super) struct Locked(File);

pub(super) fn open(path: &Path, create: bool) -> io::Result<Locked> {
    if create && !path.try_exists()? {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        files::replace(path, &Journal::blank(SIZE, fastrand::u32(..)), 0o600)?;
        File::open(folder)?.sync_all()?;
    }
    let file = File::options().read(true).write(true).open(path)?;
    file.try_lock()?;
    Ok(Locked(file))
}

impl Locked {
    pub(super) fn owner(&self) -> io::Result<Owner> {
        self.0.metadata().map(|it| Owner { user: it.uid(), group: it.gid() })
    }
}

impl Disk for Locked {
    fn read(&self) -> io::Result<Vec<u8>> {
        let size = self.0.metadata()?.len();
        if size != SIZE as u64 {
            return Err(io::Error::other(format!("it has {size} bytes in place of {SIZE}")));
        }
        let mut bytes = vec![0; SIZE];
        self.0.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, offset as u64)?;
        self.0.sync_data()
    }
}
