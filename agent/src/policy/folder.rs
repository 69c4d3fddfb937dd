//! The files of `plugin_dir`.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::{LoadError, Result, limits};
use crate::{files, series::WallTime};

/// A file's times move in steps, so two writes this close together may leave the same time.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// It differs whenever the file's contents do.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct FileVersion {
    pub size: u64,
    inode: (u64, u64),
    changed: Duration,
}

impl FileVersion {
    /// Returns only once a further write is sure to give another version.
    pub(super) fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let now = Duration::from_millis(WallTime::now().as_millis());
        thread::sleep(CLOCK_STEP.saturating_sub(now.abs_diff(changed)));
        Self { size: metadata.len(), inode: (metadata.dev(), metadata.ino()), changed }
    }
}

/// Each plugin file, with its version or the reason why it may not be loaded.
pub(super) type Listing = BTreeMap<PathBuf, Result<FileVersion>>;

pub(super) fn list(folder: &Path) -> Result<Listing> {
    let paths = files::list(folder, "wasm").map_err(unreadable)?;
    if paths.len() > limits::FILES {
        return Err(LoadError::TooManyFiles);
    }
    Ok(paths.into_iter().map(|path| (path.clone(), examine(&path))).collect())
}

pub(super) fn unreadable(error: std::io::Error) -> LoadError {
    LoadError::Unreadable(error.to_string())
}

/// Whoever can write to the file, or to a folder on the way to it, chooses what the agent runs.
fn examine(path: &Path) -> Result<FileVersion> {
    let target = fs::canonicalize(path).map_err(unreadable)?;
    let link = std::path::absolute(path).map_err(unreadable)?;
    for (depth, each) in target.ancestors().enumerate().chain(link.ancestors().enumerate()) {
        let mode = fs::metadata(each).map_err(unreadable)?.mode();
        // In a sticky folder such as /tmp anyone can add an entry, but not replace another's.
        let sticky = depth > 1 && mode & 0o1000 != 0;
        if mode & 0o002 != 0 && !sticky {
            return Err(LoadError::WorldWritable(each.into()));
        }
    }
    fs::metadata(&target).map(|metadata| FileVersion::of(&metadata)).map_err(unreadable)
}
