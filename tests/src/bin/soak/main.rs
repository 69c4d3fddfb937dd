//! Real agents under an hour of faults. `scripts/soak` runs it, and `docs/testing.md` has the method.

mod faults;
mod judge;
mod rig;
mod sample;
mod schedule;

use std::{
    fs::{self, File},
    io::Write,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use brokerguard_lab::progress;
use clap::Parser;
use judge::Verdict;
use rig::Rig;
use schedule::Schedule;

/// Runs three agents beside real brokers under a schedule of faults, and fails if one leaks, gets
/// stuck or leaves an action behind.
#[derive(Parser)]
#[command(name = "scripts/soak")]
struct Options {
    /// How long faults are injected; a short run may fail for having seen too little
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=43_200))]
    minutes: u64,
    /// The agent to run, in place of a release build of this checkout
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// Chooses the order, the victims and the lengths of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Gets the samples and the faults as they happen, then the agents' logs and the result
    #[arg(long, value_name = "FOLDER", default_value = "target/soak")]
    out: PathBuf,
}

fn main() -> ExitCode {
    let options = Options::parse();
    // Whoever catches a panic of the lab tells of it.
    panic::set_hook(Box::new(|_| ()));
    match caught(|| soak(&options)) {
        Ok(verdict) => {
            print!("{verdict}");
            if verdict.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            progress(error);
            ExitCode::FAILURE
        }
    }
}

fn soak(Options { minutes, binary, seed, out }: &Options) -> Verdict {
    assert!(binary.is_file(), "--binary: {} is not a file", binary.display());
    let (events, rows) = (create(out, "faults.log"), create(out, "samples.csv"));
    append(&rows, sample::HEADING);
    let rig = Rig::start(binary);
    progress(format_args!("{minutes} minutes of faults; follow them in {}", out.display()));

    let (started, is_over) = (Instant::now(), AtomicBool::new(false));
    let schedule = Schedule { rig: &rig, started, length: Duration::from_mins(*minutes), events };
    let (samples, attempts) = thread::scope(|scope| {
        let (rows, is_over, schedule) = (&rows, &is_over, &schedule);
        let samplers = Vec::from_iter(
            rig.hosts()
                .map(|host| scope.spawn(move || sample::follow(host, started, rows, is_over))),
        );
        let mut random = fastrand::Rng::with_seed(*seed);
        let lanes = faults::LANES.each_ref().map(|lane| {
            let random = random.fork();
            scope.spawn(move || schedule.run(lane, random))
        });
        let attempts = lanes.map(|lane| lane.join().unwrap_or_default()).concat();
        is_over.store(true, Ordering::Relaxed);
        let samples = samplers.into_iter().map(|sampler| sampler.join().unwrap_or_default());
        (Vec::from_iter(samples), attempts)
    });

    let mut verdict = Verdict::default();
    verdict.of_samples(&samples);
    verdict.of_faults(faults::names(), &attempts);
    verdict.of_the_end(caught(|| rig.finish()).flatten());
    for host in rig.hosts() {
        append(&create(out, &format!("agent-{}.log", host.node.id)), host.agent.log());
    }
    append(&create(out, "result.txt"), &verdict);
    verdict
}

/// The lab panics when a part does not do as it is told, which must not end the hour.
fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("the lab failed").to_owned()
    })
}

fn create(folder: &Path, name: &str) -> File {
    fs::create_dir_all(folder)
        .and_then(|()| File::create(folder.join(name)))
        .unwrap_or_else(|error| panic!("--out: {}: {error}", folder.display()))
}

/// In one write, since threads share the file.
fn append(mut file: &File, line: impl std::fmt::Display) {
    if let Err(error) = file.write_all(format!("{line}\n").as_bytes()) {
        progress(format_args!("cannot write to --out: {error}"));
    }
}
