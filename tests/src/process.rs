//! Child processes that cannot outlive this one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Output, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
};

pub use rustix::process::Signal;
use rustix::process::{
    Pid, Resource, Rlimit, WaitId, WaitIdOptions, getpid, getppid, getrlimit, kill_process,
    prlimit, set_parent_process_death_signal, waitid,
};
use serde_json::Value;

use crate::{locked, wait, wait_for};

/// A running program, which is killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    log: Arc<Log>,
}

impl Process {
    /// Appends the program's output and errors to the file `log`.
    pub fn spawn(command: Command, log: &Path) -> Self {
        Self::start(command, log, |command, log| {
            command.stdin(Stdio::null()).stdout(log);
        })
    }

    /// Only the program's errors go to `log`.
    pub fn spawn_piped(command: Command, log: &Path) -> (Self, ChildStdin, ChildStdout) {
        let process = Self::start(command, log, |command, _| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
        });
        let mut child = locked(&process.child);
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("two pipes");
        drop(child);
        (process, input, output)
    }

    fn start(mut command: Command, path: &Path, connect: fn(&mut Command, File)) -> Self {
        let open = || File::options().create(true).append(true).open(path).expect("a log file");
        let start = open().metadata().map_or(0, |file| file.len() as usize);
        connect(command.stderr(open()), open());
        let log = Arc::new(Log { path: path.to_owned(), start });
        wait::show_on_timeout(&log);
        Self { child: Mutex::new(spawn(command)), log }
    }

    pub fn pid(&self) -> u32 {
        locked(&self.child).id()
    }

    /// Its resident bytes without mapped files, which the kernel takes and gives as it pleases.
    pub fn own_memory(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("a process");
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("RssAnon");
        line.trim_end_matches("kB").trim().parse::<f64>().expect("a number") * 1024.0
    }

    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("a process").count() as u64
    }

    /// Sets its soft limit on descriptors. `None` is the hard limit, which a JVM starts with.
    pub fn limit_descriptors(&self, most: Option<u64>) {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let limit = Rlimit { current: most.or(maximum), maximum };
        let pid = Pid::from_child(&locked(&self.child));
        prlimit(Some(pid), Resource::Nofile, limit).expect("a limit on a child process");
    }

    /// What this run of the program has logged.
    pub fn log(&self) -> String {
        self.log.text()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        locked(&self.child).try_wait().expect("the state of a child process")
    }

    /// Does nothing once the program has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = locked(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&child), signal).expect("a signal to a child process");
        }
    }

    /// Like an endless garbage collection: its ports stay open, and nothing answers.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        // The signal reaches one thread, and the others run on until that one is scheduled.
        wait_for("the process to freeze", || {
            let pid = WaitId::Pid(Pid::from_child(&locked(&self.child)));
            waitid(pid, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
                .expect("a running process")
        });
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for(&format!("the writer of {} to exit", self.log.path.display()), || {
            self.exit_status()
        })
    }

    /// Sends SIGTERM, and waits for the program to end.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Fails at once if the program ends without logging `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in {}", self.log.path.display()), || {
            let (status, found) = (self.exit_status(), self.log().contains(text));
            if let (Some(status), false) = (status, found) {
                panic!("{status} before logging {text:?}\n{}", self.log.tail());
            }
            found
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = locked(&self.child);
        let _ = child.kill().and_then(|()| child.wait());
    }
}

pub(crate) struct Log {
    path: PathBuf,
    /// Earlier runs wrote what comes before.
    start: usize,
}

impl Log {
    fn text(&self) -> String {
        let bytes = fs::read(&self.path).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(self.start..).unwrap_or_default()).into()
    }

    pub(crate) fn tail(&self) -> String {
        format!("--- {}\n{}", self.path.display(), tail(&self.text()))
    }
}

pub(crate) fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].iter().map(|line| format!("{line:.300}\n")).collect()
}

/// Runs a program to its end, and returns its output. It must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let mut command = std::mem::replace(command, Command::new(&program));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let done = spawn(command).wait_with_output().expect("the output of a child process");
    let [output, errors] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        done.status.success(),
        "{program:?}: {}\n{}{}",
        done.status,
        tail(&output),
        tail(&errors)
    );
    output.into()
}

/// What a command printed with `--json`.
pub fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

pub fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// The kernel kills a child when the *thread* that spawned it ends, so one thread spawns them all.
/// A child joins that thread's network namespace, so each namespace has its own.
fn spawn(mut command: Command) -> Child {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNERS: Mutex<BTreeMap<PathBuf, mpsc::Sender<Request>>> = Mutex::new(BTreeMap::new());
    let start = || {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    };
    let namespace = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    let spawner = locked(&SPAWNERS).entry(namespace).or_insert_with(start).clone();
    die_with_this_process(&mut command);
    let (program, (reply, spawned)) = (command.get_program().to_owned(), mpsc::channel());
    spawner.send((command, reply)).expect("the spawning thread");
    spawned.recv().expect("the spawning thread").unwrap_or_else(|error| {
        panic!("cannot run {program:?}: {error}; scripts/setup installs what the lab needs")
    })
}

#[expect(unsafe_code)]
fn die_with_this_process(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec, `arm` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}
