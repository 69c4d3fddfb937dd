use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;
use serde::Serialize;

use super::subject;
use crate::{
    cli::Output,
    collect::catalog::Catalog,
    config::Config,
    daemon::known_series,
    model::{Owner, Severity, text::suggestion},
    policy::{Candidate, LoadError, Manifest},
    rehearsal::{inputs, load_anywhere, scenario::clock},
    series::Kind,
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A .wasm file, or the name of a built-in policy
    #[arg(value_name = "FILE|NAME")]
    plugin: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    name: Arc<str>,
    version: String,
    summary: String,
    source: String,
    digest: String,
    reads: BTreeSet<Arc<str>>,
    rules: Vec<Raised>,
    emits: Vec<Emitted>,
    actions: Vec<Arc<str>>,
    /// The defaults.
    settings: serde_json::Map<String, serde_json::Value>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Raised {
    name: Arc<str>,
    summary: String,
    severity: Severity,
    window_seconds: f64,
    hold_seconds: f64,
    owner: Owner,
    runbook: Option<String>,
}

#[derive(Serialize)]
struct Emitted {
    name: Arc<str>,
    kind: Kind,
    unit: Arc<str>,
    labels: Vec<String>,
    help: Arc<str>,
}

pub(super) fn run(options: &Options, config: &Config) -> anyhow::Result<()> {
    let candidate = subject::open(&options.plugin)?;
    let manifest = candidate.describe(&config.policies());
    let manifest = manifest.with_context(|| options.plugin.display().to_string())?;
    let rules = manifest.rules.iter().cloned().map(|rule| Raised {
        name: rule.name,
        summary: rule.summary,
        severity: rule.severity,
        window_seconds: rule.window.as_secs_f64(),
        hold_seconds: rule.hold.as_secs_f64(),
        owner: rule.owner,
        runbook: rule.runbook,
    });
    let emits = manifest.outputs.iter().map(|output| Emitted {
        name: output.metric.name.clone(),
        kind: output.metric.kind,
        unit: output.metric.unit.clone(),
        labels: output.labels.clone(),
        help: output.metric.help.clone(),
    });
    let report = Report {
        warnings: warnings(&candidate, &manifest, config)?,
        source: candidate.source().to_string(),
        digest: candidate.digest().into(),
        reads: manifest.inputs.iter().map(|input| input.name.clone()).collect(),
        rules: rules.collect(),
        emits: emits.collect(),
        name: manifest.name,
        version: manifest.version,
        summary: manifest.summary,
        actions: manifest.actions,
        settings: manifest.default_settings,
    };
    Ok(options.output.print(&report, lines)?)
}

/// What an agent's config must mend before the plugin loads. What no config can mend is an error.
pub(super) fn warnings(
    candidate: &Candidate,
    manifest: &Manifest,
    config: &Config,
) -> anyhow::Result<Vec<String>> {
    let catalog = Catalog::with_beans(&config.beans).map_err(|it| config.origin.error(it))?;
    let known = known_series(&catalog);
    let unknown = |name: &Arc<str>| {
        let near_miss = suggestion(name, known.iter().map(|each| &**each));
        format!("it reads {name}, which an agent has only if a [[bean]] names it{near_miss}")
    };
    let mut warnings: Vec<_> = inputs(manifest).difference(&known).map(unknown).collect();
    match load_anywhere(candidate, config) {
        Ok(_) => {}
        Err(LoadError::Config(invalid)) => warnings.push(invalid.to_string()),
        Err(refusal) => Err(refusal).context("the agent would refuse it")?,
    }
    Ok(warnings)
}

fn lines(report: &Report) -> Vec<String> {
    let time = |seconds| clock(Duration::from_secs_f64(seconds));
    let rule = |rule: &Raised| {
        let (window, hold) = (time(rule.window_seconds), time(rule.hold_seconds));
        let Raised { name, severity, owner, summary, .. } = rule;
        let head =
            format!("{name}: {severity}, window {window}, hold {hold}, for the {owner} team");
        let rest = [Some(summary), rule.runbook.as_ref()].into_iter().flatten();
        let rest = rest.filter(|text| !text.is_empty()).map(|text| format!("  {text}"));
        std::iter::once(head).chain(rest).collect::<Vec<_>>()
    };
    let emitted =
        |each: &Emitted| format!("{}{{{}}} {}", each.name, each.labels.join(", "), each.help);
    let sections: [(_, Vec<_>); 5] = [
        ("Reads", report.reads.iter().map(ToString::to_string).collect()),
        ("Raises", report.rules.iter().flat_map(rule).collect()),
        ("Emits", report.emits.iter().map(emitted).collect()),
        ("May wish for", report.actions.iter().map(ToString::to_string).collect()),
        (
            "Settings",
            report.settings.iter().map(|(key, value)| format!("{key} = {value}")).collect(),
        ),
    ];
    let Report { name, version, summary, source, digest, .. } = report;
    let mut lines = vec![format!("{name} {version} ({source})"), summary.clone(), digest.clone()];
    for (title, body) in sections {
        lines.extend([
            String::new(),
            format!("{title}{}", if body.is_empty() { ": none" } else { "" }),
        ]);
        lines.extend(body.iter().map(|line| format!("  {line}")));
    }
    lines.extend(
        report.warnings.iter().flat_map(|each| [String::new(), format!("Warning: {each}")]),
    );
    lines
}
