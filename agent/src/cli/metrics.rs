use std::path::Path;

use clap::Args;

use super::{Ask, complain};
use crate::daemon::control::{self, Current};

#[derive(Args)]
pub(super) struct Options {
    /// Only the series whose name matches, such as 'kafka.topic.*'
    #[arg(default_value = "*", hide_default_value = true)]
    glob: String,
    #[command(flatten)]
    pub ask: Ask,
}

pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<()> {
    let series = control::metrics(socket, &options.glob)?;
    if series.is_empty() && !options.ask.output.json {
        complain(&format!("no series that matches {:?} has a value now", options.glob));
    }
    let line = |Current { name, labels, value }: &Current| format!("{name}{labels} {value}");
    Ok(options.ask.output.print(&series, |series| series.iter().map(line).collect())?)
}
