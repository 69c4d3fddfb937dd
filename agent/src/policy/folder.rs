//! The files of `plugin_dir`.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{LoadError, Result, limits};
use crate::files::{self, FileVersion};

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
    FileVersion::of(&target).map_err(unreadable)
}
