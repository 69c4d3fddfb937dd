//! A Prometheus rule file, given where a command expects a plugin.

use std::{
    path::{self, Path},
    process::ExitCode,
};

use serde_json::json;

use crate::{
    cli::Output,
    config::Config,
    policy::{CompiledPolicy, RULES_POLICY},
    simulation::{load_for_simulation, verdict_without_data},
};

/// The rule by which the policy reports what it has refused.
const REFUSED: &str = "rule-refused";

pub(super) fn is_one(path: &Path) -> bool {
    path.extension().is_some_and(|found| {
        ["yml", "yaml", "rules"].iter().any(|it| found.eq_ignore_ascii_case(it))
    })
}

/// If `named` is a rule file, it becomes the only file of the policy `rules`.
pub(super) fn add_to(config: &mut Config, named: &Path) {
    if is_one(named) {
        let path = path::absolute(named).unwrap_or(named.into()).to_string_lossy().into_owned();
        let settings = &mut config.policy.entry(RULES_POLICY.into()).or_default().settings;
        settings.insert("files".into(), vec![path].into());
    }
}

/// Says which rules load. It fails if any is refused.
pub(super) fn check(
    compiled: &CompiledPolicy,
    config: Config,
    output: &Output,
) -> anyhow::Result<ExitCode> {
    let plugin = load_for_simulation(compiled, &config)?;
    let mut warnings = plugin.manifest().warnings.clone();
    let verdict = verdict_without_data(plugin, config);
    let refusals = Vec::from_iter(verdict.findings.iter().filter(|it| *it.rule == *REFUSED));
    let is_refused = |name: &str| refusals.iter().any(|it| it.labels.get("alert") == Some(name));
    let names = verdict.rules.iter().map(|rule| &*rule.name);
    let loaded = Vec::from_iter(names.filter(|name| *name != REFUSED && !is_refused(name)));
    warnings.retain(|text| refusals.iter().all(|it| it.summary != *text));

    let passed = refusals.is_empty() && !loaded.is_empty();
    let refused =
        refusals.iter().map(|it| json!({"alert": it.labels.get("alert"), "reason": it.summary}));
    let json = json!({"passed": passed, "loaded": loaded, "refused": Vec::from_iter(refused), "warnings": warnings});
    let mut lines = Vec::from_iter(loaded.iter().map(|name| format!("ok   {name}")));
    lines.extend(refusals.iter().map(|it| format!("FAIL {}", it.summary)));
    lines.extend(warnings.iter().map(|text| format!("warning: {text}")));
    lines.push(format!("{} loaded, {} refused", loaded.len(), refusals.len()));
    output.print(&json, |_| lines)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
