//! Measures the space of each log dir, if the broker has not reported it.

use std::{path::Path, time::Duration};

use super::{
    mounts::{self, DiskPath, DiskPaths},
    space::{SpaceError, SpaceMeter, space_readings},
};
use crate::{
    collect::{Round, SourceOutput},
    model::text::printable,
    series::{Coverage, Labels, Timestamp},
};

/// Listing the host's file locks briefly stops everyone from taking one, so it is done rarely.
pub(super) const SEARCH_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::collect) struct LogDirSpace {
    disk_paths: DiskPaths,
    /// This is when the paths were found, and for which process.
    searched: Option<(Timestamp, Option<u32>)>,
    meter: SpaceMeter,
}

impl LogDirSpace {
    pub(in crate::collect) fn read(&mut self, round: &Round) -> SourceOutput {
        if round.readings.all("kafka.log_dir.usable").is_some() {
            return SourceOutput::default();
        }
        let Some(dirs) = online_dirs(round) else { return SourceOutput::default() };
        let pid = round.readings.value("jvm.process.id").map(|pid| pid as u32);
        let stale = |(at, known)| known != pid || round.at.since(at) >= SEARCH_INTERVAL;
        if self.searched.is_none_or(stale) || !self.disk_paths.keys().eq(&dirs) {
            self.disk_paths = mounts::disk_paths(Path::new("/proc"), pid, &dirs);
            self.searched = Some((round.at, pid));
        }

        let mut spaces = Vec::new();
        let mut warnings = Vec::new();
        let measure = |path: &DiskPath| path.measure().ok_or(SpaceError::UnknownFileSystem);
        for (dir, measured) in self.meter.measure(&self.disk_paths, measure) {
            match measured {
                Ok(space) => spaces.push((Labels::new([("log_dir", dir)]), space)),
                Err(why) => warnings
                    .push(format!("cannot read the space of log dir {}: {why}", printable(&dir))),
            }
        }
        let coverage = if warnings.is_empty() { Coverage::Complete } else { Coverage::Partial };
        SourceOutput { warnings, ..space_readings(round, "kafka.log_dir", coverage, &spaces) }
    }

    /// Measures the disks to find out.
    pub(in crate::collect) fn has_hung_disk(&mut self, round: &Round) -> bool {
        self.read(round);
        self.meter.is_any_hung()
    }
}

pub(super) fn online_dirs<'a>(round: &'a Round) -> Option<Vec<&'a str>> {
    let dirs = round.readings.all("kafka.log_dir.offline")?;
    let online = dirs.iter().filter(|(_, offline)| *offline == 0.0);
    Some(online.filter_map(|(labels, _)| labels.get("log_dir")).collect())
}
