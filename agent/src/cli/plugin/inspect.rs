use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::load;
use crate::{
    cli::Output,
    collect::catalog::Catalog,
    config::Config,
    daemon::known_series,
    model::{Rule, text::suggestion},
    policy::{CompiledPolicy, LoadError, Manifest},
    series::Metric,
    simulation::{inputs, load_for_simulation, scenario::format_time},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A .wasm file, or the name of a built-in policy
    #[arg(value_name = "FILE|NAME")]
    plugin: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(options: &Options, config: &Config) -> anyhow::Result<()> {
    let compiled = load::open(&options.plugin)?;
    let manifest = compiled.describe(&config.policies());
    let manifest = manifest.with_context(|| options.plugin.display().to_string())?;
    let warnings = warnings(&compiled, &manifest, config)?;
    let rules = manifest.rules.iter().map(|rule| {
        json!({
            "name": rule.name,
            "summary": rule.summary,
            "severity": rule.severity,
            "window_seconds": rule.window.as_secs_f64(),
            "hold_seconds": rule.hold.as_secs_f64(),
            "owner": rule.owner,
            "runbook": rule.runbook,
        })
    });
    let emits = manifest.outputs.iter().map(|output| {
        let Metric { name, kind, unit, help, .. } = &*output.metric;
        json!({"name": name, "kind": kind, "unit": unit, "labels": output.labels, "help": help})
    });
    let json = json!({
        "name": manifest.name,
        "version": manifest.version,
        "summary": manifest.summary,
        "source": compiled.source.to_string(),
        "digest": compiled.digest,
        "reads": reads(&manifest),
        "rules": Vec::from_iter(rules),
        "emits": Vec::from_iter(emits),
        "actions": manifest.actions,
        "settings": manifest.default_settings,
        "warnings": warnings,
    });
    Ok(options.output.print(&json, |_| lines(&compiled, &manifest, &warnings))?)
}

/// Lists what a config must fix before the plugin loads. What no config can fix is an error.
pub(super) fn warnings(
    compiled: &CompiledPolicy,
    manifest: &Manifest,
    config: &Config,
) -> anyhow::Result<Vec<String>> {
    let catalog = Catalog::with_beans(&config.beans).map_err(|it| config.origin.error(it))?;
    let known = BTreeSet::from_iter(known_series(&catalog).into_iter().map(|series| series.name));
    let unknown = |name: &Arc<str>| {
        let near_miss = suggestion(name, known.iter().map(|each| &**each));
        format!("it reads {name}, which needs a [[bean]] in the agent's config{near_miss}")
    };
    let mut warnings: Vec<_> = inputs(manifest).difference(&known).map(unknown).collect();
    match load_for_simulation(compiled, config) {
        Ok(_) => {}
        Err(LoadError::Config(invalid)) => warnings.push(invalid.to_string()),
        Err(error) => return Err(error).context("the agent would refuse this plugin"),
    }
    Ok(warnings)
}

fn reads(manifest: &Manifest) -> BTreeSet<&str> {
    manifest.inputs.iter().map(|input| &*input.name).collect()
}

fn lines(compiled: &CompiledPolicy, manifest: &Manifest, warnings: &[String]) -> Vec<String> {
    let mut rules = Vec::new();
    for Rule { name, severity, window, hold, owner, summary, runbook, .. } in &manifest.rules {
        let timing = format!("window {}, hold {}", format_time(*window), format_time(*hold));
        rules.push(format!("{name}: {severity}, {timing}, for the {owner} team"));
        let details = [summary].into_iter().chain(runbook).filter(|text| !text.is_empty());
        rules.extend(details.map(|text| format!("  {text}")));
    }
    let emits = manifest.outputs.iter().map(|output| {
        format!("{}{{{}}} {}", output.metric.name, output.labels.join(", "), output.metric.help)
    });
    let Manifest { name, version, summary, default_settings, .. } = manifest;
    let title = format!("{name} {version} ({})", compiled.source);
    let mut lines = vec![title, summary.clone(), compiled.digest.clone()];
    for (title, body) in [
        ("Reads", reads(manifest).into_iter().map(String::from).collect()),
        ("Raises", rules),
        ("Emits", emits.collect()),
        ("May wish for", manifest.actions.iter().map(ToString::to_string).collect()),
        ("Settings", default_settings.iter().map(|(key, it)| format!("{key} = {it}")).collect()),
    ] {
        lines.push(String::new());
        lines.push(if body.is_empty() { format!("{title}: none") } else { title.into() });
        lines.extend(body.iter().map(|line| format!("  {line}")));
    }
    lines.extend(warnings.iter().flat_map(|each| [String::new(), format!("Warning: {each}")]));
    lines
}
