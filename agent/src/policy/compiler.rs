//! Turns a component into machine code, in a child process.
//!
//! wasmtime's limits apply only to running code. Compiling a hostile file can hang, panic or take
//! all memory, and even a normal one leaves hundreds of megabytes behind in the allocator.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, Output, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use smart_default::SmartDefault;

use super::{LoadError, Result, limits, sandbox::ENGINE};

const HIDDEN_ARGUMENT: &str = "__compile-plugin";
/// The child's exit code when the component is at fault.
const REFUSED: i32 = 65;
const POLL: Duration = Duration::from_millis(10);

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
    let Err(error) = serve(memory.unwrap_or(limits::COMPILE_MEMORY)) else { process::exit(0) };
    eprintln!("{error:#}");
    process::exit(if error.is::<io::Error>() { 1 } else { REFUSED });
}

fn serve(memory: u64) -> wasmtime::Result<()> {
    limit_this_process(memory)?;
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    io::stdout().write_all(&ENGINE.precompile_component(&wasm)?)?;
    Ok(io::stdout().flush()?)
}

fn limit_this_process(memory: u64) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, most) in [(Resource::Data, memory), (Resource::Core, 0)] {
        let most = rustix::process::getrlimit(resource).maximum.map_or(most, |set| set.min(most));
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    // If the host runs out of memory, it should end this process first. Some sandboxes forbid this.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

/// A compilation gives up as soon as this returns false.
pub(super) type IsWanted<'a> = &'a dyn Fn() -> bool;

#[derive(Clone, Debug, SmartDefault)]
pub struct Compiler {
    /// It must be a build of this same source. With none, this process compiles, with no limits.
    /// The default leads to the running program even after an upgrade has replaced its file.
    #[default(THIS_PROGRAM_COMPILES.load(Ordering::Relaxed).then(|| "/proc/self/exe".into()))]
    pub program: Option<PathBuf>,
    #[default(limits::COMPILE_TIME)]
    pub max_time: Duration,
    #[default(limits::COMPILE_MEMORY)]
    pub max_memory: u64,
}

impl Compiler {
    pub(super) fn compile(&self, wasm: &[u8], is_wanted: IsWanted) -> Result<Vec<u8>> {
        match wasm {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(LoadError::CoreModule),
            [0, b'a', b's', b'm', ..] => {}
            [] => return Err(LoadError::Empty),
            _ => return Err(LoadError::NotWebAssembly),
        }
        let Some(program) = &self.program else {
            let code = ENGINE.precompile_component(wasm);
            return code.map_err(|error| LoadError::Damaged(format!("{error:#}")));
        };
        let Output { status, stdout, stderr } = self.run_child(program, wasm, is_wanted)?;
        let stderr = String::from_utf8_lossy(&stderr);
        let message = stderr.lines().find(|line| !line.is_empty()).unwrap_or_default();
        match status.code() {
            Some(0) => Ok(stdout),
            Some(REFUSED) => Err(LoadError::Damaged(message.into())),
            _ if message.contains("memory") => Err(LoadError::CompileOutOfMemory(self.max_memory)),
            _ => Err(LoadError::CompilerCrashed(status, message.into())),
        }
    }

    fn run_child(&self, program: &Path, wasm: &[u8], is_wanted: IsWanted) -> Result<Output> {
        let unavailable = |error: io::Error| LoadError::CompilerUnavailable(error.to_string());
        let mut child = Command::new(program)
            .arg0("brokerguard")
            .args([HIDDEN_ARGUMENT, &self.max_memory.to_string()])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(unavailable)?;
        let mut input = child.stdin.take().expect("it is piped");
        let output = child.stdout.take().expect("it is piped");
        let errors = child.stderr.take().expect("it is piped");

        // The child reads everything before it writes, and its error message fits in the pipe.
        let exchange = move || -> io::Result<(Vec<u8>, Vec<u8>)> {
            // A child that dies early shows that in its status.
            let _ = input.write_all(wasm);
            drop(input);
            let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
            output.take(self.max_memory).read_to_end(&mut stdout)?;
            errors.take(limits::TEXT_BYTES as u64).read_to_end(&mut stderr)?;
            Ok((stdout, stderr))
        };
        let printed = thread::scope(|scope| {
            let job = thread::Builder::new().spawn_scoped(scope, exchange).map_err(unavailable);
            let printed = job.and_then(|job| {
                let deadline = Instant::now() + self.max_time;
                while !job.is_finished() {
                    if Instant::now() > deadline || !is_wanted() {
                        return Err(LoadError::CompileTimedOut(self.max_time));
                    }
                    thread::sleep(POLL);
                }
                job.join().expect("the exchange does not panic").map_err(unavailable)
            });
            if printed.is_err() {
                let _ = child.kill();
            }
            printed
        });
        let status = child.wait().map_err(unavailable)?;
        printed.map(|(stdout, stderr)| Output { status, stdout, stderr })
    }
}
