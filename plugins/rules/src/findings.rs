//! Turns the result of an alert's expression into findings.

use std::collections::{BTreeMap, BTreeSet};

use brokerguard_sdk::prelude::*;

use crate::{
    eval::{self, Evaluator, NODE_KEYS},
    program::Alert,
    template::{self, Context},
};

const MAX_FINDINGS: usize = 500;
const MAX_LABELS: usize = 16;
const RESERVED: [&str; 7] =
    ["alertname", "cluster", "findings", "policy", "rule", "severity", "team"];

pub(crate) fn report(round: &Round, alert: &Alert, own: &BTreeMap<String, String>) -> Judged {
    let evaluator = Evaluator::of(round, own);
    let mut evaluator = evaluator.borrow_mut();
    let result = evaluator.evaluate(round, &alert.expression)?;
    let describe = |labels: &eval::LabelSet, value| describe(alert, &evaluator, labels, value);

    let mut samples = result.samples;
    let left_out = samples.len().saturating_sub(MAX_FINDINGS);
    // The same ones must stay from round to round, or none of them would last for its hold.
    samples.truncate(MAX_FINDINGS);
    samples.sort_by(|a, b| b.value.total_cmp(&a.value));
    let findings = Vec::from_iter(samples.iter().map(|it| describe(&it.labels, it.value)));
    if findings.iter().any(|finding| finding.labels.iter().count() > MAX_LABELS) {
        return Err(Unknown::new(format!("an alert has more than {MAX_LABELS} labels; use fewer")));
    }
    if BTreeSet::from_iter(findings.iter().map(|it| &it.labels)).len() < findings.len() {
        return Err(Unknown::new("two alerts have the same labels; keep what tells them apart"));
    }
    for finding in findings {
        round.report(finding);
    }
    if left_out > 0 {
        let summary = format!("{left_out} more alerts of {} are not shown", round.rule());
        round.report(Finding::new(&summary).label("findings", "cut"));
        return Err(Unknown::new(summary));
    }
    if let Some(gap) = result.gap {
        // No finding has this label. The entry only shows the gap to the operator.
        round.undecided([("source", "its series")], &gap);
        let open = round.alerts();
        let refuted = result.refuted.iter().filter(|_| !open.is_empty());
        let over = BTreeSet::from_iter(refuted.map(|it| identity(alert, &evaluator, it)));
        for earlier in open.into_iter().filter(|it| !over.contains(&it.labels)) {
            round.undecided(earlier.labels, &gap);
        }
    }
    Ok(())
}

fn describe(alert: &Alert, evaluator: &Evaluator, labels: &eval::LabelSet, value: f64) -> Finding {
    let context = Context { value, label: &|key| label_text(evaluator, labels, key) };
    let [summary, advice] =
        [&alert.summary, &alert.advice].map(|it| template::render(it, &context));
    Finding::new(summary).advice(advice).labels(&identity(alert, evaluator, labels))
}

/// The agent names the node itself in every message, so the labels that only say that are left out.
fn identity(alert: &Alert, evaluator: &Evaluator, labels: &eval::LabelSet) -> Labels {
    let mut all = BTreeMap::from_iter(evaluator.without_identity(labels));
    let context = Context { value: 0.0, label: &|key| label_text(evaluator, labels, key) };
    for (key, text) in &alert.labels {
        all.insert(key, template::render(text, &context));
    }
    // Routes and overrides know a consumer group by this key.
    if let Some(group) = all.get("consumergroup").cloned() {
        all.entry("group").or_insert(group);
    }
    all.retain(|_, value| !value.is_empty());
    all.into_iter().fold(Labels::NONE, |labels, (key, value)| labels.with(&label_key(key), value))
}

fn label_text(evaluator: &Evaluator, labels: &eval::LabelSet, key: &str) -> String {
    let text = evaluator.label(labels, key).or_else(|| evaluator.target_label(key));
    let text =
        text.or_else(|| evaluator.target_label("instance").filter(|_| NODE_KEYS.contains(&key)));
    text.unwrap_or_default().into()
}

/// A key that the agent would refuse gets the prefix that Prometheus gives a label that clashes.
pub(crate) fn label_key(key: &str) -> String {
    let characters = key.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let key = String::from_iter(characters);
    let is_allowed = key.starts_with(char::is_alphabetic) && !RESERVED.contains(&&*key);
    if is_allowed { key } else { format!("exported_{key}") }
}
