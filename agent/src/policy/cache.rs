//! Compiled plugins, kept between runs. The cache only saves time: nothing fails without it.
//!
//! Its files are run as machine code, so the folder must be the agent's alone, and each file ends
//! with the digest of the rest.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, Once},
};

use wasmtime::component::Component;

use super::{LoadError, Result, limits, sandbox::ENGINE};
use crate::{files, series::WallTime};

pub(super) const EXTENSION: &str = "cwasm";
/// The least recently used files go once there are more, or once they take more room.
const KEPT_FILES: usize = 100;
const KEPT_BYTES: u64 = 256 << 20;

pub(super) struct Cache {
    folder: Option<PathBuf>,
    may_write: bool,
    writing: Mutex<()>,
    warned: Once,
}

impl Cache {
    pub(super) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, may_write: true, writing: Mutex::new(()), warned: Once::new() }
    }

    pub(super) fn read_only(&self) -> Self {
        Self { may_write: false, ..Self::new(self.folder.clone()) }
    }

    pub(super) fn get_or_compile(
        &self,
        digest: &str,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Component> {
        let path =
            self.folder.as_deref().and_then(|folder| self.or_warn(self.path_of(folder, digest)));
        if let Some(path) = &path
            && let Some(component) = open(path)
        {
            if self.may_write {
                let _ = File::open(path).and_then(|file| file.set_modified(WallTime::now().into()));
            }
            return Ok(component);
        }
        let compiled = with_digest(compile()?);
        // A mapped file costs memory only for the pages that are used.
        if self.may_write
            && let Some(path) = &path
            && self.or_warn(self.store(path, &compiled)).is_some()
            && let Some(component) = map(path)
        {
            return Ok(component);
        }
        from_memory(&compiled)
    }

    fn path_of(&self, folder: &Path, digest: &str) -> io::Result<PathBuf> {
        if self.may_write {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        if !is_private(&fs::metadata(folder)?) {
            return Err(io::Error::other("another user owns the folder, or may write to it"));
        }
        let mut engine = DefaultHasher::new();
        ENGINE.precompile_compatibility_hash().hash(&mut engine);
        let hex = digest.trim_start_matches("sha256:");
        Ok(folder.join(format!("{hex}-{:016x}.{EXTENSION}", engine.finish())))
    }

    fn store(&self, path: &Path, compiled: &[u8]) -> io::Result<()> {
        let _one_at_a_time = self.writing.lock();
        prune(path.parent().unwrap_or(path), compiled.len() as u64)?;
        files::replace(path, compiled, 0o600)
    }

    fn or_warn<T>(&self, result: io::Result<T>) -> Option<T> {
        if let (Err(error), Some(folder)) = (&result, &self.folder) {
            let folder = folder.display();
            self.warned.call_once(|| {
                tracing::warn!(%folder, %error, "cannot use the cache, so plugins are compiled at each start");
            });
        }
        result.ok()
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

fn open(path: &Path) -> Option<Component> {
    fs::symlink_metadata(path).ok().filter(is_private)?;
    open_trusted(path)
}

pub(super) fn with_digest(mut compiled: Vec<u8>) -> Vec<u8> {
    compiled.extend(files::digest(&compiled).into_bytes());
    compiled
}

/// The caller has made sure that only this user, or the owner of the program, can change the file.
pub(super) fn open_trusted(path: &Path) -> Option<Component> {
    let bytes = files::read(path, limits::COMPILE_MEMORY).ok()?;
    let (compiled, digest) = bytes.split_at(bytes.len().checked_sub(files::digest(b"").len())?);
    if files::digest(compiled).as_bytes() == digest { map(path) } else { None }
}

/// This fails on a file system that is mounted `noexec`.
#[allow(unsafe_code)]
fn map(path: &Path) -> Option<Component> {
    // SAFETY: the file holds what our own compiler made. No untrusted user can write to the
    // folder, the digest rules out damage, and such a file is replaced but never changed.
    unsafe { Component::deserialize_file(&ENGINE, path) }.ok()
}

#[allow(unsafe_code)]
fn from_memory(compiled: &[u8]) -> Result<Component> {
    // SAFETY: these bytes have come straight from our own compiler.
    unsafe { Component::deserialize(&ENGINE, compiled) }
        .map_err(|error| LoadError::CompilerOutput(format!("{error:#}")))
}

/// Makes room for one more file. One that is in use stays mapped after it is removed.
fn prune(folder: &Path, mut bytes: u64) -> io::Result<()> {
    let mut kept = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Unfinished files that a crash left behind have the extension in the middle.
        if entry.file_name().to_string_lossy().contains(&format!(".{EXTENSION}"))
            && let Ok(metadata) = entry.metadata()
        {
            kept.push((Reverse(metadata.modified()?), metadata.len(), entry.path()));
        }
    }
    kept.sort();
    for (newer, (_, size, path)) in kept.into_iter().enumerate() {
        bytes += size;
        if newer + 1 >= KEPT_FILES || bytes > KEPT_BYTES {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
