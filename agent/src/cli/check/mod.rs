//! A verdict as an exit code: of the node's health, or for a rolling restart.

mod health;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use clap::Args;
use health::LocalRounds;
use serde::Serialize;

use super::{Ask, complain};
use crate::{
    config::{self, Config, units::parse_duration},
    daemon::{Setup, control},
    engine::Health,
    restart::{self, Answer, Gate, Loads},
};

/// A gate reads the metadata of the whole cluster, so a long wait asks less often.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Exit codes: 0 ok, 1 warning, 2 critical, 3 unknown")]
pub(super) struct Options {
    /// Ask only whether min ISR and the quorum would hold without this node
    #[arg(long, conflicts_with = "ready")]
    safe_to_stop: bool,
    /// Ask about all the brokers of this rack, in place of this node
    #[arg(long, value_name = "RACK", requires = "safe_to_stop", conflicts_with = "ready")]
    rack: Option<String>,
    /// Accept an outage of the topics that match; may be given several times
    #[arg(long, value_name = "GLOB", requires = "safe_to_stop", conflicts_with = "ready")]
    except: Vec<String>,
    /// Ask only whether this node is back in every ISR, with its metadata caught up
    #[arg(long)]
    ready: bool,
    /// Ask again until the verdict is ok, for at most this long [default if given bare: 10m]
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "10m")]
    #[arg(value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    ask: Ask,
}

#[derive(Serialize)]
struct CheckOutput {
    #[serde(flatten)]
    answer: Answer,
    /// `agent`, or `broker` if no agent runs.
    source: &'static str,
}

struct Checker<'a> {
    gate: Option<Gate>,
    socket: PathBuf,
    /// None if only a socket was named.
    config: Option<&'a Path>,
    local_rounds: Option<LocalRounds>,
}

pub(super) fn run(path: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let mut checker = Checker::new(path, options)?;
    let limit = options.wait.unwrap_or_default();
    let started = Instant::now();
    let mut last_reason = None;
    let report = loop {
        let report = checker.ask()?;
        let left = limit.saturating_sub(started.elapsed());
        if report.answer.verdict == Health::Ok || left.is_zero() {
            break report;
        }
        let reason = report.answer.reasons.first().unwrap_or(&report.answer.summary);
        if last_reason.as_ref() != Some(reason) {
            last_reason = Some(reason.clone());
            complain(&format!("waiting: {reason}"));
        }
        thread::sleep((started.elapsed() / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE).min(left));
    };
    // Exit code 1 is a verdict here, so it cannot stand for a failure to print.
    let _ = options.ask.output.print(&report, lines);
    Ok(ExitCode::from(report.answer.verdict as u8))
}

impl<'a> Checker<'a> {
    fn new(path: &'a Path, options: &Options) -> Result<Self, config::Error> {
        let except = options.except.clone();
        let stop = options.safe_to_stop.then(|| match options.rack.clone() {
            Some(rack) => Gate::RackSafeToStop { rack, except },
            None => Gate::SafeToStop { except },
        });
        let (socket, config) = match &options.ask.socket {
            Some(socket) => (socket.clone(), None),
            None => (Config::load_usable(path)?.socket, Some(path)),
        };
        let gate = stop.or(options.ready.then_some(Gate::Ready));
        Ok(Self { gate, socket, config, local_rounds: None })
    }

    fn ask(&mut self) -> Result<CheckOutput, config::Error> {
        let asked = match &self.gate {
            Some(gate) => control::check(&self.socket, gate),
            None => control::status(&self.socket).map(|status| health::of(&status)),
        };
        let (answer, source) = match (asked, self.config) {
            (Err(error), Some(path)) if error.is_not_running() => {
                (self.read_the_broker(path)?, "broker")
            }
            (asked, _) => (asked.unwrap_or_else(Answer::unknown), "agent"),
        };
        Ok(CheckOutput { answer, source })
    }

    fn read_the_broker(&mut self, path: &Path) -> Result<Answer, config::Error> {
        if let Some(gate) = &self.gate {
            return Ok(restart::ask(&Config::load_usable(path)?, gate, &Loads::new()));
        }
        let local_rounds = match self.local_rounds.take() {
            Some(local_rounds) => Ok(local_rounds),
            None => LocalRounds::start(Setup::with_usable_parts(Config::load_usable(path)?)?),
        };
        Ok(local_rounds.map_or_else(Answer::unknown, |local_rounds| {
            self.local_rounds.insert(local_rounds).check()
        }))
    }
}

fn lines(CheckOutput { answer, .. }: &CheckOutput) -> Vec<String> {
    let head = format!("{}: {}", answer.verdict.to_string().to_uppercase(), answer.summary);
    let reasons = answer.reasons.iter().map(|reason| format!("  {reason}"));
    let warnings = answer.warnings.iter().map(|warning| format!("  warning: {warning}"));
    [head].into_iter().chain(reasons).chain(warnings).collect()
}
