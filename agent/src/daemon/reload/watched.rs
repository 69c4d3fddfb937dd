//! Tells cheaply whether the config, the plugins or their files may have changed.

use std::path::{Path, PathBuf};

use crate::{
    config::{Config, Policy},
    files::{self, FileVersion},
    policy::SHADOW_FOLDER,
};

/// The files and their folders, as they were at one moment. It also sees what no file system event
/// tells of, such as a change behind a link or on a network's disk.
pub(super) struct WatchedFiles(Vec<(PathBuf, Option<FileVersion>)>);

impl WatchedFiles {
    pub(super) fn new(path: &Path, config: &Config) -> Self {
        let plugin_dirs = [config.plugin_dir.clone(), config.plugin_dir.join(SHADOW_FOLDER)];
        let patterns =
            Vec::from_iter(config.policies().named.values().flat_map(Policy::file_patterns));
        // The folders come first, so that a file which is added during the listing shows in them.
        let folders = [path.with_file_name("conf.d")].into_iter().chain(plugin_dirs.clone());
        let folders = folders.chain(patterns.iter().map(|pattern| pattern.with_file_name("")));
        let mut watched = Vec::from_iter(folders.map(with_version));
        let plugins = plugin_dirs.iter().flat_map(|folder| files::list(folder, "wasm")).flatten();
        let listed = patterns.iter().flat_map(|pattern| files::matching(pattern));
        watched.extend(
            Config::files(path)
                .into_iter()
                .flatten()
                .chain(plugins)
                .chain(listed)
                .map(with_version),
        );
        Self(watched)
    }

    pub(super) fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, before)| FileVersion::of(path).ok() != *before)
    }
}

fn with_version(path: PathBuf) -> (PathBuf, Option<FileVersion>) {
    let version = FileVersion::of(&path).ok();
    (path, version)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_new_folder_and_a_file_replaced_behind_a_link_are_changes() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::write(at("target"), "").unwrap();
        std::os::unix::fs::symlink(at("target"), at("config.toml")).unwrap();
        let config = Config { plugin_dir: at("plugins"), ..Config::default() };
        let watch = || WatchedFiles::new(&at("config.toml"), &config);

        let watched = watch();
        assert!(!watched.have_changed());
        fs::create_dir(at("plugins")).unwrap();
        assert!(watched.have_changed());

        let watched = watch();
        files::replace(&at("target"), b"interval = '5s'", 0o600).unwrap();
        assert!(watched.have_changed());
    }
}
