//! The built-in policies as machine code, installed beside the program, so that a first start
//! compiles nothing. The code uses no optional CPU feature, so it runs on every host.

use std::{
    env,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use wasmtime::{Engine, component::Component};

use super::{built_in::BUILT_IN, cache, sandbox::engine_config};
use crate::files;

/// Below the folder that holds the program's `bin`.
const FOLDER: &str = "lib/brokerguard/compiled";

/// Where this program looks for the files.
pub fn folder() -> io::Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).unwrap_or(Path::new("/")).join(FOLDER))
}

/// Writes one file for each built-in policy, and removes those of other versions.
pub fn write(folder: &Path) -> io::Result<()> {
    let mut config = engine_config();
    // With a named target, the compiler does not look at what this machine's CPU can do.
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let engine = config.target(&target).and_then(|it| Engine::new(it)).map_err(io::Error::other)?;

    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let mut outdated = files::list(folder, cache::EXTENSION)?;
    for (_, wasm) in BUILT_IN {
        let path = folder.join(file_name(&files::digest(wasm)));
        let compiled = engine.precompile_component(wasm).map_err(io::Error::other)?;
        files::replace(&path, &cache::with_digest(compiled), 0o644)?;
        outdated.retain(|other| *other != path);
    }
    outdated.iter().try_for_each(fs::remove_file)
}

/// Returns nothing if the file is missing or damaged, or if it is for another build.
pub(super) fn open(digest: &str) -> Option<Component> {
    let path = folder().ok()?.join(file_name(digest));
    // The file is run, so only those who could replace the program itself may be able to change it.
    let owner = fs::metadata("/proc/self/exe").ok()?.uid();
    let is_trusted = |path: &Path| {
        fs::symlink_metadata(path)
            .is_ok_and(|it| [0, owner].contains(&it.uid()) && it.mode() & 0o022 == 0)
    };
    let mut below_prefix = path.ancestors().take(Path::new(FOLDER).components().count() + 1);
    if below_prefix.all(is_trusted) { cache::open_trusted(&path) } else { None }
}

fn file_name(digest: &str) -> String {
    format!("{}.{}", digest.trim_start_matches("sha256:"), cache::EXTENSION)
}
