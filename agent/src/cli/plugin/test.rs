use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Args;
use serde::Serialize;

use super::{events, load, rule_file, usage};
use crate::{
    cli::{EX_CONFIG, Output},
    config::{self, Config},
    daemon, files,
    simulation::scenario::{self, ScenarioResult, format_time},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A policy's folder, a .wasm file, a Prometheus rule file, or the name of a built-in policy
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
struct FileResult {
    file: String,
    passed: bool,
    /// This says why the scenario could not be run.
    error: Option<String>,
    #[serde(flatten)]
    result: ScenarioResult,
}

/// A scenario has its own config. The agent's is used only to check a rule file without scenarios.
pub(super) fn run(
    options: &Options,
    agent_config: impl Fn() -> Result<Config, config::Error>,
) -> anyhow::Result<ExitCode> {
    let shown = options.plugin.display();
    let is_scenario = options.plugin.extension().is_some_and(|extension| extension == "toml");
    ensure!(!is_scenario, "name the policy before the scenario, as in `plugin test . {shown}`");
    let compiled = load::open_or_build(&options.plugin)?;
    if options.verbose {
        daemon::log::start_unabridged();
    }
    let add_rule_file = |config: &mut Config| rule_file::add_to(config, &options.plugin);
    let has_scenarios =
        !options.scenarios.is_empty() || options.plugin.with_file_name("scenarios").is_dir();
    if rule_file::is_one(&options.plugin) && !has_scenarios {
        let mut config = agent_config()?;
        add_rule_file(&mut config);
        return rule_file::check(&compiled, config, &options.output);
    }
    let run_file = |path: &PathBuf| {
        let (result, error) = match scenario::run(&compiled, path, add_rule_file) {
            Ok(result) => (result, None),
            Err(error) => (ScenarioResult::default(), Some(error.to_string())),
        };
        let passed = error.is_none() && result.failures.is_empty();
        FileResult { file: path.display().to_string(), passed, error, result }
    };
    let scenarios: Vec<_> = scenario_files(options)?.iter().map(run_file).collect();
    let passed = scenarios.iter().all(|each| each.passed);
    let json = serde_json::json!({"passed": passed, "scenarios": scenarios});
    options.output.print(&json, |_| lines(&scenarios, options.verbose))?;
    if scenarios.iter().any(|each| each.error.is_some()) {
        return Ok(EX_CONFIG.into());
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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

fn lines(scenarios: &[FileResult], verbose: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for FileResult { file, passed, error, result } in scenarios {
        lines.push(format!("{:<4} {file}", if *passed { "ok" } else { "FAIL" }));
        let mut notes: Vec<_> = error.iter().chain(&result.failures).cloned().collect();
        notes.extend(result.warnings.iter().map(|warning| format!("warning: {warning}")));
        if verbose && error.is_none() {
            let time = |at: crate::series::Timestamp| format_time(at.since(scenario::start()));
            notes.extend(events(&result.timeline, |at| format!("{:>10}", time(at))));
            notes.push(format!("{} rounds; {}", result.timeline.rounds, usage(&result.timeline)));
        }
        lines.extend(notes.iter().map(|note| format!("     {note}")));
    }
    let passed = scenarios.iter().filter(|each| each.passed).count();
    lines.push(format!("{passed} passed, {} failed", scenarios.len() - passed));
    lines
}
