use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::Subcommand;

use super::{Ask, complain};
use crate::{
    alert::maintenance::{LONGEST, MaintenanceRequest, MaintenanceResult},
    config::units::parse_duration,
    daemon::control::{self, MaintenanceAnswer, RightAnswer, RightRequest, RightState},
    model::{Health, Maintenance},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Mute what is caused only by this broker being away, and with [cluster] take the right to stop
    #[command(after_help = "Exit codes: 0 started, 1 an error, 2 not safe to stop, 3 cannot tell")]
    Start {
        /// How long the broker may be away, such as 30m; up to 24h
        #[arg(long = "for", value_name = "TIME", value_parser = length)]
        length: Duration,
        /// Tell the other operators why, in up to 200 characters
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: Option<String>,
        /// Accept an outage of the topics that match; may be given several times
        #[arg(long, value_name = "GLOB")]
        except: Vec<String>,
        /// Start even if it is not safe to stop; the other agents still learn of it
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        ask: Ask,
    },
    /// End the maintenance and free the right to stop, once the broker is back in sync
    End {
        /// How long the other agents' findings may take to clear
        #[arg(long, value_name = "TIME", default_value = "2m", value_parser = at_most_a_day)]
        grace: Duration,
        #[command(flatten)]
        ask: Ask,
    },
}

impl Command {
    pub(super) fn ask(&self) -> &Ask {
        let (Self::Start { ask, .. } | Self::End { ask, .. }) = self;
        ask
    }
}

pub(super) fn run(socket: &Path, command: &Command) -> anyhow::Result<ExitCode> {
    let (request, right) = match command {
        Command::Start { length, reason, except, force, .. } => (
            MaintenanceRequest::Start { length: *length },
            RightRequest { force: *force, reason: reason.clone(), except: except.clone() },
        ),
        Command::End { grace, .. } => {
            (MaintenanceRequest::End { grace: *grace }, RightRequest::default())
        }
    };
    let answer = control::maintenance(socket, request, right)?;
    command.ask().output.print(&answer, lines)?;
    for error in &answer.result.errors {
        complain(error);
    }
    Ok(match answer.right.map(|right| right.state) {
        Some(RightState::Refused) => ExitCode::from(Health::Critical as u8),
        Some(RightState::Unknown) => ExitCode::from(Health::Unknown as u8),
        _ if answer.result.errors.is_empty() => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}

pub(super) fn describe(maintenance: &Maintenance) -> String {
    let Maintenance { until, ended, silenced_until, .. } = maintenance;
    match ended {
        None => format!("under maintenance until {until}"),
        Some(ended) => format!("maintenance ended at {ended}; grace until {silenced_until}"),
    }
}

fn lines(MaintenanceAnswer { result, right }: &MaintenanceAnswer) -> Vec<String> {
    let MaintenanceResult { maintenance, silenced, errors } = result;
    let mut lines = vec![maintenance.as_ref().map_or("not under maintenance".into(), describe)];
    lines.extend(silenced.iter().map(|name| format!("updated the alertmanager at {name}")));
    let has_started = maintenance.is_some_and(|it| it.ended.is_none());
    if let Some(right) = right {
        lines.extend(right_lines(right, maintenance.and_then(|it| it.broker)));
    } else if has_started && silenced.is_empty() && errors.is_empty() {
        lines.push("no route has alertmanager_urls, so the other agents are not muted".into());
    }
    lines
}

fn right_lines(right: &RightAnswer, node: Option<i32>) -> Vec<String> {
    let RightAnswer { state, summary, reasons, warnings, holders } = right;
    let mut lines = match state {
        RightState::Granted | RightState::Forced | RightState::Freed => vec![summary.clone()],
        RightState::NotRecorded => vec![format!("warning: {summary}")],
        // Their summary is among the errors.
        RightState::Refused | RightState::Unknown => vec!["the right to stop is refused".into()],
        RightState::NotFreed | RightState::NotHeld => Vec::new(),
    };
    lines.extend(reasons.iter().map(|reason| format!("  {reason}")));
    lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    if *state == RightState::Forced {
        let others = holders.iter().filter(|lease| Some(lease.node_id) != node);
        lines.extend(others.map(|lease| format!("  warning: {}", lease.describe())));
    }
    lines
}

fn reason(text: &str) -> anyhow::Result<String> {
    ensure!(text.chars().count() <= 200, "may have at most 200 characters");
    Ok(text.into())
}

fn at_most_a_day(text: &str) -> anyhow::Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(time <= LONGEST, "may be at most 24h");
    Ok(time)
}

fn length(text: &str) -> anyhow::Result<Duration> {
    let time = at_most_a_day(text)?;
    ensure!(time.as_secs() > 0, "must be 1s or more");
    Ok(time)
}
