//! Downloads and builds that outlive a run, shared by every checkout on the machine.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    time::Instant,
};

use brokerguard::files;

use crate::progress;

/// The folder that `build` fills from `inputs`. It is built once, and is never seen half built.
pub fn entry(name: &str, inputs: &[&str], build: impl FnOnce(&Path)) -> PathBuf {
    let digest = files::digest(inputs.join("\0").as_bytes());
    let key = format!("{name}-{}", &digest[digest.len() - 12..]);
    let finished = root().join(&key);
    let _building = lock(&key);
    if !finished.exists() {
        progress(format_args!("preparing {name} (once)"));
        let (started, unfinished) = (Instant::now(), root().join(format!("{key}.unfinished")));
        let _ = fs::remove_dir_all(&unfinished);
        fs::create_dir(&unfinished).expect("a folder in the lab's cache");
        build(&unfinished);
        fs::rename(&unfinished, &finished).expect("a finished entry in the lab's cache");
        progress(format_args!("prepared {name} in {:.0?}", started.elapsed()));
    }
    finished
}

/// Waits for a machine-wide lock, which ends with the file or with this process.
pub(crate) fn lock(name: &str) -> File {
    let file = lock_file(name);
    file.lock().expect("a file lock in the lab's cache");
    file
}

pub(crate) fn lock_file(name: &str) -> File {
    let folder = root().join("locks");
    fs::create_dir_all(&folder)
        .and_then(|()| File::create(folder.join(name)))
        .unwrap_or_else(|error| panic!("{}: {error}; set BROKERGUARD_LAB_CACHE", folder.display()))
}

pub(crate) fn root() -> PathBuf {
    let chosen =
        env::var_os("BROKERGUARD_LAB_CACHE").and_then(|path| std::path::absolute(path).ok());
    chosen
        .or_else(|| Some(env::home_dir()?.join(".cache/brokerguard-lab")))
        .expect("no home folder; set BROKERGUARD_LAB_CACHE")
}
