use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::{load, rule_file};
use crate::{
    cli::Output,
    config::Config,
    model::{Bean, Rule, text::suggestion},
    policy::{CompiledPolicy, LoadError, Manifest, signature},
    series::Metric,
    simulation::{load_for_simulation, scenario::format_time, unknown_inputs},
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A .wasm file, a Prometheus rule file, or the name of a built-in policy
    #[arg(value_name = "FILE|NAME")]
    plugin: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(options: &Options, mut config: Config) -> anyhow::Result<()> {
    let compiled = load::open(&options.plugin)?;
    rule_file::add_to(&mut config, &options.plugin);
    let config = &config;
    let manifest = compiled.describe(&config.policies(), &load::known_series(config)?);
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
        "signed_by": Vec::from_iter(compiled.signers.iter().map(ToString::to_string)),
        "reads": reads(&manifest),
        "beans": manifest.extras.beans,
        "topic_settings": manifest.extras.topic_keys,
        "broker_settings": manifest.extras.broker_keys,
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
    let known = load::known_series(config)?;
    let unknown = |name: &Arc<str>| {
        let near_miss = suggestion(name, known.iter().map(|each| &*each.name));
        format!("it reads {name}, which needs a [[bean]] in the agent's config{near_miss}")
    };
    let mut warnings: Vec<_> = unknown_inputs(manifest, &known).iter().map(unknown).collect();
    warnings.extend(manifest.warnings.clone());
    if let Err(error) = signature::check_trust(&compiled.signers, &config.plugin_keys)
        && !compiled.source.is_built_in()
    {
        warnings.push(error.to_string());
    }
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
    lines.extend(compiled.signers.iter().map(|key| format!("signed by {key}")));
    let beans =
        manifest.extras.beans.iter().map(|Bean { name, pattern, attribute, member, .. }| {
            let member = member.as_ref().map(|member| format!(".{member}")).unwrap_or_default();
            format!("{name}: {attribute}{member} of {pattern}")
        });
    let topic_keys = manifest.extras.topic_keys.iter().map(|key| format!("{key} of topics"));
    let broker_keys = manifest.extras.broker_keys.iter().map(|key| format!("{key} of the broker"));
    for (title, body) in [
        ("Reads", reads(manifest).into_iter().map(String::from).collect()),
        ("Reads beans", beans.collect()),
        ("Reads Kafka's settings", topic_keys.chain(broker_keys).collect()),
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
