use std::{path::Path, process::ExitCode};

use anyhow::ensure;
use brokerguard_sdk::human;
use clap::Args;
use serde_json::json;

use crate::{
    cli::Ask,
    daemon::control,
    model::{Comparison, Difference, Judgement, SHADOW_SUFFIX},
    policy::SHADOW_FOLDER,
};

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Only this policy
    name: Option<String>,
    #[command(flatten)]
    pub ask: Ask,
}

/// Like `diff`, it fails if there are differences.
pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let status = control::status(socket)?;
    let is_chosen = |policy: &str| {
        options.name.as_ref().is_none_or(|name| name.trim_end_matches(SHADOW_SUFFIX) == policy)
    };
    let comparisons = Vec::from_iter(status.comparisons.iter().filter(|it| is_chosen(&it.policy)));
    let in_shadow = status
        .policies
        .iter()
        .filter(|it| it.name.strip_suffix(SHADOW_SUFFIX).is_some_and(is_chosen));
    let errors = Vec::from_iter(
        in_shadow.filter_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?))),
    );
    ensure!(
        !comparisons.is_empty() || !errors.is_empty(),
        "no such new version runs; put its file into the folder {SHADOW_FOLDER} inside plugin_dir"
    );
    let is_same = errors.is_empty() && comparisons.iter().all(|it| it.differences.is_empty());
    let json = json!({"same": is_same, "comparisons": comparisons, "errors": errors});
    options.ask.output.print(&json, |_| {
        comparisons.iter().flat_map(|it| lines(it)).chain(errors.clone()).collect()
    })?;
    Ok(if is_same { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn lines(comparison: &Comparison) -> Vec<String> {
    let Comparison { policy, since, differences, .. } = comparison;
    let [current, new] = [&comparison.current_digest, &comparison.new_digest]
        .map(|it| it.as_deref().unwrap_or("none"));
    let rounds = |count: u64| human::count(count as f64, "round");
    let mut lines = vec![format!(
        "{policy}: {current:.19} against {new:.19} in shadow, for {} since {since}",
        rounds(comparison.rounds)
    )];
    for Difference { rule, labels, current, new, text, first, last, rounds: count } in differences {
        lines.push(format!(
            "  {rule}{labels}: {} now, {} in the new version",
            word(current),
            word(new)
        ));
        lines.push(format!("    {text}"));
        lines.push(format!("    {}, from {first} to {last}", rounds(*count)));
    }
    lines.extend(comparison.is_cut.then(|| "  The mildest differences are left out.".into()));
    lines.push(match (differences.len(), comparison.rounds_with_shared_findings) {
        (0, 0) => {
            "  No difference, but neither version has fired yet. Replay an incident to learn more."
                .into()
        }
        (count, shared) => format!(
            "  {}. Both fired alike in {}.",
            human::count(count as f64, "difference"),
            rounds(shared)
        ),
    });
    lines
}

fn word(judgement: &Judgement) -> String {
    match judgement {
        Judgement::Quiet => "quiet".into(),
        Judgement::Undecided => "undecided".into(),
        Judgement::Firing { severity, cause: None } => severity.to_string(),
        Judgement::Firing { severity, cause: Some(cause) } => format!("{severity} ({cause})"),
    }
}
