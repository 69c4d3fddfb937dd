//! A mount that hangs, as one JVM sees it. A real one needs root, and can outlive the test.

use std::{fs, path::PathBuf, process::Command};

use crate::{Scratch, run};

/// Builds the library that makes `statvfs` or `write` wait during a [`Hang`].
pub(super) fn library(folder: &Scratch) -> PathBuf {
    let source = folder.write("hanging.c", include_str!("hanging.c"));
    let library = folder.join("hanging.so");
    run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).arg("-ldl"));
    library
}

/// It ends when dropped.
#[must_use]
pub struct Hang(PathBuf);

impl Hang {
    pub(super) fn begin(marker: PathBuf) -> Self {
        fs::write(&marker, "").expect("a file beside the log dir");
        Self(marker)
    }
}

impl Drop for Hang {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
