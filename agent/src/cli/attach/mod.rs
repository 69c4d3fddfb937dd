//! Starts JMX in a running broker, through the JVM's attach mechanism.
//!
//! [`readiness`] decides whether that is safe, [`jvm`] speaks the protocol, and [`management`]
//! has the commands for JMX. `init` and `try` use them too. The broker's own start depends on
//! none of this, so no mistake here can keep it from starting.

mod error;
mod handle;
mod jvm;
mod management;
mod readiness;
mod settings;
mod watch;

use std::{
    path::{self, Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use clap::Args;
pub(super) use error::{Error, Result};
pub(super) use jvm::Jvm;
use rustix::process::{getegid, geteuid};
pub(super) use settings::{MANAGEMENT_FILE, Settings, is_plain_path};

use super::{
    Output,
    host::{self, Broker, Interrupt, JmxFlags},
    init,
};
use crate::{config::Config, daemon::log};

/// They are outside the agent's folder and Kafka's, so that they survive removing the agent and
/// upgrading Kafka. A broker whose flags name them does not start without them.
pub(super) const BROKER_DIR: &str = "/etc/brokerguard-jmx";
/// The id of the settings of `try` goes on with its process id.
pub(super) const TRIAL: &str = "try-";
const STARTS_WITHIN: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(super) struct Options {
    /// Keep running, and do it after every start of the broker
    #[arg(long)]
    watch: bool,
    /// The broker's process [default: the one that init wrote the files for]
    #[arg(long, conflicts_with = "watch")]
    pid: Option<u32>,
    /// In a pod: make the JMX files for its one broker, and put the agent's in this folder
    #[arg(long, value_name = "DIR", requires = "watch")]
    agent_dir: Option<PathBuf>,
    /// The port for those files [default: 9999]
    #[arg(long, value_name = "PORT", requires = "agent_dir")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    jmx_port: Option<u16>,
    /// The broker's JMX files, as init wrote them
    #[arg(value_name = "DIR", default_value = BROKER_DIR)]
    folder: PathBuf,
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    let folder = PathBuf::from_iter(path::absolute(&options.folder)?.components());
    if let Some(agent_dir) = &options.agent_dir {
        ensure!(
            Settings::read(&folder).ok().is_none_or(|it| it.are_a_sidecars()),
            "{} has the files that init wrote; remove --agent-dir, or name another folder",
            folder.display()
        );
        init::sidecar::write(&folder, agent_dir, options.jmx_port)?;
    }
    let settings = Settings::read(&folder)?;
    if options.watch {
        log::start(None, log::LogLevel::Info);
        watch::forever(&folder);
    }
    let broker = match options.pid {
        Some(_) => Broker::find(Path::new("/proc"), options.pid)?,
        None => find_broker(&settings)?.context(
            "the broker that these files are for does not run; start it, or name it with --pid",
        )?,
    };
    ensure!(
        settings.is_owned_by(&broker),
        "the files in {} do not belong to the broker's user; correct --pid",
        folder.display()
    );
    let interrupt = Interrupt::catch()?;
    wait_until_started(&broker, &interrupt)?;
    Ok(Output::default().print(&start(&settings, &broker)?, |outcome| vec![outcome.clone()])?)
}

/// For an agent whose config has `jmx.attach`. A config that is wrong is the daemon's to report.
pub(super) fn watch_in_background(config: &Path) {
    let Ok(Config { jmx, .. }) = Config::load_usable(config) else { return };
    let folder = jmx.broker_settings_file.as_deref().and_then(Path::parent);
    if let Some(folder) = folder.filter(|_| jmx.attach).map(PathBuf::from) {
        let watcher = thread::Builder::new().name("attach".into());
        if let Err(error) = watcher.spawn::<_, ()>(move || watch::forever(&folder)) {
            tracing::error!("cannot start the thread for jmx.attach: {error}");
        }
    }
}

/// Returns the broker's JVM once it may be attached to. This does not touch it.
pub(super) fn wait_until_started(broker: &Broker, interrupt: &Interrupt) -> Result<Jvm> {
    let jvm = Jvm::open(broker.process.as_ref().ok_or(Error::Gone)?)?;
    let began = Instant::now();
    loop {
        match jvm.check() {
            Err(Error::Starting) if began.elapsed() < STARTS_WITHIN && !interrupt.has_come() => {
                thread::sleep(LOOK_EVERY);
            }
            checked => return checked.map(|()| jvm),
        }
    }
}

/// The JMX port that the broker has now. One that a killed `try` left behind is closed first.
pub(super) fn jmx_in_force(jvm: &Jvm, broker: &Broker) -> anyhow::Result<Option<JmxFlags>> {
    let in_force = jvm.jmx(&broker.jmx_at_start)?;
    let id = in_force.as_ref().and_then(Settings::id_in);
    let Some((id, pid)) = id.zip(id.and_then(process_of_trial)) else { return Ok(in_force) };
    if is_running(pid) {
        bail!("`brokerguard try` is watching this broker, as process {pid}; quit it first");
    }
    jvm.stop_jmx(id)?;
    Ok(None)
}

/// The process of `try` that made the settings with this `id`.
pub(super) fn process_of_trial(id: &str) -> Option<u32> {
    id.strip_prefix(TRIAL)?.split('-').next()?.parse().ok()
}

/// A process that has exited, and has not been waited for, has no command line.
pub(super) fn is_running(pid: u32) -> bool {
    let folder = Path::new("/proc").join(pid.to_string());
    let words = host::words(&folder.join("cmdline")).unwrap_or_default();
    words.iter().any(|word| word == "try")
}

fn find_broker(settings: &Settings) -> anyhow::Result<Option<Broker>> {
    let mut brokers = Broker::all(Path::new("/proc"))?;
    brokers.retain(|broker| settings.are_for(broker));
    ensure!(
        brokers.len() < 2,
        "several brokers here have the same user, node id and paths; run `brokerguard attach --pid PID`"
    );
    if brokers.is_empty() && settings.are_a_sidecars() {
        check_user()?;
    }
    Ok(brokers.pop())
}

/// A sidecar with another user than the broker's would wait for it in silence.
fn check_user() -> anyhow::Result<()> {
    let own = (geteuid().as_raw(), getegid().as_raw());
    for host::Process { user, .. } in host::processes(Path::new("/proc"))? {
        ensure!(
            (user.uid, user.gid) == own,
            "the broker runs as user {} and group {}; give this container the same runAsUser and runAsGroup",
            user.uid,
            user.gid
        );
    }
    Ok(())
}

/// Returns a sentence that says what was done.
fn start(settings: &Settings, broker: &Broker) -> anyhow::Result<String> {
    let process = broker.process.as_ref().ok_or(Error::Gone)?;
    let has_it = format!("process {} already has this JMX", process.pid);
    if settings.are_in(&broker.jmx_at_start) {
        return Ok(has_it);
    }
    let jvm = Jvm::open(process)?;
    jvm.connect()?;
    let earlier = jmx_in_force(&jvm, broker)?;
    match &earlier {
        Some(flags) if settings.are_in(flags) => return Ok(has_it),
        Some(flags) if !settings.may_replace(flags) && settings.are_a_sidecars() => bail!(
            "the broker already has JMX on port {}, and a JVM has only one; remove JMX_PORT, its JMX flags, or Strimzi's jmxOptions",
            flags.get("port").unwrap_or_default()
        ),
        Some(flags) if !settings.may_replace(flags) => bail!(
            "the broker has JMX on port {}, which it did not have when init ran; remove its JMX flags, or move the config and {} away and run `brokerguard init`",
            flags.get("port").unwrap_or_default(),
            settings.folder.display()
        ),
        _ => {}
    }
    match jvm.start_jmx(settings, earlier.as_ref()) {
        // Java 8 cannot say that an earlier attach has started it.
        Err(Error::AlreadyStarted) => Ok(format!("process {} already has JMX", process.pid)),
        started => Ok(started.map(|()| format!("started secure JMX in process {}", process.pid))?),
    }
}
