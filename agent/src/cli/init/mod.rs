//! Writes a working config for a broker on this host.
//!
//! It asks no question and restarts nothing. [`plan`] decides, [`write`] makes all of the files
//! or none, and [`live`] starts JMX in the running broker. The only file that it ever replaces is
//! a config with open JMX, in [`earlier`].

mod broker_log;
mod earlier;
mod jmx;
mod listeners;
mod live;
mod log_dirs;
mod next_start;
mod pki;
mod plan;
pub(super) mod sidecar;
pub(super) mod trial;
mod units;
mod write;

use std::path::{self, Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use earlier::EarlierConfig;
use jmx::Unusable;
use live::Access;
use plan::{JmxStart, Plan, PlannedFile, Situation, Step};

use super::{
    Output,
    host::{self, Account, Broker, Interrupt},
};
use crate::series::WallTime;

#[derive(Args, Default)]
pub(super) struct Options {
    /// The broker's process; needed if several run here
    #[arg(long, help_heading = BROKER)]
    pid: Option<u32>,
    /// Read this server.properties, and look for no process
    #[arg(long, value_name = "FILE", help_heading = BROKER)]
    #[arg(conflicts_with = "pid", requires = "broker_user")]
    properties: Option<PathBuf>,
    /// The user that the broker runs as [default: that of its process]
    #[arg(long, value_name = "USER", help_heading = BROKER)]
    broker_user: Option<String>,
    /// Where the broker's JMX files go [default: /etc/brokerguard-jmx]
    #[arg(long, value_name = "DIR", help_heading = BROKER)]
    broker_dir: Option<PathBuf>,
    /// The listener for the agent [default: one that fits, and is meant for clients]
    #[arg(long, value_name = "NAME", help_heading = BROKER)]
    listener: Option<String>,
    /// The agent's TLS and login for that listener, as Kafka's tools take them
    #[arg(long, value_name = "FILE", help_heading = BROKER)]
    client_properties: Option<PathBuf>,

    #[command(flatten, next_help_heading = "JMX")]
    jmx: jmx::Options,

    /// The user that the agent runs as [default: brokerguard]
    #[arg(long, value_name = "USER", help_heading = AGENT)]
    agent_user: Option<String>,
    /// The OpenTelemetry collector [default: the agent's OTEL_* variables decide]
    #[arg(long, value_name = "URL", help_heading = AGENT)]
    otlp_endpoint: Option<reqwest::Url>,
    /// An Alertmanager to notify of findings; may be given several times
    #[arg(long, value_name = "URL", help_heading = AGENT)]
    alertmanager: Vec<reqwest::Url>,

    /// Write nothing; print the config, with the rest as comments
    #[arg(long, help_heading = OUTPUT)]
    print: bool,
    #[command(flatten, next_help_heading = OUTPUT)]
    output: Output,
}

const BROKER: &str = "The broker";
const AGENT: &str = "The agent";
const OUTPUT: &str = "Output";

pub(super) fn run(config: &Path, options: &Options) -> anyhow::Result<()> {
    let mut broker = match &options.properties {
        Some(file) => Broker::from_file(file)?,
        None => Broker::find(Path::new("/proc"), options.pid)?,
    };
    let config = path::absolute(config)?;
    let caller = Account::current()?;
    let earlier = if options.print { None } else { EarlierConfig::find(&config, &options.jmx)? };
    // A signal must not leave the broker between two sets of JMX settings.
    let interrupt = Interrupt::catch()?;
    let access = live::approach(&mut broker, options, &interrupt)?;
    let situation = Situation {
        config: &config,
        caller: &caller.name,
        now: WallTime::now().to_steady(),
        id: &format!("{:016x}", fastrand::u64(..)),
        start: if matches!(access, Access::Open(_)) { JmxStart::Attach } else { JmxStart::Flags },
        earlier: earlier.as_ref(),
    };
    let mut plan = Plan::new(&broker, options, &situation).map_err(with_way_out)?;
    if let Some(earlier) = &earlier {
        earlier.check_is_for(&broker)?;
    }
    if let Access::Closed(why) = &access {
        plan.notes.insert(0, format!("JMX cannot be started without a restart: {why}."));
    }
    check_ports(&mut plan, &broker, options)?;
    if options.print {
        return Ok(options.output.print(&plan, preview)?);
    }
    if plan.attach && !options.jmx.new_jmx {
        live::check_for_readers(&broker, earlier.as_ref())?;
    }
    let agent = account(&plan.agent_user, "create that user, or use --agent-user")?;
    let brokers = match (&broker.account, &options.broker_user) {
        (Some(own), None) => own.clone(),
        _ => account(&plan.broker_user, "correct --broker-user")?,
    };
    write::all(&plan, &write::Users { caller, agent, broker: brokers }, || {
        ensure!(!interrupt.has_come(), "interrupted");
        match &access {
            Access::Open(jvm) if plan.attach => live::start(jvm, &broker, &plan),
            // The broker keeps its JMX, so the new config is right at once.
            _ if plan.broker_dir.is_none() => Ok(live::put_config_in_place(&plan)?),
            _ => Ok(()),
        }
    })?;
    if !plan.waits_for_restart() {
        for entry in plan.files.iter_mut().filter(|entry| entry.path == plan.written_path) {
            entry.path.clone_from(&plan.config_path);
        }
    }
    Ok(options.output.print(&plan, |plan| summary(plan, ["Wrote", "Started"]))?)
}

fn with_way_out(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Unusable::NeedsAccess(_)) => {
            anyhow!("{error}, or replace the settings with --new-jmx")
        }
        Some(Unusable::NotLoopback(_)) => anyhow!("{error}; use --new-jmx"),
        Some(_) => anyhow!("{error}; remove --keep-jmx"),
        None => error,
    }
}

