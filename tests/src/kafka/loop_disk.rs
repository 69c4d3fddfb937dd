//! A block device whose speed can be limited. It needs root.
//!
//! One loop device lies on another, and the limit is on the lower one. So the upper one, which has
//! the file system, is slow in `/proc/diskstats`, as a cloud's volume is when its credit is spent.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::disk::as_seen_by;
use crate::Process;

/// Both devices go by themselves when the last process has left the mount. A journal would be
/// written from outside the broker's cgroup, and so without the limit.
const MOUNT: &str = r#"truncate -s "$1M" "$0.img"
    mkfs.ext4 -q -O ^has_journal "$0.img"
    lower=$(losetup --find --show "$0.img")
    trap 'losetup --detach $upper $lower' EXIT
    upper=$(losetup --find --show --direct-io=on "$lower")
    mount "$upper" "$0"
    losetup --detach "$upper" "$lower"
    trap - EXIT
    rmdir "$0/lost+found"
    echo "ready ${upper#/dev/} ${lower#/dev/}."
    exec sleep infinity"#;

const V1: &str = "/sys/fs/cgroup/blkio";
const V2: &str = "/sys/fs/cgroup";
/// Kernels differ in how far they read ahead, and so in how long one read blocks.
const READ_AHEAD_KIB: &str = "128";

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    WritesPerSecond(u32),
    BytesReadPerSecond(u32),
}

pub(super) struct LoopDisk {
    pub path: PathBuf,
    /// The folders of the two devices under `/sys/block`.
    upper: PathBuf,
    lower: PathBuf,
    _holder: Process,
}

pub(crate) fn obstacle() -> Option<String> {
    let controllers = fs::read_to_string(format!("{V2}/cgroup.subtree_control"));
    let has_limits = Path::new(V1).is_dir()
        || controllers.is_ok_and(|all| all.split_whitespace().any(|it| it == "io"));
    let has_loops =
        Command::new("losetup").arg("--find").output().is_ok_and(|it| it.status.success());
    let is_possible = rustix::process::geteuid().is_root() && has_loops && has_limits;
    (!is_possible)
        .then(|| "A slow disk needs root, loop devices and a cgroup I/O controller.".into())
}

impl LoopDisk {
    pub(super) fn mount(over: &Path, megabytes: u32) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", MOUNT]).arg(over).arg(megabytes.to_string());
        let holder = Process::spawn(command, &over.with_extension("log"));
        holder.wait_for_log("ready ");
        let log = holder.log();
        let names = log.split_once("ready ").and_then(|(_, names)| names.split_once('.'));
        let (upper, lower) = names.and_then(|(it, _)| it.split_once(' ')).expect("two devices");
        let [upper, lower] = [upper, lower].map(|name| Path::new("/sys/block").join(name));
        Self { path: as_seen_by(&holder, over), upper, lower, _holder: holder }
    }

    /// The limit holds for what this process reads and syncs.
    pub(super) fn limit(&self, pid: u32, limit: Limit) -> DiskLimit {
        let is_v1 = Path::new(V1).is_dir();
        let (root, marker) = if is_v1 { (V1, ":blkio:") } else { (V2, "0::") };
        let membership = read(Path::new("/proc/self/cgroup"));
        let own = membership.lines().find_map(|line| line.split_once(marker)).expect("a cgroup").1;
        let cgroup = PathBuf::from(format!("{root}/brokerguard-lab-{pid}"));
        fs::create_dir(&cgroup).expect("a cgroup");

        let (v1_name, v2_key, value) = match limit {
            Limit::WritesPerSecond(writes) => ("write_iops", "wiops", writes),
            Limit::BytesReadPerSecond(bytes) => ("read_bps", "rbps", bytes),
        };
        let device = read(&self.lower.join("dev"));
        let (file, on, off) = if is_v1 {
            (format!("blkio.throttle.{v1_name}_device"), value.to_string(), "0".into())
        } else {
            ("io.max".into(), format!("{v2_key}={value}"), format!("{v2_key}=max"))
        };
        let (file, read_ahead) = (cgroup.join(file), self.upper.join("queue/read_ahead_kb"));
        let limited = DiskLimit {
            undo: vec![
                (file.clone(), format!("{device} {off}")),
                (read_ahead.clone(), read(&read_ahead)),
                (format!("{root}{own}/cgroup.procs").into(), pid.to_string()),
            ],
            cgroup,
        };
        fs::write(read_ahead, READ_AHEAD_KIB).expect("a size to read ahead");
        fs::write(file, format!("{device} {on}")).expect("a limit on the loop device");
        fs::write(limited.cgroup.join("cgroup.procs"), pid.to_string()).expect("a move to it");
        limited
    }
}

pub(crate) struct DiskLimit {
    cgroup: PathBuf,
    /// Files, and what to write to each.
    undo: Vec<(PathBuf, String)>,
}

impl Drop for DiskLimit {
    fn drop(&mut self) {
        for (file, text) in &self.undo {
            let _ = fs::write(file, text);
        }
        let _ = fs::remove_dir(&self.cgroup);
    }
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}")).trim().into()
}
