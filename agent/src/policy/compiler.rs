//! Turns a component into machine code, in a child process.
//!
//! wasmtime's limits apply only to running code. Compiling a hostile file can hang, panic or take
//! all memory, and even a fair one leaves hundreds of megabytes behind in the allocator.

use std::{
    env, fs,
    io::{self, Read, Write},
    iter,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::{
    limits,
    sandbox::{ENGINE, bounded},
};

const HIDDEN_ARGUMENT: &str = "__compile-plugin";
/// The child's exit code when the component is at fault.
const REFUSED: i32 = 65;
const POLL: Duration = Duration::from_millis(100);

static THIS_PROGRAM_COMPILES: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`. In the child it compiles and exits; otherwise it returns at once.
/// A program that never calls it, such as a test, compiles in its own process.
pub fn compile_child_main() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != HIDDEN_ARGUMENT) {
        THIS_PROGRAM_COMPILES.store(true, Ordering::Relaxed);
        return;
    }
    let memory = arguments.next().and_then(|bytes| bytes.to_str()?.parse().ok());
    let (complaint, code) = match serve(memory.unwrap_or(limits::COMPILE_MEMORY)) {
        Ok(Ok(())) => process::exit(0),
        Ok(Err(refusal)) => (refusal, REFUSED),
        Err(error) => (error.to_string(), 1),
    };
    eprintln!("{complaint}");
    process::exit(code);
}

fn serve(memory: u64) -> io::Result<Result<(), String>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, most) in [(Resource::Data, memory), (Resource::Core, 0)] {
        let most = rustix::process::getrlimit(resource).maximum.map_or(most, |set| set.min(most));
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    // If the host runs short, this process is the one to lose. Not every sandbox lets it say so.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    match precompile(&wasm) {
        Ok(code) => io::stdout().write_all(&code).and_then(|()| io::stdout().flush()).map(Ok),
        Err(refusal) => Ok(Err(refusal)),
    }
}

fn precompile(wasm: &[u8]) -> Result<Vec<u8>, String> {
    ENGINE
        .precompile_component(wasm)
        .map_err(|error| bounded(&format!("it is damaged, or not all written yet: {error:#}")))
}

#[derive(Clone, Debug)]
pub struct Compiler {
    /// A build of this same source. With none, compilation is in this process, with no limits.
    pub program: Option<PathBuf>,
    pub max_time: Duration,
    pub max_memory: u64,
}

impl Default for Compiler {
    fn default() -> Self {
        // This path leads to the running program even after an upgrade has replaced its file.
        let program =
            THIS_PROGRAM_COMPILES.load(Ordering::Relaxed).then(|| "/proc/self/exe".into());
        Self { program, max_time: limits::COMPILE_TIME, max_memory: limits::COMPILE_MEMORY }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    pub reason: String,
    /// The machine is at fault, not the file.
    pub may_pass: bool,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, may_pass: false }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { reason: format!("cannot run the compiler: {error}"), may_pass: true }
    }
}

impl Compiler {
    /// Gives up as soon as `is_wanted` says no.
    pub(super) fn compile(
        &self,
        wasm: &[u8],
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Vec<u8>, Failure> {
        match wasm {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => Err(
                "it is a core module, not a component; build it with `brokerguard plugin build`"
                    .to_owned(),
            )?,
            [0, b'a', b's', b'm', ..] => {}
            [] => Err("it is empty".to_owned())?,
            _ => Err("it is not WebAssembly".to_owned())?,
        }
        let Some(program) = &self.program else { return Ok(precompile(wasm)?) };
        let mut child = Command::new(program)
            .arg0("brokerguard")
            .args([HIDDEN_ARGUMENT, &self.max_memory.to_string()])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all are piped")
        };

        // The child reads everything before it writes, and its complaint fits in the pipe.
        let talk = move || -> io::Result<(Vec<u8>, Vec<u8>)> {
            // A child that dies early shows that in its status.
            let _ = stdin.write_all(wasm);
            drop(stdin);
            let (mut code, mut complaint) = (Vec::new(), Vec::new());
            stdout.take(self.max_memory).read_to_end(&mut code)?;
            stderr.take(limits::TEXT_BYTES as u64).read_to_end(&mut complaint)?;
            Ok((code, complaint))
        };
        let (done, finished) = mpsc::sync_channel(1);
        let heard = thread::scope(|scope| {
            let talking = thread::Builder::new().spawn_scoped(scope, move || done.send(talk()));
            let started = Instant::now();
            let left = || self.max_time.checked_sub(started.elapsed()).filter(|_| is_wanted());
            let hear = |left: Duration| finished.recv_timeout(left.min(POLL)).ok();
            let heard = talking.map(|_| iter::from_fn(left).find_map(hear));
            if !matches!(heard, Ok(Some(Ok(_)))) {
                let _ = child.kill();
            }
            heard
        });
        let status = child.wait()?;

        let Some(heard) = heard? else {
            let time = humantime::format_duration(self.max_time);
            return Err(format!("compiling it took longer than {time}").into());
        };
        let (code, complaint) = heard?;
        let complaint = String::from_utf8_lossy(&complaint);
        let complaint =
            bounded(complaint.lines().find(|line| !line.is_empty()).unwrap_or_default());
        match status.code() {
            Some(0) => Ok(code),
            Some(REFUSED) => Err(complaint.into()),
            _ if complaint.contains("memory") => {
                Err(format!("compiling it took more than {}", ByteSize(self.max_memory)).into())
            }
            _ => Err(Failure {
                reason: format!("the compiler failed ({status}) {complaint}").trim_end().into(),
                may_pass: true,
            }),
        }
    }
}
