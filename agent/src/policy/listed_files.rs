//! The files that an operator lists in a policy's `settings.files`.

use std::{collections::BTreeSet, path::PathBuf};

use super::limits;
use crate::{
    config::{Policies, Policy},
    files::{self, FileVersion},
};

/// It differs whenever the files of any policy do.
pub(super) type Versions = Vec<(PathBuf, Option<FileVersion>)>;

#[derive(Default)]
pub(super) struct ListedFiles {
    /// Each path has its text, or why it cannot be read.
    pub texts: Vec<(String, Result<String, String>)>,
    pub warnings: Vec<String>,
}

pub(super) fn versions(policies: &Policies) -> Versions {
    let paths =
        policies.named.values().flat_map(Policy::file_patterns).flat_map(|it| files::matching(&it));
    paths.map(|path| (path.clone(), FileVersion::of(&path).ok())).collect()
}

pub(super) fn read(config: &Policy) -> ListedFiles {
    let (mut listed, mut paths) = (ListedFiles::default(), BTreeSet::new());
    for pattern in config.file_patterns() {
        let found = files::matching(&pattern);
        if found.is_empty() {
            listed.warnings.push(format!(
                "no file matches {}; correct settings.files, where only the name of a file may have wildcards",
                pattern.display()
            ));
        }
        paths.extend(found);
    }
    let mut room = limits::LISTED_BYTES;
    for (index, path) in paths.into_iter().enumerate().take(limits::LISTED_FILES + 1) {
        let text = match index < limits::LISTED_FILES {
            true => files::read_text(&path).map_err(|error| format!("cannot read it: {error}")),
            false => Err(format!(
                "only {} files are read, and not this one or those after it; merge some",
                limits::LISTED_FILES
            )),
        };
        let text = text.and_then(|text| {
            let limit = limits::LISTED_BYTES >> 10;
            room = room
                .checked_sub(text.len())
                .ok_or(format!("with it, the files are larger than the limit of {limit} KiB"))?;
            Ok(text)
        });
        listed.texts.push((path.to_string_lossy().into_owned(), text));
    }
    listed
}
