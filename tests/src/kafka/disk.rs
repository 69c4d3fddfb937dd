//! A small file system that needs no root.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::Process;

const HOLD: &str =
    r#"mount -t tmpfs -o "size=$1m" tmpfs "$0" && echo ready && exec sleep infinity"#;

/// A tmpfs in a mount namespace that a sleeping process holds open.
pub(super) struct SmallDisk {
    /// Leads through the holder's root, so that processes outside the namespace see the disk.
    pub path: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    pub(super) fn mount(over: &Path, megabytes: u32) -> Self {
        let mut command = Command::new("unshare");
        command.args(["-Urm", "sh", "-c", HOLD]).arg(over).arg(megabytes.to_string());
        let holder = Process::spawn(command, &over.with_extension("log"));
        holder.wait_for_log("ready\n");
        let path = format!("/proc/{}/root{}", holder.pid(), over.display()).into();
        Self { path, _holder: holder }
    }
}
