//! Measures file systems without ever waiting long for one.
//!
//! A call to a hung mount cannot be cancelled. So each dir is measured by its own thread, and is
//! not measured again until that thread has ended.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use super::mounts::{DiskPath, DiskPaths};
use crate::{
    collect::{Round, SourceOutput},
    series::{Coverage, Labels, Reading},
};

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_THREADS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Space {
    pub usable: u64,
    pub capacity: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum SpaceError {
    #[error("its file system does not answer; check the disk or the mount")]
    Hung,
    #[error("the agent cannot start a thread; raise its TasksMax")]
    NoThread,
    #[error(
        "the agent cannot find its file system; add [kafka], so that the broker reports the space"
    )]
    UnknownFileSystem,
    #[error("the agent has no path to its file system; mount it where the agent runs")]
    NotMounted,
}

type Measured = Result<Space, SpaceError>;

/// `prefix` is the start of the names of the two series.
pub(crate) fn space_readings(
    round: &Round,
    prefix: &str,
    coverage: Coverage,
    spaces: &[(Labels, Space)],
) -> SourceOutput {
    let reading = |name, figure: fn(&Space) -> u64| {
        let values = spaces.iter().map(|(labels, space)| (labels.clone(), figure(space) as f64));
        Reading::new(round.catalog.metric(&format!("{prefix}.{name}")), coverage, values)
    };
    let readings = [reading("usable", |it| it.usable), reading("capacity", |it| it.capacity)];
    SourceOutput::from_iter(readings)
}

#[derive(Default)]
pub(super) struct SpaceMeter {
    hung: BTreeMap<String, Receiver<Measured>>,
}

impl SpaceMeter {
    pub(super) fn is_any_hung(&self) -> bool {
        !self.hung.is_empty()
    }

    pub(super) fn measure(
        &mut self,
        disk_paths: &DiskPaths,
        measure: fn(&DiskPath) -> Measured,
    ) -> Vec<(String, Measured)> {
        // An answer that came late is too old to use.
        self.hung.retain(|_, answer| answer.try_recv() == Err(TryRecvError::Empty));
        let mut asked = BTreeMap::new();
        let free = disk_paths.iter().filter(|(dir, _)| !self.hung.contains_key(*dir));
        for (dir, disk_path) in free.take(MAX_THREADS.saturating_sub(self.hung.len())) {
            let disk_path = disk_path.clone();
            let (reply, answer) = mpsc::sync_channel(1);
            // If the thread cannot start, the channel is closed.
            let thread = thread::Builder::new().name("disk".into());
            let _ = thread.spawn(move || reply.send(measure(&disk_path)));
            asked.insert(dir, answer);
        }
        let deadline = Instant::now() + TIMEOUT;
        let mut wait = |dir: &String| {
            let answer = asked.remove(dir).ok_or(SpaceError::Hung)?;
            match answer.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(measured) => measured,
                Err(RecvTimeoutError::Disconnected) => Err(SpaceError::NoThread),
                Err(RecvTimeoutError::Timeout) => {
                    self.hung.insert(dir.clone(), answer);
                    Err(SpaceError::Hung)
                }
            }
        };
        disk_paths.keys().map(|dir| (dir.clone(), wait(dir))).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use super::*;

    #[test]
    fn a_hung_mount_blocks_only_one_thread() {
        static MOUNT: Mutex<()> = Mutex::new(());
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        fn measure(disk_path: &DiskPath) -> Measured {
            if *disk_path == DiskPath::Unverified("/hung".into()) {
                CALLS.fetch_add(1, SeqCst);
                drop(MOUNT.lock());
            }
            Ok(Space { usable: 1, capacity: 2 })
        }
        let disk_paths =
            ["/hung", "/well"].map(|dir| (dir.into(), DiskPath::Unverified(dir.into())));
        let (disk_paths, mut meter) = (BTreeMap::from(disk_paths), SpaceMeter::default());
        let mut rounds_until = |wanted: [bool; 2]| {
            let deadline = Instant::now() + Duration::from_secs(60);
            while !meter
                .measure(&disk_paths, measure)
                .iter()
                .map(|(_, space)| space.is_ok())
                .eq(wanted)
            {
                assert!(Instant::now() < deadline, "never read as {wanted:?}");
            }
        };

        let stuck = MOUNT.lock().unwrap();
        for _ in 0..20 {
            rounds_until([false, true]);
        }
        assert_eq!(CALLS.load(SeqCst), 1);
        drop(stuck);
        rounds_until([true, true]);
    }
}
