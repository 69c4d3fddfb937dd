use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::{Ask, complain};
use crate::{
    collect::catalog::Catalog,
    config::units::parse_duration,
    daemon::control::{self, RecordingStream},
    model::text::suggestion,
    recording::{Line, compress_line},
    runtime,
};

#[derive(Args)]
pub(super) struct Options {
    /// The file to write, which must not exist
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// How long to record, such as 30m; without it, until Ctrl-C
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    /// Also have the agent read these series, which it neither exports nor judges
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    series: Vec<String>,
    #[command(flatten)]
    pub ask: Ask,
}

#[derive(Default, Serialize)]
struct Totals {
    rounds: u64,
    lost: u64,
    bytes: u64,
}

pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<()> {
    if options.out.symlink_metadata().is_ok() {
        bail!("{} exists; remove it, or name another file", options.out.display());
    }
    let interval = Duration::from_secs_f64(control::status(socket)?.interval_seconds);
    let mut totals = Totals::default();
    let ended = runtime::block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // No write to the file yields, so a signal falls between two rounds.
        tokio::select! {
            ended = record(socket, options, interval, &mut totals) => ended,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })?;
    if totals.rounds == 0 {
        return ended.and_then(|()| bail!("no round has ended yet, so nothing was written"));
    }
    options.ask.output.print(&totals, |Totals { rounds, lost, bytes }| {
        let (file, size) = (options.out.display(), ByteSize(*bytes));
        vec![format!("{file} holds {rounds} rounds in {size}; {lost} were lost")]
    })?;
    ended
}

async fn record(
    socket: &Path,
    options: &Options,
    mut interval: Duration,
    totals: &mut Totals,
) -> anyhow::Result<()> {
    let series = options.series.iter().map(|name| Arc::from(name.trim())).collect();
    let (header, mut stream) = RecordingStream::open(socket, series).await?;
    complain("recording from the next round on; Ctrl-C ends it");
    let mut next = async |interval: Duration| {
        stream.next(interval.saturating_mul(3) + Duration::from_secs(60)).await
    };
    let mut text = next(interval).await?;
    let mut line = parse_line(&text)?;
    check_series(&options.series, &line)?;

    let unwritable = || format!("cannot write {}", options.out.display());
    // It holds the names of topics, groups and clients.
    let file = File::options().write(true).create_new(true).mode(0o600).open(&options.out);
    let mut file = file.with_context(unwritable)?;
    let mut write = |text: &[u8]| {
        let member = compress_line(text)?;
        file.write_all(&member).with_context(unwritable).map(|()| member.len() as u64)
    };
    totals.bytes += write(&serde_json::to_vec(&header)?)?;
    let began = line.at;
    loop {
        totals.bytes += write(&text)?;
        totals.rounds += 1;
        let lasted = Duration::from_millis(line.at.saturating_sub(began));
        if options.length.is_some_and(|length| lasted >= length) {
            return Ok(());
        }
        let expected = line.round + 1;
        interval = Duration::from_millis(line.interval);
        text = next(interval).await?;
        line = parse_line(&text)?;
        totals.lost += line.round.saturating_sub(expected);
    }
}

fn parse_line(text: &[u8]) -> anyhow::Result<Line> {
    serde_json::from_slice(text).context("the agent sent no round")
}

/// Only the agent knows the operator's own beans, so its first round shows what it has.
fn check_series(asked: &[String], first: &Line) -> anyhow::Result<()> {
    let read = || first.series.iter().flatten().map(|(name, _)| &**name);
    let Some(unknown) = asked.iter().find(|name| !read().any(|each| each == name.trim())) else {
        return Ok(());
    };
    let built_in: Vec<_> = Catalog::built_in().names().collect();
    let near_miss = suggestion(unknown, read().chain(built_in.iter().map(|name| &**name)));
    bail!("the agent has no series {unknown:?}{near_miss}")
}
