//! The space of each log dir, where the broker has not given it itself.
//!
//! A call to a hung mount cannot be cancelled. So each dir is measured by a thread that the round
//! may leave behind, and is not measured again until that thread has ended.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, TryRecvError},
    },
    thread,
    time::{Duration, Instant},
};

use super::mounts::{self, Route};
use crate::{
    collect::{Found, Round},
    model::text::printable,
    series::{Coverage, Labels, Reading, Timestamp},
};

const USABLE: &str = "kafka.log_dir.usable";
const CAPACITY: &str = "kafka.log_dir.capacity";

const PATIENCE: Duration = Duration::from_secs(1);
/// Listing the host's file locks briefly stops everyone from taking one.
const ROUTES_LAST: Duration = Duration::from_secs(60);
const MAX_THREADS: usize = 256;
const HUNG: &str = "its file system does not answer; check the disk or the mount";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Space {
    pub usable: u64,
    pub capacity: u64,
}

type Measured = Result<Space, String>;

#[derive(Default)]
pub(super) struct Disks {
    routes: BTreeMap<String, Route>,
    /// When the routes were found, and for which process.
    routed: Option<(Timestamp, Option<u32>)>,
    hung: BTreeMap<String, Receiver<Measured>>,
}

impl Disks {
    pub(super) fn read(&mut self, round: Round) -> Found {
        if round.readings.all(USABLE).is_some() {
            return Found::default();
        }
        let Some(dirs) = round.readings.all("kafka.log_dir.offline") else {
            return Found::default();
        };
        let online = dirs.iter().filter(|(_, offline)| *offline == 0.0);
        let dirs: Vec<_> = online.filter_map(|(labels, _)| labels.get("log_dir")).collect();
        let pid = round.readings.value("jvm.process.id").map(|pid| pid as u32);
        let stale = |(at, known)| known != pid || round.at.since(at) >= ROUTES_LAST;
        if self.routed.is_none_or(stale) || !self.routes.keys().eq(&dirs) {
            self.routes = mounts::routes(Path::new("/proc"), pid, &dirs);
            self.routed = Some((round.at, pid));
        }

        let (mut spaces, mut warnings) = (Vec::new(), Vec::new());
        for (dir, measured) in self.measure(Route::measure) {
            match measured {
                Ok(space) => spaces.push((dir, space)),
                Err(why) => warnings
                    .push(format!("cannot read the space of log dir {}: {why}", printable(&dir))),
            }
        }
        let coverage = if warnings.is_empty() { Coverage::Complete } else { Coverage::Partial };
        Found { warnings, ..space_readings(round, coverage, &spaces) }
    }

    fn measure(
        &mut self,
        how: impl Fn(&Route) -> Measured + Send + Sync + 'static,
    ) -> Vec<(String, Measured)> {
        // An answer that came late is too old to use.
        self.hung.retain(|_, answer| answer.try_recv() == Err(TryRecvError::Empty));
        let (how, mut asked) = (Arc::new(how), BTreeMap::new());
        let free = self.routes.iter().filter(|(dir, _)| !self.hung.contains_key(*dir));
        for (dir, route) in free.take(MAX_THREADS.saturating_sub(self.hung.len())) {
            let (how, route, (reply, answer)) = (how.clone(), route.clone(), mpsc::sync_channel(1));
            // If no thread can be had, the closed channel says so.
            let _ =
                thread::Builder::new().name("disk".into()).spawn(move || reply.send(how(&route)));
            asked.insert(dir, answer);
        }
        let deadline = Instant::now() + PATIENCE;
        let mut wait = |dir: &String| {
            let answer = asked.remove(dir).ok_or(HUNG)?;
            match answer.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(measured) => measured,
                Err(RecvTimeoutError::Disconnected) => {
                    Err("the agent cannot start a thread; raise its TasksMax".into())
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.hung.insert(dir.clone(), answer);
                    Err(HUNG.into())
                }
            }
        };
        self.routes.keys().map(|dir| (dir.clone(), wait(dir))).collect()
    }
}

pub(crate) fn space_readings(round: Round, coverage: Coverage, dirs: &[(String, Space)]) -> Found {
    let reading = |name, figure: fn(&Space) -> u64| {
        let values = dirs
            .iter()
            .map(|(dir, space)| (Labels::new([("log_dir", &**dir)]), figure(space) as f64));
        Reading::new(round.catalog.metric(name), coverage, values)
    };
    Found::from_iter([
        reading(USABLE, |space| space.usable),
        reading(CAPACITY, |space| space.capacity),
    ])
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use super::*;

    #[test]
    fn a_hung_mount_holds_one_thread_and_no_other_dir() {
        static MOUNT: Mutex<()> = Mutex::new(());
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        fn how(route: &Route) -> Measured {
            if *route == Route::Unverified("/hung".into()) {
                CALLS.fetch_add(1, SeqCst);
                drop(MOUNT.lock());
            }
            Ok(Space { usable: 1, capacity: 2 })
        }
        let routes = ["/hung", "/well"].map(|dir| (dir.into(), Route::Unverified(dir.into())));
        let mut disks = Disks { routes: routes.into(), ..Disks::default() };
        let mut rounds_until = |wanted: [bool; 2]| {
            let deadline = Instant::now() + Duration::from_secs(60);
            while !disks.measure(how).iter().map(|(_, space)| space.is_ok()).eq(wanted) {
                assert!(Instant::now() < deadline, "never read as {wanted:?}");
            }
        };

        let stuck = MOUNT.lock().unwrap();
        (0..20).for_each(|_| rounds_until([false, true]));
        assert_eq!(CALLS.load(SeqCst), 1);
        drop(stuck);
        rounds_until([true, true]);
    }
}
