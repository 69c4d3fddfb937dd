//! The command line: a module for each command.

mod actions;
mod alerts;
mod check;
mod doctor;
mod host;
mod init;
mod maintenance;
mod manual;
mod metrics;
mod plugin;
mod record;
mod reload;
mod run;
mod status;
mod top;
mod validate;
mod view;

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
    /// Find the broker on this host, and write a config and what secures its JMX
    Init(Box<init::Options>),
    /// Try every link of the set-up, and audit the broker's JMX
    Doctor(doctor::Options),
    /// Run the agent until SIGTERM; SIGHUP reloads its config
    Run {
        /// The form of the log; by default `journal` under systemd, else `text`
        #[arg(long, value_name = "FORM")]
        log_format: Option<daemon::log::Format>,
    },
    /// Have the running agent read its config and plugins again, and say what it made of them
    Reload(reload::Options),
    /// Show what the running agent sees
    Status(status::Options),
    /// Show the same as a live screen
    Top(status::Options),
    /// Give a verdict as the exit code: of health, or for a rolling restart
    Check(check::Options),
    /// Show the running agent's current series
    Metrics(metrics::Options),
    /// Check the config, the files that it names and the plugins, without connecting to anything
    Validate(validate::Options),
    /// See and steer remediation
    #[command(subcommand)]
    Actions(actions::Command),
    /// Try the alert routes
    #[command(subcommand)]
    Alerts(alerts::Command),
    /// Announce that this broker is about to be away, or is back
    #[command(subcommand)]
    Maintenance(maintenance::Command),
    /// Write, build, test and inspect policies
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Write what the running agent sees to a file, for `plugin replay`
    Record(record::Options),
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
#[derive(Args)]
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
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        complain(&format!("{error:#}"));
        match () {
            () if error.is::<config::Error>() => EX_CONFIG.into(),
            () if error.is::<Unanswered>() => EX_UNAVAILABLE.into(),
            () => ExitCode::FAILURE,
        }
    })
}

impl Cli {
    fn run(&self) -> anyhow::Result<ExitCode> {
        match &self.command {
            Command::Run { log_format } => return Ok(run::run(&self.config, *log_format)),
            Command::Reload(options) => return reload::run(&self.socket(&options.ask)?, options),
            Command::Status(options) => status::run(&self.socket(&options.ask)?, options)?,
            Command::Top(options) => top::run(&self.socket(&options.ask)?, options)?,
            Command::Metrics(options) => metrics::run(&self.socket(&options.ask)?, options)?,
            Command::Completions { shell } => manual::completions(*shell)?,
            Command::Man => manual::man()?,
            Command::Plugin(command) => return command.run(&self.config),
            Command::Record(options) => record::run(&self.socket(&options.ask)?, options)?,
            Command::Validate(options) => return validate::run(&self.config, options),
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
            .map_or_else(|| Config::load(&self.config).map(|config| config.socket), Ok)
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

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "brokerguard: {}", printable(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_has_gone_away_is_no_error_and_a_full_disk_is() {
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
