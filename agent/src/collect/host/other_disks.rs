//! The space of the disks that the node writes to besides its log dirs.

use std::{collections::BTreeSet, path::Path};

use super::{
    log_dir_space::{SEARCH_INTERVAL, online_dirs},
    mounts::{self, Contents, DiskPath, DisksByPath},
    space::{SpaceError, SpaceMeter, space_readings},
};
use crate::{
    collect::{Round, SourceOutput},
    model::text::printable,
    series::{Coverage, Labels, Timestamp},
};

const PREFIX: &str = "kafka.disk";

const HIDDEN: &str = "cannot find the disk of the metadata log, because the agent cannot see the \
                      node's process; run it on the same host, with a full view of /proc";

#[derive(Default)]
pub(in crate::collect) struct OtherDisks {
    /// It is `None` while the node's process cannot be found.
    disks: Option<DisksByPath>,
    /// This is the time, the process id and the log dirs of the last search.
    searched: Option<(Timestamp, u32, Vec<String>)>,
    /// These have had a value, so a failure to measure them must be reported.
    measured: BTreeSet<String>,
    meter: SpaceMeter,
}

impl OtherDisks {
    pub(in crate::collect) fn read(&mut self, round: &Round) -> SourceOutput {
        let pid = round.readings.value("jvm.process.id").map(|pid| pid as u32);
        let (Some(pid), Some(dirs)) = (pid, online_dirs(round)) else {
            return SourceOutput::default();
        };
        if !round.node.broker && !round.node.controller {
            return space_readings(round, PREFIX, Coverage::Complete, &[]);
        }
        let is_current = self.searched.as_ref().is_some_and(|(at, own_pid, own_dirs)| {
            round.at.since(*at) < SEARCH_INTERVAL && *own_pid == pid && *own_dirs == dirs
        });
        if !is_current {
            self.disks = mounts::other_disks(Path::new("/proc"), pid, &dirs);
            self.searched = Some((round.at, pid, dirs.iter().map(|&dir| dir.into()).collect()));
        }
        let Some(disks) = &self.disks else {
            // By default, a broker's metadata is in its first log dir.
            if round.node.broker && self.measured.is_empty() {
                return space_readings(round, PREFIX, Coverage::Complete, &[]);
            }
            return SourceOutput::warning(HIDDEN);
        };

        let disk_paths =
            disks.iter().map(|(path, disk)| (path.clone(), disk.disk_path.clone())).collect();
        let measure = |disk_path: &DiskPath| disk_path.measure().ok_or(SpaceError::NotMounted);
        let mut spaces = Vec::new();
        let mut warnings = Vec::new();
        let mut coverage = Coverage::Complete;
        self.measured.retain(|path| disks.contains_key(path));
        for (path, outcome) in self.meter.measure(&disk_paths, measure) {
            let disk = &disks[&path];
            match outcome {
                Ok(space) => spaces.push((path, disk, space)),
                // That disk is watched already.
                Err(_) if disk.seems_shared && !self.measured.contains(&path) => {}
                Err(why) => {
                    warnings.push(format!("cannot read the space of {}: {why}", printable(&path)));
                    // A log inside a container is often out of reach, and must not blind a policy.
                    if disk.contents == Contents::Metadata || self.measured.contains(&path) {
                        coverage = Coverage::Partial;
                    }
                }
            }
        }

        // A symlink may lead to another file system than the path suggests. The size then differs.
        let log_dirs = round.readings.get("kafka.log_dir.capacity").into_iter();
        let mut watched = Vec::from_iter(log_dirs.flat_map(|it| &it.values).map(|&(_, size)| size));
        let metadata = spaces.iter().filter(|(_, disk, _)| disk.contents == Contents::Metadata);
        watched.extend(metadata.map(|(_, _, space)| space.capacity as f64));

        let mut reported = Vec::new();
        for (path, disk, space) in spaces {
            if disk.seems_shared && watched.contains(&(space.capacity as f64)) {
                continue;
            }
            let holds: &str = disk.contents.into();
            reported.push((Labels::new([("path", path.as_str()), ("holds", holds)]), space));
            self.measured.insert(path);
        }
        SourceOutput { warnings, ..space_readings(round, PREFIX, coverage, &reported) }
    }
}
