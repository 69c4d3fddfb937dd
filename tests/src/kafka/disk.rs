//! A small file system that needs no root.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::Process;

const MOUNT: &str = r#"mount -t tmpfs -o "size=$1m" tmpfs "$0" && shift && exec "$@""#;

/// The same program and arguments, in a mount namespace that has a tmpfs over that folder.
pub(super) fn with_small_disk(program: &Command, over: &Path, megabytes: u32) -> Command {
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", MOUNT]).arg(over).arg(megabytes.to_string());
    command.arg(program.get_program()).args(program.get_args());
    command
}

/// Leads through that process's root, so that processes outside its namespace see its disk.
pub(super) fn as_seen_by(process: &Process, path: &Path) -> PathBuf {
    format!("/proc/{}/root{}", process.pid(), path.display()).into()
}

/// A tmpfs in a mount namespace that a sleeping process holds open.
pub(super) struct SmallDisk {
    pub path: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    pub(super) fn mount(over: &Path, megabytes: u32) -> Self {
        let mut sleeper = Command::new("sh");
        sleeper.args(["-c", "echo ready && exec sleep infinity"]);
        let command = with_small_disk(&sleeper, over, megabytes);
        let holder = Process::spawn(command, &over.with_extension("log"));
        holder.wait_for_log("ready\n");
        Self { path: as_seen_by(&holder, over), _holder: holder }
    }
}
