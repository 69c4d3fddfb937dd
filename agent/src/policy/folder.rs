//! The files of `plugin_dir`.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use super::limits;
use crate::{files, model::text::printable};

/// A file's times move in steps, so two writes this close together may leave the same stamp.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// It differs whenever the file's contents do.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stamp {
    pub size: u64,
    inode: (u64, u64),
    changed: Duration,
}

impl Stamp {
    /// Returns only once a further write is sure to make another stamp.
    fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        thread::sleep(CLOCK_STEP.saturating_sub(now.abs_diff(changed)));
        Self { size: metadata.len(), inode: (metadata.dev(), metadata.ino()), changed }
    }
}

/// Each plugin file, with its stamp or the reason why it may not be loaded.
pub(super) type Listing = BTreeMap<PathBuf, Result<Stamp, String>>;

pub(super) fn list(folder: &Path) -> Result<Listing, String> {
    let paths = files::list(folder, "wasm").map_err(|error| format!("cannot list it: {error}"))?;
    if paths.len() > limits::FILES {
        return Err(format!("it has more than {} plugins; remove some", limits::FILES));
    }
    Ok(paths.into_iter().map(|path| (path.clone(), examine(&path))).collect())
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    files::read(path, limits::FILE_BYTES).map_err(unreadable)
}

fn unreadable(error: std::io::Error) -> String {
    format!("cannot read it: {error}")
}

/// Whoever can write to the file, or to a folder on the way to it, chooses what the agent runs.
fn examine(path: &Path) -> Result<Stamp, String> {
    let target = fs::canonicalize(path).map_err(unreadable)?;
    let link = std::path::absolute(path).map_err(unreadable)?;
    for (depth, each) in target.ancestors().enumerate().chain(link.ancestors().enumerate()) {
        let mode = fs::metadata(each).map_err(unreadable)?.mode();
        // In a sticky folder such as /tmp anyone can add an entry, but not replace another's.
        let sticky = depth > 1 && mode & 0o1000 != 0;
        if mode & 0o002 != 0 && !sticky {
            let each = each.to_string_lossy();
            return Err(format!(
                "any user may write to {0}; run `chmod o-w {0}`",
                printable(&each)
            ));
        }
    }
    fs::metadata(&target).map(|metadata| Stamp::of(&metadata)).map_err(unreadable)
}
