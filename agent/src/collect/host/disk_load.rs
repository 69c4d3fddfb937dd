//! The load and the latency of the block device under each log dir.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use itertools::Itertools;
use procfs_core::DiskStat;

use super::{
    background::Background,
    evidence::{has_started, process_id},
    kernel::read_optional,
    log_dir_space::{SEARCH_INTERVAL, online_dirs},
    mounts::{self, Device},
    totals::Totals,
};
use crate::{
    collect::{Round, SourceOutput},
    series::{Gap, Labels, Timestamp},
};

const OPERATIONS: &str = "kafka.log_dir.disk.operations";
const OPERATION_TIME: &str = "kafka.log_dir.disk.operation_time";
const BYTES: &str = "kafka.log_dir.disk.io";
const BUSY_TIME: &str = "kafka.log_dir.disk.io_time";
const PENDING: &str = "kafka.log_dir.disk.pending_operations";

/// The kernel counts in this size, whatever the device's own.
const SECTOR: f64 = 512.0;
const MILLISECOND: f64 = 0.001;
/// A log dir stays on its device while the broker runs, so this is only a safeguard.
const REFRESH: Duration = Duration::from_secs(15 * 60);

/// A log dir whose file system the agent cannot find has `None`.
type Devices = BTreeMap<String, Option<Device>>;

#[derive(Default)]
pub(super) struct DiskLoad {
    /// They stay known while JMX is silent.
    devices: Option<Devices>,
    search: Background<Devices>,
    searched: Option<(Timestamp, Subject)>,
    totals: Totals,
}

/// A change in any of these calls for a new search.
#[derive(Clone, PartialEq)]
struct Subject {
    pid: u32,
    dirs: Vec<String>,
    has_started: bool,
}

impl DiskLoad {
    pub(super) fn read(&mut self, round: &Round) -> SourceOutput {
        self.find_devices(round);
        let Ok(text) = read_optional(Path::new("/proc/diskstats")) else {
            return SourceOutput::default();
        };
        self.readings(round, &text.unwrap_or_default(), Path::new("/sys/block"))
    }

    fn find_devices(&mut self, round: &Round) {
        if let Some(devices) = self.search.take() {
            self.devices = Some(devices);
        }
        let (Some(pid), Some(dirs)) = (process_id(round), online_dirs(round)) else { return };
        let dirs = dirs.into_iter().map(String::from).collect();
        let subject = Subject { pid, dirs, has_started: has_started(round) };
        let has_all = self.devices.as_ref().is_some_and(|all| all.values().all(Option::is_some));
        let wait = if has_all { REFRESH } else { SEARCH_INTERVAL };
        let is_current = |(at, then): &(_, Subject)| *then == subject && round.at.since(*at) < wait;
        if self.search.is_idle() && !self.searched.as_ref().is_some_and(is_current) {
            self.searched = Some((round.at, subject.clone()));
            self.search.start("disk", move || {
                let dirs = Vec::from_iter(subject.dirs.iter().map(String::as_str));
                let paths = mounts::disk_paths(Path::new("/proc"), Some(pid), &dirs);
                paths.into_iter().map(|(dir, path)| (dir, path.device())).collect()
            });
        }
    }

    fn readings(&mut self, round: &Round, diskstats: &str, sys_block: &Path) -> SourceOutput {
        let Some(devices) = &self.devices else { return SourceOutput::default() };
        let all = diskstats.lines().filter_map(|line| DiskStat::from_line(line).ok()).collect_vec();
        let mut readings = BTreeMap::from(
            [OPERATIONS, OPERATION_TIME, BYTES, BUSY_TIME, PENDING]
                .map(|it| (it, round.absent(it))),
        );
        for (dir, device) in devices {
            let Some(device) = device else {
                readings.values_mut().for_each(|reading| reading.mark_partial(Gap::Unreadable));
                continue;
            };
            let disks = measured_disks(*device, &all, sys_block);
            if disks.is_empty() {
                continue;
            }
            let origin = disks.iter().map(|disk| &disk.name).join(",");
            let sum = |figure: fn(&DiskStat) -> u64| {
                disks.iter().fold(0, |sum: u64, disk| sum.saturating_add(figure(disk)))
            };
            let log_dir = ("log_dir", dir.as_str());
            let whole = Labels::new([log_dir]);
            let [read, write] =
                ["read", "write"].map(|direction| Labels::new([log_dir, ("direction", direction)]));
            for (name, labels, total, scale) in [
                (OPERATIONS, &read, sum(|it| it.reads), 1.0),
                (OPERATIONS, &write, sum(|it| it.writes), 1.0),
                (OPERATION_TIME, &read, sum(|it| it.time_reading), MILLISECOND),
                (OPERATION_TIME, &write, sum(|it| it.time_writing), MILLISECOND),
                (BYTES, &read, sum(|it| it.sectors_read), SECTOR),
                (BYTES, &write, sum(|it| it.sectors_written), SECTOR),
                (
                    BUSY_TIME,
                    &whole,
                    sum(|it| it.time_in_progress),
                    MILLISECOND / disks.len() as f64,
                ),
                (PENDING, &whole, sum(|it| it.in_progress), 1.0),
            ] {
                let value = match name {
                    PENDING => total as f64,
                    _ => self.totals.increase(name, labels, &origin, total) * scale,
                };
                if let Some(reading) = readings.get_mut(name) {
                    reading.values.push((labels.clone(), value));
                }
            }
        }
        readings.into_values().collect()
    }
}

