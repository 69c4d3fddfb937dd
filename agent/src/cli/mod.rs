//! The command line: a module for each command.

mod actions;
mod alerts;
mod attach;
mod check;
mod doctor;
mod host;
mod init;
mod maintenance;
mod manual;
mod metrics;
mod past;
mod ping;
mod plugin;
mod precompile;
mod record;
mod reload;
mod report;
mod run;
mod runbook;
mod serve_log_dirs;
mod status;
mod top;
mod try_broker;
mod validate;
mod view;
mod why;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, FromArgMatches, Parser, Subcommand};
pub use manual::command;
use serde::Serialize;

use crate::{
    config::{self, Config},
    daemon::{self, control::Unanswered},
    model::text::printable,
    policy,
};

/// From sysexits.h. The monitoring plugins' 1 to 3 are kept for verdicts.
const EX_USAGE: u8 = 64;
const EX_UNAVAILABLE: u8 = 69;
const EX_CONFIG: u8 = 78;

/// Watches a Kafka broker over JMX, pushes OTLP, and runs sandboxed WASM policies.
#[derive(Parser)]
#[command(name = "brokerguard", version)]
struct Cli {
    /// The config file
    #[arg(long, short, global = true, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a running broker's health now, with no config and no restart
    Try(try_broker::Options),
    /// Find the broker on this host, then write a config and the files that secure its JMX
    Init(Box<init::Options>),
    /// Test every connection that the agent needs, and check that the broker's JMX is secure
    Doctor(doctor::Options),
    /// Run the agent until SIGTERM; SIGHUP reloads its config
    Run {
        /// The form of the log; by default `journal` under systemd, else `text`
        #[arg(long, value_name = "FORM")]
        log_format: Option<daemon::log::Format>,
        /// The least severe line that is logged; `debug` shows the debug lines of plugins
        #[arg(long, value_name = "LEVEL", value_enum, default_value_t)]
        log_level: daemon::log::LogLevel,
    },
    /// Make the running agent read its config and plugins again, and show the result
    Reload(reload::Options),
    /// Show what the running agent sees, or what it saw at an earlier time
    Status(status::Command),
    /// Show the status as a live screen
    Top(status::Options),
    /// Explain the last incident: what changed, what followed, and how it ended
    Why(why::Options),
    /// Write one page with the timeline and the plots of an incident, for a post-mortem
    Report(report::Options),
    /// Check the node's health, or a step of a rolling restart; the exit code is the answer
    Check(check::Options),
    /// Succeed if the agent itself works, whatever the broker does; for a container's probes
    Ping(Ask),
    /// Show the running agent's current series
    Metrics(metrics::Options),
    /// Check the config, the files that it names and the plugins, without connecting to anything
    Validate(validate::Options),
    /// List, approve, pause and undo actions
    #[command(subcommand)]
    Actions(actions::Command),
    /// Test the alert routes
    #[command(subcommand)]
    Alerts(alerts::Command),
    /// Print what a built-in rule's finding means, and what to do about it
    Runbook { rule: String },
    /// Mute this broker's alerts during planned work, or end the muting
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    /// Write, test, sign and ship policies
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Write what the agent sees, or what it saw, to a file, for `plugin replay`
    Record(record::Options),
    /// Start the secure JMX that `init` set up, in a broker that has been restarted
    Attach(attach::Options),
    /// Run as the broker's user, to list the log dirs that the agent may not read
    ServeLogDirs(serve_log_dirs::Options),
    /// Compile the built-in policies ahead of time, as the packages do, for a quick first start
    Precompile(precompile::Options),
    /// Print the completion script for a shell
    Completions { shell: manual::Shell },
    /// Print the man page
    Man,
}

