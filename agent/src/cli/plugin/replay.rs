use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow};
use clap::Args;

use super::{events, load, rule_file, usage};
use crate::{
    cli::{Output, complain},
    config::Config,
    daemon,
    model::text::suggestion,
    policy::LoadError,
    recording::Reader,
    simulation::{
        load_for_simulation,
        replay::{self, Replay},
    },
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A policy's folder, a .wasm file, a Prometheus rule file, or the name of a built-in policy
    plugin: PathBuf,
    /// A file made by `brokerguard record`
    recording: PathBuf,
    /// Set one of the policy's settings, instead of the config's value
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, toml::Value)>,
    /// Show the policy's log
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

/// What is not a TOML value is text, so that `limit=10MiB` needs no quotes.
fn setting(text: &str) -> anyhow::Result<(String, toml::Value)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().parse().unwrap_or_else(|_| value.trim().into())))
}

pub(super) fn run(options: &Options, mut config: Config) -> anyhow::Result<ExitCode> {
    let file = || options.recording.display().to_string();
    let recording = Reader::open(&options.recording).with_context(file)?;
    let compiled = load::open_or_build(&options.plugin)?;
    let name = compiled.describe(&Default::default(), &[])?.name;
    rule_file::add_to(&mut config, &options.plugin);
    if config.policy.keys().all(|key| *key != *name) {
        let near_miss = suggestion(&name, config.policy.keys().map(String::as_str));
        if !near_miss.is_empty() {
            complain(&format!("warning: the config has no [policy.{name}]{near_miss}"));
        }
    }
    config.policy.entry(name.to_string()).or_default().settings.extend(options.set.clone());
    let plugin = load_for_simulation(&compiled, &config).map_err(|error| match error {
        LoadError::Config(it) if config.origin.has(&it.key) => anyhow!(config.origin.error(it)),
        other => anyhow!(other),
    })?;
    for warning in &plugin.manifest().warnings {
        complain(&format!("warning: {warning}"));
    }
    if options.verbose {
        daemon::log::start_unabridged();
    }
    let replay = replay::run(plugin, config, recording).with_context(file)?;
    anyhow::ensure!(replay.timeline.rounds > 0, "{}: no round is complete; record again", file());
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
            "warning: the policy reads {name}, but {lacking} of the {rounds} rounds do not have it; record with --series {name}"
        ));
    }
    for (name, lacking) in &replay.unanswered {
        lines.push(format!(
            "warning: {lacking} of the {rounds} rounds lack what the policy requested of {name}; record while the policy runs on the agent, for example in shadow"
        ));
    }
    if replay.thinned_rounds > 0 {
        lines.push(format!(
            "note: {} more rounds were passed over, since history keeps some series of this policy only once a minute",
            replay.thinned_rounds
        ));
    }
    if let Some(torn) = &replay.torn {
        lines.push(format!("warning: {torn}"));
    }
    lines
}