/// Returns the device itself, be it a disk, a partition or a logical volume. Older kernels do not
/// time an md array, so its members stand for it there.
fn measured_disks<'a>(device: Device, all: &'a [DiskStat], sys_block: &Path) -> Vec<&'a DiskStat> {
    let own = all.iter().find(|disk| (disk.major as u32, disk.minor as u32) == device);
    let Some(own) = own else { return Vec::new() };
    if !own.name.starts_with("md") || own.time_reading > 0 || own.time_writing > 0 {
        return vec![own];
    }
    // A partition of the array `md0` is called `md0p1`.
    let array = own.name.split('p').next().unwrap_or_default();
    let members =
        fs::read_dir(sys_block.join(array).join("slaves")).into_iter().flatten().flatten();
    let members = members.map(|member| member.file_name()).collect_vec();
    all.iter().filter(|disk| members.iter().any(|member| *member == *disk.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{host::evidence::write_file, round::FakeRound};

    /// Each step adds 10 writes of 8 sectors to every device.
    fn diskstats(step: u64) -> String {
        let line = |device: &str, milliseconds: u64| {
            let (writes, sectors, time) = (10 * step, 80 * step, milliseconds * step);
            format!("{device} 5 0 40 0 {writes} 0 {sectors} {time} 3 {time} 0\n")
        };
        let devices =
            [("8 0 sda", 4000), ("8 1 sda1", 1000), ("8 16 sdb", 3000), ("9 0 md0", 0)].into_iter();
        devices.map(|(device, milliseconds)| line(device, milliseconds)).collect()
    }

    /// Returns the fake round after two rounds, and the gap in the last one.
    fn after_two_rounds(device: Option<Device>) -> (FakeRound, Option<Gap>) {
        let sys_block = tempfile::tempdir().unwrap();
        write_file(sys_block.path(), "md0/slaves/sda1", "");
        write_file(sys_block.path(), "md0/slaves/sdb", "");
        let devices = Some([("/data".into(), device)].into());
        let mut load = DiskLoad { devices, ..DiskLoad::default() };
        let (mut fake, mut gap) = (FakeRound::default(), None);
        for step in [7, 8] {
            fake.run(|round| {
                let output = load.readings(round, &diskstats(step), sys_block.path());
                gap = output.readings[0].gap();
                output
            });
        }
        (fake, gap)
    }

    fn written(device: Device) -> [f64; 5] {
        let (fake, _) = after_two_rounds(Some(device));
        let writes = |name| fake.value(name, &[("direction", "write")]).unwrap();
        let whole = |name| fake.value(name, &[("log_dir", "/data")]).unwrap();
        [
            writes(OPERATIONS),
            writes(OPERATION_TIME),
            writes(BYTES),
            whole(BUSY_TIME),
            whole(PENDING),
        ]
    }

    #[test]
    fn a_partition_has_its_own_figures() {
        assert_eq!(written((8, 1)), [10.0, 1.0, 40_960.0, 1.0, 3.0]);
    }

    #[test]
    fn an_array_that_is_not_timed_has_those_of_its_members() {
        assert_eq!(written((9, 0)), [20.0, 4.0, 81_920.0, 2.0, 6.0]);
    }

    #[test]
    fn no_block_device_is_absent_and_an_unknown_one_is_unreadable() {
        for (device, expected) in [(Some((0, 50)), None), (None, Some(Gap::Unreadable))] {
            let (fake, gap) = after_two_rounds(device);
            assert_eq!((fake.values(OPERATIONS).len(), gap), (0, expected));
        }
    }
}