#[derive(Args, Default)]
struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// For a command that asks the running agent.
#[derive(Args, Default)]
struct Ask {
    #[command(flatten)]
    output: Output,
    /// The agent's control socket; the config is then not read
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    policy::compile_child_main();
    let cli = match manual::command().try_get_matches().and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return ExitCode::from(if message.use_stderr() { EX_USAGE } else { 0 });
        }
    };
    cli.run().unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        complain(&format!("{error:#}"));
        if error.is::<config::Error>() {
            EX_CONFIG.into()
        } else if error.is::<Unanswered>() {
            EX_UNAVAILABLE.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

impl Cli {
    fn run(&self) -> anyhow::Result<ExitCode> {
        match &self.command {
            Command::Run { log_format, log_level } => {
                return Ok(run::run(&self.config, *log_format, *log_level));
            }
            Command::Reload(options) => return reload::run(&self.socket(&options.ask)?, options),
            Command::Status(command) => match command.at {
                Some(when) => status::run_at(&self.config, when, command)?,
                None => status::run(&self.socket(&command.options.ask)?, &command.options)?,
            },
            Command::Top(options) => top::run(&self.socket(&options.ask)?, options)?,
            Command::Ping(ask) => ping::run(&self.socket(ask)?, &ask.output)?,
            Command::Metrics(options) => metrics::run(&self.socket(&options.ask)?, options)?,
            Command::Precompile(options) => precompile::run(options)?,
            Command::Completions { shell } => manual::completions(*shell)?,
            Command::Attach(options) => attach::run(options)?,
            Command::ServeLogDirs(options) => serve_log_dirs::run(options)?,
            Command::Runbook { rule } => runbook::run(rule)?,
            Command::Man => manual::man()?,
            Command::Plugin(command) => return command.run(&self.config, |ask| self.socket(ask)),
            Command::Record(options) => match options.since {
                Some(since) => record::run_since(&self.config, since, options)?,
                None => record::run(&self.socket(&options.ask)?, options)?,
            },
            Command::Validate(options) => return validate::run(&self.config, options),
            Command::Try(options) => return try_broker::run(&self.config, options),
            Command::Why(options) => return why::run(&self.config, options),
            Command::Report(options) => return report::run(&self.config, options),
            Command::Init(options) => init::run(&self.config, options)?,
            Command::Doctor(options) => return doctor::run(&self.config, options),
            Command::Check(options) => return check::run(&self.config, options),
            Command::Actions(command) => return actions::run(&self.config, command),
            Command::Alerts(command) => return alerts::run(&self.config, command),
            Command::Maintenance(command) => {
                return maintenance::run(&self.socket(command.ask())?, command);
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn socket(&self, ask: &Ask) -> Result<PathBuf, config::Error> {
        ask.socket
            .clone()
            .map_or_else(|| Config::load_usable(&self.config).map(|config| config.socket), Ok)
    }
}

impl Output {
    /// Prints `report` as JSON, or as the lines that `lines` makes of it. A reader that has gone
    /// away is no error, so that it changes no exit code.
    fn print<T: Serialize>(
        &self,
        report: &T,
        lines: impl FnOnce(&T) -> Vec<String>,
    ) -> io::Result<()> {
        self.print_to(io::stdout().lock(), report, lines)
    }

    fn print_to<T: Serialize>(
        &self,
        out: impl Write,
        report: &T,
        lines: impl FnOnce(&T) -> Vec<String>,
    ) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        let written = if self.json {
            let written = serde_json::to_writer_pretty(&mut out, report);
            written.map_err(io::Error::from).and_then(|()| writeln!(out))
        } else {
            lines(report).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}

/// Prints what `validate` or `reload` found.
fn complain_of(errors: &[String], warnings: &[String]) {
    for error in errors {
        complain(error);
    }
    for warning in warnings {
        complain(&format!("warning: {warning}"));
    }
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "brokerguard: {}", printable(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_closed_pipe_is_ignored_when_printing() {
        let report = "x".repeat(1 << 20);
        for output in [Output { json: true }, Output { json: false }] {
            let print = |out: &mut dyn Write| output.print_to(out, &report, |it| vec![it.clone()]);
            let (reader, mut pipe) = io::pipe().unwrap();
            drop(reader);
            print(&mut pipe).unwrap();
            assert!(print(&mut &mut [0_u8; 10][..]).is_err());
        }
    }
}
