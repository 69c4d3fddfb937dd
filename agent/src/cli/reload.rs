use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::Args;

use super::{Ask, EX_CONFIG, complain_of};
use crate::{config::units::parse_duration, daemon::control};

#[derive(Args)]
pub(super) struct Options {
    /// How long to wait for the result; a large plugin takes a while to compile
    #[arg(long, value_name = "TIME", default_value = "6m", value_parser = parse_duration)]
    wait: Duration,
    #[command(flatten)]
    pub ask: Ask,
}

pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let reloaded = control::reload(socket, options.wait)?.with_context(|| {
        let wait = humantime::format_duration(options.wait);
        format!("the reload is still running after {wait}; see `brokerguard status`")
    })?;
    let output = &options.ask.output;
    let is_complete = reloaded.errors.is_empty();
    if !output.json {
        complain_of(&reloaded.errors, &reloaded.warnings);
    }
    let success = format!("reloaded. Policies: {}", reloaded.policies.join(", "));
    output.print(&reloaded, |_| if is_complete { vec![success] } else { Vec::new() })?;
    Ok(if is_complete { ExitCode::SUCCESS } else { EX_CONFIG.into() })
}
