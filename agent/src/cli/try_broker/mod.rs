//! Shows a running broker's health with no config, and then removes all that it added.
//!
//! It is `init` into a temporary folder, an agent on that config, and `top`. That config allows
//! no action, and has no route and no export. Each thing that is added has a value here, whose
//! drop removes it.

mod agent;

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::Path,
    process::{self, ExitCode},
};

use agent::TrialAgent;
use anyhow::{Context, bail};
use clap::Args;
use tempfile::TempDir;

use super::{
    Ask, Output,
    attach::{self, Jvm, Settings},
    complain,
    host::{Broker, Credentials, Interrupt},
    init::trial,
    status, top,
};
use crate::{collect::OneShotSession, config, series::WallTime};

/// Not `TMPDIR`, which the broker's user may be unable to enter.
const TMP: &str = "/tmp";
const FOLDER_PREFIX: &str = "brokerguard-";
/// Rates need this many.
const ROUNDS_FOR_A_VERDICT: u64 = 3;
/// What a shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub(super) struct Options {
    /// The broker's process; needed if several run here
    #[arg(long)]
    pid: Option<u32>,
    /// Leave nothing out to fit the screen
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: trial::Options,
    /// Run as the child process of another `try`
    #[arg(long, hide = true)]
    be_agent: bool,
}

pub(super) fn run(config_path: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    if options.be_agent {
        return agent::serve(config_path);
    }
    let mut broker = Broker::find(Path::new("/proc"), options.pid)?;
    let interrupt = Interrupt::catch()?;
    if broker.has_own_network {
        join_network(&broker)?;
        broker.has_own_network = false;
    }
    let jvm = attach_if_needed(&mut broker, &options.access, &interrupt)?;

    remove_abandoned_folders();
    let id = format!("{}{}-{:08x}", attach::TRIAL, process::id(), fastrand::u32(..));
    let folder = make_folder(&id).context("cannot make a folder in /tmp")?;
    let trial = trial::write(folder.path(), &id, &broker, &options.access)?;
    let _jmx = match jvm.as_ref().zip(trial.broker_dir.as_deref()) {
        Some((jvm, files)) => Some(TrialJmx::start(jvm, files)?),
        None => None,
    };
    let mut agent = TrialAgent::start(&trial.config, &trial.agent)?;

    let is_live = status::has_screen() && !options.output.json;
    if is_live {
        complain("loading the policies; this takes a few seconds");
    }
    if !trial.has_listener {
        complain(
            "every Kafka listener needs TLS or a login, so consumer lag is not shown; give --client-properties",
        );
    }
    if !agent.wait_for_rounds(if is_live { 1 } else { ROUNDS_FOR_A_VERDICT }, &interrupt)? {
        return Ok(INTERRUPTED.into());
    }
    let ask = Ask { output: Output { json: options.output.json }, socket: None };
    let view = status::Options { all: options.all || !is_live, cluster: false, ask };
    let user = Credentials { uid: trial.agent.uid, gid: trial.agent.gid, groups: Vec::new() };
    user.act(|| top::run(&agent.socket, &view))??;
    if is_live {
        complain("to keep watching this broker, run `sudo brokerguard init`");
    }
    Ok(ExitCode::SUCCESS)
}

/// A JMX port that the broker's flags open is used as it is, with no attach.
fn attach_if_needed(
    broker: &mut Broker,
    access: &trial::Options,
    interrupt: &Interrupt,
) -> anyhow::Result<Option<Jvm>> {
    let flags = &broker.jmx;
    if let Some(port) = flags.port()
        && (flags.is_on("ssl") || access.has_jmx_access() || answers_in_plaintext(port))
    {
        return Ok(None);
    }
    let opened = attach::wait_until_started(broker, interrupt);
    let jvm = match opened.and_then(|jvm| jvm.connect().map(|()| jvm)) {
        Ok(jvm) => jvm,
        Err(error) if error.is_temporary() => bail!(error),
        Err(_) if flags.port().is_some() => return Ok(None),
        Err(error @ attach::Error::NotPermitted) => bail!(error),
        Err(error) => bail!(
            "{error}. This broker needs a restart with the flags that `brokerguard init` prints"
        ),
    };
    match attach::jmx_in_force(&jvm, broker)? {
        Some(flags) => broker.jmx = flags,
        None => broker.jmx.remove_port(),
    }
    Ok(Some(jvm))
}

/// An earlier `init` may have replaced the port that the flags describe.
fn answers_in_plaintext(port: u16) -> bool {
    let address = ([127, 0, 0, 1], port).into();
    let jmx = config::Jmx { address, insecure: true, ..Default::default() };
    OneShotSession::open(&jmx, WallTime::now().to_steady()).is_ok()
}

/// The agent connects only to loopback. Children of this thread are in that network too.
#[allow(unsafe_code)]
fn join_network(broker: &Broker) -> anyhow::Result<()> {
    let process = broker.process.as_ref().context("the broker has exited")?;
    let joined = File::open(process.folder.join("ns/net")).and_then(|network| {
        // SAFETY: the call takes no pointer, and the descriptor is open until it returns.
        let result = unsafe { libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    });
    joined.context("the broker has its own network, as in a container; run this with sudo")
}

/// The broker's user can pass through it, and can change only its own folders in it.
fn make_folder(id: &str) -> io::Result<TempDir> {
    let name = format!("{FOLDER_PREFIX}{id}");
    let mode = Permissions::from_mode(0o711);
    let mut builder = tempfile::Builder::new();
    let folder = builder.prefix(&name).rand_bytes(0).permissions(mode.clone()).tempdir_in(TMP)?;
    // The umask may have closed it.
    fs::set_permissions(&folder, mode).map(|()| folder)
}

/// SIGKILL leaves one behind.
fn remove_abandoned_folders() {
    for entry in fs::read_dir(TMP).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(FOLDER_PREFIX));
        let Some(pid) = id.and_then(attach::process_of_trial) else { continue };
        let is_own =
            entry.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
        if is_own && !attach::is_running(pid) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A JMX port that was opened for the trial.
struct TrialJmx<'a> {
    jvm: &'a Jvm,
    id: String,
}

impl<'a> TrialJmx<'a> {
    fn start(jvm: &'a Jvm, files: &Path) -> anyhow::Result<Self> {
        let settings = Settings::read(files)?;
        match jvm.start_jmx(&settings, None) {
            Ok(()) => Ok(Self { jvm, id: settings.id }),
            Err(error) => {
                // A start that got no answer may still happen.
                if matches!(error, attach::Error::NoAnswer) {
                    let _ = jvm.stop_jmx(&settings.id);
                }
                Err(error).context("cannot start JMX in the broker")
            }
        }
    }
}

impl Drop for TrialJmx<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.jvm.stop_jmx(&self.id) {
            complain(&format!(
                "the JMX port of this trial may still be open, though nobody can log in to it: {error}. The next `try` or `init` closes it"
            ));
        }
    }
}