fn check_ports(plan: &mut Plan, broker: &Broker, options: &Options) -> anyhow::Result<()> {
    // A JVM that cannot have its JMX port does not start.
    if let Some(port) = plan.new_port
        && !broker.has_own_network
        && host::listening(port).is_ok_and(|addresses| !addresses.is_empty())
        && !is_attached_jmx(broker, port)
    {
        // A preview may run as a user who cannot tell that the port is the broker's own.
        if options.jmx.jmx_port.is_none() && !options.print {
            bail!("port {port} is in use; choose one with --jmx-port");
        }
        plan.note(format!("Port {port} is in use. If the broker is not using it, free it first."));
    }
    if let Some(port) = plan.kafka_port
        && broker.process.is_some()
        && !broker.has_own_network
        && host::listening(port).is_ok_and(|addresses| addresses.is_empty())
    {
        plan.note(format!(
            "Nothing listens on port {port}, the port of kafka.bootstrap. Either the broker is still starting, or its listeners were changed in the file after it started. Check kafka.bootstrap."
        ));
    }
    Ok(())
}

/// Whether an earlier attach opened `port`, which is then free at the broker's next start.
/// Only another attach could ask the JVM, so this goes by what `/proc` shows.
fn is_attached_jmx(broker: &Broker, port: u16) -> bool {
    let Some(process) = &broker.process else { return false };
    // Another thing in the broker that has this port, such as an exporter, has it again at a start.
    let number = port.to_string();
    let names_it = |text: &str| text.split(|c: char| !c.is_ascii_digit()).any(|it| it == number);
    let is_configured = broker.get("listeners").is_some_and(names_it)
        || process.jvm_flags().iter().any(|flag| names_it(flag));
    !is_configured
        && host::count_threads(&process.folder, "Attach Listener") > 0
        && host::listens_alone_on_loopback(&process.folder, port)
}

fn account(user: &str, fix: &str) -> anyhow::Result<Account> {
    Account::named(user).with_context(|| format!("there is no user {user:?}; {fix}"))
}

fn summary(plan: &Plan, [wrote, started]: [&str; 2]) -> Vec<String> {
    let mut lines = plan.found.clone();
    lines.extend([String::new(), format!("{wrote}:")]);
    let width = plan.files.iter().map(|entry| plan.user(entry.owner).len()).max().unwrap_or(0);
    lines.extend(plan.files.iter().map(|PlannedFile { path, owner, mode, .. }| {
        format!("  {mode:04o} {:width$}  {}", plan.user(*owner), path.display())
    }));
    if plan.attach {
        let text = format!("{started} secure JMX in the running broker. It needs no restart.");
        lines.extend([String::new(), text]);
    }
    lines.extend(numbered("Next:", &plan.steps));
    lines.extend(numbered("Optional:", &plan.optional_steps));
    if !plan.notes.is_empty() {
        lines.extend([String::new(), "Note:".into()]);
        lines.extend(plan.notes.iter().flat_map(|note| host::wrapped(note, "  - ")));
    }
    lines
}

fn numbered(heading: &str, steps: &[Step]) -> Vec<String> {
    let mut lines = if steps.is_empty() { Vec::new() } else { vec![String::new(), heading.into()] };
    for (number, step) in (1..).zip(steps) {
        lines.extend(host::wrapped(&step.text, &format!("  {number}. ")));
        lines.extend(step.command.iter().map(|command| format!("       {command}")));
    }
    lines
}

/// The preview is valid TOML, so that it can be saved as it is.
fn preview(plan: &Plan) -> Vec<String> {
    let mut rest = summary(plan, ["Would write", "Would start"]);
    for entry in plan.files.iter().filter(|entry| entry.owner != plan::Owner::Agent) {
        if entry.path != plan.config_path
            && let Some(text) = entry.content.public()
        {
            rest.extend([String::new(), format!("{}:", entry.path.display())]);
            rest.extend(text.lines().map(|line| format!("  {line}")));
        }
    }
    let rest = rest.iter().map(|line| format!("# {line}").trim_end().to_owned());
    plan.config.lines().chain([""]).map(String::from).chain(rest).collect()
}

#[cfg(test)]
mod tests;
