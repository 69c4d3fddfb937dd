//! What the kernel's scheduler tells: how the host's CPUs were used, and who waited for one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{kernel::number, mounts::read_proc_file, totals::Totals};
use crate::{
    collect::{Round, SourceOutput},
    series::{Labels, Reading, Timestamp},
};

const CPU_TIME: &str = "system.cpu.time";
const WAITING: &str = "kafka.request_thread.cpu.waiting";
const ANSWER_TIME: &str = "jvm.answer.time";

/// The kernel keeps 15 bytes of a name. Handlers and network threads both begin with these.
const REQUEST_THREAD: &str = "data-plane-kafk";
const MAX_THREADS: usize = 2_000;

/// The columns of the first line of `/proc/stat`. The time of guests is part of the first two.
const MODES: [(&str, &[usize]); 3] =
    [("busy", &[0, 1, 2, 5, 6]), ("idle", &[3, 4]), ("steal", &[7])];

#[derive(Default)]
pub(super) struct Scheduler {
    totals: Totals,
    /// How long each request thread had waited in all, if the last round was asked for that.
    waits: Option<(Timestamp, BTreeMap<PathBuf, Duration>)>,
}

impl Scheduler {
    /// `process` is the node's folder under `proc`.
    pub(super) fn read(
        &mut self,
        round: &Round,
        proc: &Path,
        process: Option<&Path>,
    ) -> SourceOutput {
        let process = process.filter(|_| !round.wanted.requests(WAITING).is_empty());
        self.cpu_time(round, proc).into_iter().chain(self.waiting(round, process)).collect()
    }

    fn cpu_time(&mut self, round: &Round, proc: &Path) -> Option<Reading> {
        let mut line = String::new();
        BufReader::new(File::open(proc.join("stat")).ok()?).read_line(&mut line).ok()?;
        let columns = line.strip_prefix("cpu ")?.split_whitespace().map(number);
        let ticks: Vec<u64> = columns.collect::<Option<_>>()?;
        let mut reading = round.absent(CPU_TIME);
        for (mode, columns) in MODES {
            let mut total = 0_u64;
            for &column in columns {
                total = total.saturating_add(*ticks.get(column)?);
            }
            let labels = Labels::new([("mode", mode)]);
            let gained = self.totals.increase(CPU_TIME, &labels, "", total);
            reading.values.push((labels, gained / rustix::param::clock_ticks_per_second() as f64));
        }
        Some(reading)
    }

    fn waiting(&mut self, round: &Round, process: Option<&Path>) -> Option<Reading> {
        let earlier = self.waits.take();
        let threads = fs::read_dir(process?.join("task")).ok()?.flatten().take(MAX_THREADS);
        let waits = threads
            .map(|thread| thread.path())
            .filter(|thread| read_proc_file(&thread.join("comm")).starts_with(REQUEST_THREAD))
            .filter_map(|thread| cpu_wait(&thread).map(|wait| (thread, wait)));
        let (_, waits) = self.waits.insert((round.at, waits.collect()));

        let (then, before) = earlier?;
        let gains =
            waits.iter().filter_map(|(thread, wait)| wait.checked_sub(*before.get(thread)?));
        let waited = gains.reduce(Duration::saturating_add)?;
        let threads = waited.div_duration_f64(round.at.since(then));
        threads.is_finite().then(|| round.single(WAITING, threads))
    }
}

/// Times a call to the JVM. An agent that is short of CPU must not make the JVM look slow.
pub(in crate::collect) struct AnswerTimer {
    own_wait: Duration,
    started: Instant,
}

impl AnswerTimer {
    pub(in crate::collect) fn start() -> Self {
        Self { own_wait: own_cpu_wait(), started: Instant::now() }
    }

    /// Call it on the thread that started it.
    pub(in crate::collect) fn stop(self, round: &mut Round) {
        round.readings.insert(round.single(ANSWER_TIME, self.elapsed().as_secs_f64()));
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed().saturating_sub(own_cpu_wait().saturating_sub(self.own_wait))
    }
}

fn own_cpu_wait() -> Duration {
    cpu_wait(Path::new("/proc/thread-self")).unwrap_or_default()
}

/// Returns how long a thread has been ready to run without a CPU, in its whole life.
fn cpu_wait(thread: &Path) -> Option<Duration> {
    number(read_proc_file(&thread.join("schedstat")).split(' ').nth(1)?).map(Duration::from_nanos)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::{host::evidence::write_file, round::FakeRound};

    #[test]
    fn stolen_time_is_apart_from_busy_and_idle_time() {
        let proc = tempfile::tempdir().unwrap();
        let (mut scheduler, mut fake) = (Scheduler::default(), FakeRound::default());
        for ticks in ["1 1 1 1 1 1 1 1 1 1", "101 1 201 401 101 1 101 301 51 1"] {
            write_file(proc.path(), "stat", &format!("cpu  {ticks}\ncpu0 9\n"));
            fake.run(|round| scheduler.read(round, proc.path(), None));
        }
        let seen = ["busy", "idle", "steal"].map(|mode| fake.value(CPU_TIME, &[("mode", mode)]));
        assert_eq!(seen, [4.0, 5.0, 3.0].map(Some));

        write_file(proc.path(), "stat", "cpu  1 2 3\n");
        fake.run(|round| scheduler.read(round, proc.path(), None));
        assert!(fake.values(CPU_TIME).is_empty());
    }

    #[test]
    fn only_request_threads_count_and_only_between_two_rounds_in_a_row() {
        let process = tempfile::tempdir().unwrap();
        let (mut scheduler, mut fake) = (Scheduler::default(), FakeRound::default());
        let rounds = [(10, true), (15, true), (20, false), (90, true)];
        let seen = rounds.map(|(seconds, is_requested)| {
            for (id, name) in [(7, "java"), (8, REQUEST_THREAD), (9, REQUEST_THREAD)] {
                let figures = format!("5 {seconds}000000000 3\n");
                write_file(process.path(), &format!("task/{id}/comm"), &format!("{name}\n"));
                write_file(process.path(), &format!("task/{id}/schedstat"), &figures);
            }
            let process = is_requested.then(|| process.path());
            fake.run(|round| scheduler.waiting(round, process).into_iter().collect());
            fake.value(WAITING, &[])
        });
        assert_eq!(seen, [None, Some(1.0), None, None]);
    }

    #[test]
    fn the_agents_own_wait_for_a_cpu_is_not_the_jvms_time() {
        let waited = cpu_wait(Path::new("/proc/thread-self")).unwrap();
        let timer = AnswerTimer { own_wait: Duration::ZERO, started: Instant::now() };
        assert!(timer.elapsed() <= timer.started.elapsed().saturating_sub(waited));
    }
}
