use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Args;

use super::{events, explain, subject, usage};
use crate::{
    cli::{Output, complain},
    config::Config,
    daemon,
    model::text::suggestion,
    recording::Reader,
    rehearsal::{
        load_anywhere,
        replay::{self, Replay},
    },
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A policy's folder, a .wasm file, or the name of a built-in policy
    plugin: PathBuf,
    /// A file made by `brokerguard record`
    recording: PathBuf,
    /// One of the policy's settings, in place of the config's
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, toml::Value)>,
    /// Show the policy's log
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

/// What is not a TOML value is text, so that `limit=10MiB` needs no quotes.
fn setting(text: &str) -> Result<(String, toml::Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().parse().unwrap_or_else(|_| value.trim().into())))
}

pub(super) fn run(options: &Options, mut config: Config) -> anyhow::Result<ExitCode> {
    let file = || options.recording.display().to_string();
    let recording = Reader::open(&options.recording).with_context(file)?;
    let candidate = subject::open_or_build(&options.plugin)?;
    let name = candidate.describe(&config.policies())?.name;
    if config.policy.keys().all(|key| *key != *name) {
        let near_miss = suggestion(&name, config.policy.keys().map(String::as_str));
        if !near_miss.is_empty() {
            complain(&format!("warning: the config has no [policy.{name}]{near_miss}"));
        }
    }
    config.policy.entry(name.to_string()).or_default().settings.extend(options.set.clone());
    let plugin = load_anywhere(&candidate, &config).map_err(|error| explain(error, &config))?;
    if options.verbose {
        daemon::log::start_unabridged();
    }
    let replay = replay::run(plugin, config, recording).with_context(file)?;
    anyhow::ensure!(replay.timeline.rounds > 0, "{}: it holds no whole round", file());
    options.output.print(&replay, lines)?;
    Ok(if replay.timeline.failed_rounds == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn lines(replay: &Replay) -> Vec<String> {
    let Replay { policy, mode, timeline, .. } = replay;
    let [from, until] = [replay.from, replay.until].map(Option::unwrap_or_default);
    let rounds = timeline.rounds;
    let mut lines = vec![format!("{policy} ({mode}) over {rounds} rounds, {from} to {until}")];
    lines.extend(events(timeline, |at| at.to_string()));
    lines.push(format!("findings open at the end: {}", replay.findings.len()));
    lines.push(usage(timeline));
    for (name, lacking) in &replay.missing {
        lines.push(format!(
            "warning: it reads {name}, which {lacking} of the {rounds} rounds lack; record with --series {name}"
        ));
    }
    lines.extend(replay.torn.iter().map(|torn| format!("warning: {torn}")));
    lines
}
