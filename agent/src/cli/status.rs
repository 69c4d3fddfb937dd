use std::{collections::BTreeMap, path::Path};

use super::{Output, maintenance};
use crate::{
    daemon::{Status, control},
    model::{ActionState, Alert, AlertState, PolicyStatus},
};

/// The JSON has them all.
const FINDINGS_SHOWN: usize = 20;
const WIDTH: usize = 80;

pub(super) fn run(socket: &Path, output: &Output) -> anyhow::Result<()> {
    Ok(output.print(&control::status(socket)?, lines)?)
}

fn lines(status: &Status) -> Vec<String> {
    let mut lines =
        vec![format!("{}  {}", status.health.to_string().to_uppercase(), status.broker.node)];
    lines.push(match status.at {
        Some(at) => format!("round {} at {at}, every {}s", status.rounds, status.interval_seconds),
        None => "the first round has not ended yet".into(),
    });
    lines.extend(status.maintenance.iter().map(maintenance::describe));
    lines.extend(status.broker.error.iter().flat_map(|error| wrapped(error, "", "  ")));

    let mut findings: Vec<_> =
        status.findings.iter().take(FINDINGS_SHOWN).flat_map(finding).collect();
    if let Some(more @ 1..) = status.findings.len().checked_sub(FINDINGS_SHOWN) {
        findings.push(format!("  and {more} more; see --json"));
    }
    let sections = [
        ("Findings", findings),
        ("Not judged", undecided(status)),
        ("Actions", status.actions.iter().flat_map(action).collect()),
        ("Warnings", status.warnings.iter().flat_map(|each| item(each)).collect()),
        ("Policies", status.policies.iter().map(policy).collect()),
    ];
    for (title, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), title.into()].into_iter().chain(body));
    }
    lines
}

fn finding(alert: &Alert) -> Vec<String> {
    let notes = [
        (alert.state == AlertState::Pending).then_some("pending"),
        alert.shadow.then_some("shadow"),
        alert.muted.then_some("muted"),
        alert.cause.as_deref(),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" [{note}]")).collect();
    let Alert { severity, policy, rule, labels, since, .. } = alert;
    let head = item(&format!("{severity} {policy}/{rule}{labels}{notes} since {since}"));
    let body = [&alert.summary, &alert.advice].map(|text| wrapped(text, "    ", "    "));
    [head, body.concat()].concat()
}

/// A line for each policy, with its first reason.
fn undecided(status: &Status) -> Vec<String> {
    let mut by_policy = BTreeMap::<&str, (Vec<&str>, &str)>::new();
    for each in &status.undecided {
        let (rules, _) = by_policy.entry(&each.policy).or_insert((Vec::new(), &each.what.reason));
        if !rules.contains(&&*each.what.rule) {
            rules.push(&each.what.rule);
        }
    }
    let line = |(policy, (rules, reason)): (&str, (Vec<&str>, &str))| match rules[..] {
        [_] | [_, _] => item(&format!("{policy}/{}: {reason}", rules.join(", "))),
        _ => item(&format!("{policy}, {} rules: {reason}", rules.len())),
    };
    by_policy.into_iter().flat_map(line).collect()
}

fn action(action: &ActionState) -> Vec<String> {
    item(&format!("{} {action}", action.state))
}

fn policy(policy: &PolicyStatus) -> String {
    let (state, mode) = (policy.state.to_string(), policy.mode.to_string());
    format!("  {:<22} {state:<11} {mode:<8} {}", policy.name, policy.source)
}

fn item(text: &str) -> Vec<String> {
    wrapped(text, "  ", "    ")
}

fn wrapped(text: &str, first_indent: &str, indent: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|_| !text.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                *line += &format!(" {word}")
            }
            Some(_) => lines.push(format!("{indent}{word}")),
            None => lines.push(format!("{first_indent}{word}")),
        }
    }
    lines
}
