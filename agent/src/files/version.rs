//! Tells whether a file has changed, without reading it.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path, thread, time::Duration};

use crate::series::WallTime;

/// A file's times move in steps, so two writes this close together may leave the same time.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// It differs whenever the contents do of the file or the folder that a path leads to.
#[derive(Clone, Debug, PartialEq)]
pub struct FileVersion {
    pub size: u64,
    inode: (u64, u64),
    changed: Duration,
}

impl FileVersion {
    /// Returns only once a further write is sure to give another version.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let now = Duration::from_millis(WallTime::now().as_millis());
        thread::sleep(CLOCK_STEP.saturating_sub(now.abs_diff(changed)));
        Ok(Self { size: metadata.len(), inode: (metadata.dev(), metadata.ino()), changed })
    }
}
