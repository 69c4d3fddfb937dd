use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::Args;

use super::{Ask, EX_CONFIG, complain};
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
        format!("the reload has not ended after {wait}, and goes on; see `brokerguard status`")
    })?;
    let (output, whole) = (&options.ask.output, reloaded.errors.is_empty());
    if !output.json {
        reloaded.errors.iter().for_each(|error| complain(error));
        reloaded.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    }
    let verdict = format!("reloaded. Policies: {}", reloaded.policies.join(", "));
    output.print(&reloaded, |_| whole.then_some(verdict).into_iter().collect())?;
    Ok(if whole { ExitCode::SUCCESS } else { EX_CONFIG.into() })
}
