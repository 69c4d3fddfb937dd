use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Args;
use serde::Serialize;

use super::{events, subject, usage};
use crate::{
    cli::{EX_CONFIG, Output},
    daemon, files,
    rehearsal::scenario::{self, Report, clock},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A policy's folder, a .wasm file, or the name of a built-in policy
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// Scenario files, or folders of them [default: the scenarios folder beside the policy]
    scenarios: Vec<PathBuf>,
    /// Show each scenario's timeline, and the policy's log
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Summary {
    passed: bool,
    scenarios: Vec<Played>,
}

#[derive(Serialize)]
struct Played {
    file: String,
    passed: bool,
    /// Why it could not be run.
    error: Option<String>,
    #[serde(flatten)]
    report: Report,
}

pub(super) fn run(options: &Options) -> anyhow::Result<ExitCode> {
    ensure!(
        options.plugin.extension().is_none_or(|extension| extension != "toml"),
        "name the policy before the scenario, as in `plugin test . {}`",
        options.plugin.display()
    );
    let candidate = subject::open_or_build(&options.plugin)?;
    if options.verbose {
        daemon::log::start_unabridged();
    }
    let play = |path: &PathBuf| {
        let (report, error) = match scenario::run(&candidate, path) {
            Ok(report) => (report, None),
            Err(error) => (Report::default(), Some(error.to_string())),
        };
        let passed = error.is_none() && report.failures.is_empty();
        Played { file: path.display().to_string(), passed, error, report }
    };
    let scenarios: Vec<_> = scenario_files(options)?.iter().map(play).collect();
    let summary = Summary { passed: scenarios.iter().all(|each| each.passed), scenarios };
    options.output.print(&summary, |summary| lines(summary, options.verbose))?;
    Ok(match summary.scenarios.iter().any(|each| each.error.is_some()) {
        true => EX_CONFIG.into(),
        false if summary.passed => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn scenario_files(Options { plugin, scenarios, .. }: &Options) -> anyhow::Result<Vec<PathBuf>> {
    let home = if plugin.is_dir() { plugin } else { plugin.parent().unwrap_or(Path::new("")) };
    let usual = [home.strip_prefix(".").unwrap_or(home).join("scenarios")];
    let mut paths = Vec::new();
    for named in if scenarios.is_empty() { &usual[..] } else { scenarios } {
        if !named.is_dir() && !scenarios.is_empty() {
            paths.push(named.clone());
            continue;
        }
        let shown = named.display();
        let found = files::list(named, "toml").with_context(|| format!("cannot list {shown}"))?;
        ensure!(!found.is_empty(), "there is no .toml file in {shown}/; name a scenario");
        paths.extend(found);
    }
    Ok(paths)
}

fn lines(summary: &Summary, verbose: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for Played { file, passed, error, report } in &summary.scenarios {
        lines.push(format!("{:<4} {file}", if *passed { "ok" } else { "FAIL" }));
        let mut notes: Vec<_> = error.iter().chain(&report.failures).cloned().collect();
        notes.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
        if verbose && error.is_none() {
            let time = |at: crate::series::Timestamp| clock(at.since(scenario::start()));
            notes.extend(events(&report.timeline, |at| format!("{:>10}", time(at))));
            notes.push(format!("{} rounds; {}", report.timeline.rounds, usage(&report.timeline)));
        }
        lines.extend(notes.iter().map(|note| format!("     {note}")));
    }
    let passed = summary.scenarios.iter().filter(|each| each.passed).count();
    lines.push(format!("{passed} passed, {} failed", summary.scenarios.len() - passed));
    lines
}
