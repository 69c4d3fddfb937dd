//! Which path leads the agent to the file system of a log dir.
//!
//! The dir's own path may be closed to the agent, or mean something else in its mount namespace.
//! But anyone may read a process's mounts, and on which devices it holds locks, and Kafka locks a
//! file in each log dir. So any mount point of the right device will do. None of this touches a disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::Space;
use crate::files;

const TABLE_BYTES: u64 = 16 << 20;
const OUT_OF_REACH: &str = "the agent cannot tell which of its file systems holds it; add [kafka], so that the broker gives the figure";

/// Major and minor.
type Device = (u32, u32);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Route {
    /// Each of these that can be reached at all leads to the right file system.
    Known(Vec<PathBuf>),
    /// The broker's process is hidden, so its path counts only if it looks like a log dir here too.
    Unverified(PathBuf),
}

impl Route {
    /// Blocks for as long as the file system does.
    pub(super) fn measure(&self) -> Result<Space, String> {
        let space = match self {
            Self::Known(paths) => paths.iter().find_map(|path| space(path).ok()),
            Self::Unverified(dir) => match dir.join("meta.properties").metadata() {
                Err(error) if error.kind() != ErrorKind::PermissionDenied => None,
                _ => space(dir).ok(),
            },
        };
        space.ok_or_else(|| OUT_OF_REACH.into())
    }
}

fn space(path: &Path) -> io::Result<Space> {
    let figures = rustix::fs::statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(figures.f_frsize);
    Ok(Space { usable: bytes(figures.f_bavail), capacity: bytes(figures.f_blocks) })
}

/// `pid` is the broker's, in its own namespace.
pub(super) fn routes(proc: &Path, pid: Option<u32>, dirs: &[&str]) -> BTreeMap<String, Route> {
    let own = Mounts::parse(&table(&proc.join("self/mountinfo")));
    let brokers = pid.filter(|_| !dirs.is_empty()).map(|pid| Process::find(proc, pid));
    let route = |dir: &Path| match brokers.as_deref().unwrap_or_default() {
        [] => Route::Unverified(dir.into()),
        [broker] => Route::Known(broker.paths(dir, dirs, &own)),
        // Brokers in containers of their own often have the same id.
        _ => Route::Known(Vec::new()),
    };
    dirs.iter().map(|&dir| (dir.into(), route(dir.as_ref()))).collect()
}

fn table(path: &Path) -> String {
    String::from_utf8_lossy(&files::read(path, TABLE_BYTES).unwrap_or_default()).into_owned()
}

struct Process {
    root: PathBuf,
    mounts: Mounts,
    locked: BTreeSet<Device>,
}

impl Process {
    /// The JVMs that hold a lock and know themselves by this id.
    fn find(proc: &Path, pid: u32) -> Vec<Self> {
        let mut holders = BTreeMap::<u32, BTreeSet<Device>>::new();
        for (holder, device) in table(&proc.join("locks")).lines().filter_map(lock) {
            holders.entry(holder).or_default().insert(device);
        }
        let process = |(holder, locked): (u32, _)| {
            let folder = proc.join(holder.to_string());
            let status = table(&folder.join("status"));
            let last_of =
                |key| status.lines().find(|line| line.starts_with(key))?.rsplit('\t').next();
            let own_id = last_of("NSpid:").or_else(|| last_of("Pid:"))?.parse();
            (own_id == Ok(pid) && last_of("Name:")? == "java").then(|| Self {
                root: folder.join("root"),
                mounts: Mounts::parse(&table(&folder.join("mountinfo"))),
                locked,
            })
        };
        holders.into_iter().filter_map(process).collect()
    }

    fn paths(&self, dir: &Path, dirs: &[&str], own: &Mounts) -> Vec<PathBuf> {
        let Some(mount) = self.mounts.holding(dir) else { return Vec::new() };
        let mut paths = Vec::new();
        if own.holding(dir).is_some_and(|ours| ours.place_of(dir) == mount.place_of(dir)) {
            paths.push(dir.into());
        }
        // A link behind a closed folder may lead to another disk, which then has a lock that no
        // dir accounts for. A mount point is never a link.
        let device_of = |dir: &&str| Some(self.mounts.holding(dir.as_ref())?.device);
        let expected: BTreeSet<_> = dirs.iter().filter_map(device_of).collect();
        if mount.point == dir || self.locked == expected {
            // This one is open only to the broker's own user, and heeds a quota on the folder.
            paths.push(self.root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point)));
            paths.extend(own.points_of(mount.device));
        }
        paths
    }
}

