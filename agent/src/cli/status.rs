use std::{
    env,
    io::{self, IsTerminal, Write},
    path::Path,
    time::Duration,
};

use anyhow::bail;
use clap::Args;
use ratatui::{
    backend::IntoCrossterm,
    crossterm::terminal,
    style::Stylize,
    text::{Line, Span},
};

use super::{
    Ask,
    past::{self, Coverage, StateDir},
    view::{Extent, View, ViewOptions},
};
use crate::{
    daemon::{Status, control},
    timeline::{When, utc},
};

const USUAL_SCREEN: (usize, usize) = (80, 24);
/// The line that says what was left out, and the shell's next prompt.
const KEPT_FREE: usize = 2;

#[derive(Args)]
#[command(mut_arg("state_dir", |arg| arg.requires("at")))]
pub(super) struct Command {
    /// From history, at this time: 2h, 22:59 or "2026-12-30 22:59". UTC, unless you add an offset
    #[arg(long, value_name = "TIME", conflicts_with_all = ["socket", "cluster"])]
    pub at: Option<When>,
    #[command(flatten)]
    history: StateDir,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args, Default)]
pub(super) struct Options {
    /// Leave nothing out to fit the screen
    #[arg(long, short)]
    pub all: bool,
    /// Show every node of the cluster, and not only this one
    #[arg(long)]
    pub cluster: bool,
    #[command(flatten)]
    pub ask: Ask,
}

pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<()> {
    if !options.cluster {
        return print(control::status(socket)?, options);
    }
    let status = control::cluster_status(socket)?;
    if options.ask.output.json {
        return Ok(options.ask.output.print(&status, |_| Vec::new())?);
    }
    print_view(|view_options| View::of_cluster(&status, view_options), options)
}

pub(super) fn run_at(config: &Path, when: When, command: &Command) -> anyhow::Result<()> {
    let time = past::resolve(when, past::now())?;
    let ring = command.history.open(config)?;
    let moment = ring.at(time);
    let interval = moment.as_ref().map_or(Duration::ZERO, |moment| moment.frame.interval);
    let is_recent = |at| time.since(at) <= past::longest_pause(interval);
    let Some(moment) = moment.filter(|moment| is_recent(moment.frame.snapshot.at)) else {
        match Coverage::of(&ring, interval).missing(time) {
            Some(missing) => bail!("{missing}"),
            None => {
                bail!("history has no round that can be read for {}; try another time", utc(time))
            }
        }
    };
    past::warn_of_damage(&moment.damage);
    print(Status::from_history(moment.frame, &moment.store), &command.options)
}

fn print(mut status: Status, options: &Options) -> anyhow::Result<()> {
    if options.ask.output.json {
        status.overview.forget_trails();
        return Ok(options.ask.output.print(&status, |_| Vec::new())?);
    }
    print_view(|view_options| View::new(&status, view_options), options)
}

fn print_view(view: impl FnOnce(ViewOptions) -> View, options: &Options) -> anyhow::Result<()> {
    let screen = screen();
    let (width, height) = screen.unwrap_or(USUAL_SCREEN);
    let extent = match screen {
        _ if options.all => Extent::All,
        Some(_) => Extent::Screen(height.saturating_sub(KEPT_FREE).max(1)),
        None => Extent::Pipe(height - KEPT_FREE),
    };
    let view_options = ViewOptions { width, extent, colour: has_colour(), sparklines: false };
    let view = view(view_options);
    let command = if options.cluster { "status --cluster --all" } else { "status --all" };
    let footer = view.omission().map(|rows| format!("{rows}; see `brokerguard {command}`"));
    let footer = footer.map(|text| view_options.finish(Line::from(text.dim())));

    let mut out = io::BufWriter::new(io::stdout().lock());
    for line in view.lines.iter().chain(&footer) {
        for Span { style, content } in line {
            write!(out, "{}", IntoCrossterm::into_crossterm(*style).apply(content))?;
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// Whether the output is a terminal that takes escape sequences.
pub(super) fn has_screen() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub(super) fn has_colour() -> bool {
    has_screen() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The columns and the rows, if the output is a terminal.
pub(super) fn screen() -> Option<(usize, usize)> {
    // A serial console has no size.
    let size = || match terminal::window_size() {
        Ok(size) if size.columns > 0 && size.rows > 0 => (size.columns.into(), size.rows.into()),
        _ => USUAL_SCREEN,
    };
    io::stdout().is_terminal().then(size)
}
