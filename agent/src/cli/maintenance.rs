use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::Subcommand;

use super::{Ask, complain};
use crate::{
    alert::maintenance::{LONGEST, MaintenanceRequest, MaintenanceResult},
    config::units::parse_duration,
    daemon::control,
    model::Maintenance,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Mute, across the fleet, what is caused only by this broker being away
    Start {
        /// How long the broker may be away, such as 30m; up to 24h
        #[arg(long = "for", value_name = "TIME", value_parser = length)]
        length: Duration,
        #[command(flatten)]
        ask: Ask,
    },
    /// End the maintenance, once the broker is back in sync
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
    let request = match *command {
        Command::Start { length, .. } => MaintenanceRequest::Start { length },
        Command::End { grace, .. } => MaintenanceRequest::End { grace },
    };
    let report = control::maintenance(socket, request)?;
    command.ask().output.print(&report, lines)?;
    for error in &report.errors {
        complain(error);
    }
    Ok(if report.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn describe(maintenance: &Maintenance) -> String {
    let Maintenance { until, ended, silenced_until, .. } = maintenance;
    match ended {
        None => format!("under maintenance until {until}"),
        Some(ended) => format!("maintenance ended at {ended}; grace until {silenced_until}"),
    }
}

fn lines(MaintenanceResult { maintenance, silenced, errors }: &MaintenanceResult) -> Vec<String> {
    let Some(maintenance) = maintenance else { return vec!["not under maintenance".into()] };
    let mut lines = vec![describe(maintenance)];
    lines.extend(silenced.iter().map(|name| format!("updated the alertmanager at {name}")));
    if silenced.is_empty() && errors.is_empty() && maintenance.ended.is_none() {
        lines.push("no route has alertmanager_urls, so the other agents are not muted".into());
    }
    lines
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
