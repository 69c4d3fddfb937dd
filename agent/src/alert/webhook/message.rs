//! The JSON that a webhook gets. It is a valid Slack message too.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Batch;
use crate::{
    alert::reporter::Reporter,
    model::{Alert, AlertState, text::printable},
};

const FINDINGS_LISTED: usize = 250;
const FINDINGS_SHOWN: usize = 5;
const RULES_SHOWN: usize = 5;
/// Slack cuts a text at 40,000 characters, and escaping can make five of one.
const LINE_LIMIT: usize = 600;

pub(in crate::alert) fn message(batch: &Batch, team: &str, reporter: &Reporter) -> Value {
    let Batch { state, alerts, others } = batch;
    let mut lines =
        vec![format!("{}: {}, from {reporter}", state.to_string().to_uppercase(), tally(alerts))];
    lines.extend(alerts.iter().take(FINDINGS_SHOWN).map(line));
    if let Some(more @ 1..) = alerts.len().checked_sub(FINDINGS_SHOWN) {
        lines.push(format!("and {more} more"));
    }
    if let Some(worst) = alerts.first().filter(|_| *state == AlertState::Firing) {
        lines.extend(Some(worst.advice.clone()).filter(|advice| !advice.is_empty()));
        lines.extend(worst.runbook.iter().map(|link| format!("Runbook: {link}")));
    }
    lines.extend((*others > 0).then(|| format!("Still firing besides: {others}")));
    json!({
        "status": state,
        "team": team,
        "text": lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n"),
        "count": alerts.len(),
        "findings": alerts[..alerts.len().min(FINDINGS_LISTED)],
        "cluster": reporter.cluster,
        "node": reporter.node,
        "host": reporter.host,
        "mrkdwn": false,
        "parse": "none",
        "unfurl_links": false,
    })
}

/// Such as `200 findings (190 lag-growing, 10 consumer-stalled)`.
fn tally(alerts: &[Alert]) -> String {
    if let [only] = alerts {
        return only.rule.to_string();
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    alerts.iter().for_each(|alert| *counts.entry(&alert.rule).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let rules = counts.iter().take(RULES_SHOWN).map(|(rule, count)| format!("{count} {rule}"));
    format!("{} findings ({})", alerts.len(), rules.collect::<Vec<_>>().join(", "))
}

fn line(alert: &Alert) -> String {
    let Alert { severity, policy, rule, labels, summary, .. } = alert;
    let cause = alert.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
    format!("• {severity} {policy}/{rule}{labels}{cause}: {summary}")
}

/// Slack reads `<…>` as a mention or a link, and its imitators read `@all`, `[…](…)` and bare URLs.
/// A zero-width space breaks those without changing what is seen.
fn inert(line: &str) -> String {
    let short: String = printable(line).chars().take(LINE_LIMIT).collect();
    let breaks = [("@", "@\u{200b}"), ("://", ":\u{200b}//"), ("](", "]\u{200b}(")];
    let escapes = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")].into_iter().chain(breaks);
    escapes.fold(short, |text, (from, to)| text.replace(from, to))
}