/// From `1: POSIX  ADVISORY  WRITE 4264 fe:00:9977920 0 EOF`.
fn lock(line: &str) -> Option<(u32, Device)> {
    let [_, "POSIX", _, "WRITE", holder, file, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((holder.parse().ok()?, device(file, 16)?))
}

fn device(text: &str, radix: u32) -> Option<Device> {
    let mut numbers = text.split(':').map(|number| u32::from_str_radix(number, radix).ok());
    Some((numbers.next()??, numbers.next()??))
}

struct Mounts(Vec<Mount>);

struct Mount {
    device: Device,
    /// The folder of the device that is mounted.
    root: PathBuf,
    point: PathBuf,
}

impl Mounts {
    /// From `36 35 98:0 /root /point rw ...`.
    fn parse(text: &str) -> Self {
        let path = |text: &str| {
            let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
            escapes.iter().fold(text.to_owned(), |text, (code, plain)| text.replace(code, plain))
        };
        let mount = |line: &str| {
            let mut fields = line.split(' ').skip(2);
            Some(Mount {
                device: device(fields.next()?, 10)?,
                root: path(fields.next()?).into(),
                point: path(fields.next()?).into(),
            })
        };
        Self(text.lines().filter_map(mount).collect())
    }

    /// Of two at one point, the later is on top.
    fn holding(&self, path: &Path) -> Option<&Mount> {
        let above = self.0.iter().filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    fn points_of(&self, device: Device) -> impl Iterator<Item = PathBuf> {
        let points = self.0.iter().filter(move |mount| mount.device == device);
        let on_top =
            move |point: &PathBuf| self.holding(point).is_some_and(|top| top.device == device);
        points.map(|mount| mount.point.clone()).filter(on_top)
    }
}

impl Mount {
    /// Where a path below this mount is, whatever the namespace.
    fn place_of(&self, path: &Path) -> (Device, PathBuf) {
        (self.device, self.root.join(path.strip_prefix(&self.point).unwrap_or(path)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const HOST: &str = "1 0 8:1 / / rw\n2 1 8:16 / /mnt/big\\040disk rw\n";

    /// Each broker knows itself as process 7, and has these mounts and a lock on these devices.
    fn route(dir: &str, brokers: &[(&str, &[&str])]) -> Route {
        let proc = tempfile::tempdir().unwrap();
        let write = |name: String, text: &str| {
            let path = proc.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let mut locks = String::from("1: FLOCK  ADVISORY  WRITE 900 00:2a:5 0 EOF\n");
        for (pid, (mounts, devices)) in (900..).zip(brokers) {
            write(format!("{pid}/status"), &format!("Name:\tjava\nNSpid:\t{pid}\t7\n"));
            write(format!("{pid}/mountinfo"), mounts);
            for device in *devices {
                locks += &format!("2: POSIX  ADVISORY  WRITE {pid} {device}:12 0 EOF\n");
            }
        }
        write("locks".into(), &locks);
        write("self/mountinfo".into(), HOST);
        match routes(proc.path(), Some(7), &[dir]).remove(dir).unwrap() {
            Route::Known(paths) => {
                Route::Known(paths.into_iter().filter(|path| !path.starts_with(&proc)).collect())
            }
            other => other,
        }
    }

    fn known(paths: &[&str]) -> Route {
        Route::Known(paths.iter().map(PathBuf::from).collect())
    }

    #[test]
    fn a_dir_behind_closed_folders_is_measured_at_its_mount_point() {
        let dir = "/mnt/big disk/kafka/logs";
        assert_eq!(route(dir, &[(HOST, &["08:10"])]), known(&[dir, "/mnt/big disk"]));
    }

    #[test]
    fn a_containers_path_is_never_taken_for_the_hosts() {
        let container = "1 0 0:50 / / rw\n2 1 8:16 /volumes/a /var/lib/kafka rw\n";
        let found = route("/var/lib/kafka/data", &[(container, &["08:10"])]);
        assert_eq!(found, known(&["/mnt/big disk"]));

        let private = "1 0 8:1 / / rw\n2 1 0:60 / /var/lib/kafka rw\n";
        assert_eq!(route("/var/lib/kafka", &[(private, &["00:3c"])]), known(&[]));
    }

    #[test]
    fn a_link_to_another_disk_is_not_measured_where_it_starts() {
        let dir = "/var/lib/kafka/link";
        assert_eq!(route(dir, &[(HOST, &["08:10"])]), known(&[dir]));
        assert_eq!(route(dir, &[(HOST, &["08:01", "08:10"])]), known(&[dir]));
    }

    #[test]
    fn two_brokers_with_one_process_id_are_not_guessed_between() {
        assert_eq!(route("/data", &[(HOST, &["08:01"]), (HOST, &["08:01"])]), known(&[]));
    }

    #[test]
    fn with_the_broker_hidden_a_folder_counts_only_if_it_is_a_log_dir() {
        let dir = tempfile::tempdir().unwrap();
        let route = route(dir.path().to_str().unwrap(), &[]);
        assert!(route.measure().unwrap_err().contains("add [kafka]"));
        fs::write(dir.path().join("meta.properties"), "").unwrap();
        assert!(route.measure().unwrap().capacity > 0);
    }
}
