//! One message, and the text that every kind of receiver can use for it.

use std::cmp::Reverse;

use itertools::Itertools;

use super::Batch;
use crate::{
    alert::reporter::{Reporter, Runbook},
    model::{Alert, AlertState, text::printable},
    outbound::web_url,
};

pub(super) const FINDINGS_LISTED: usize = 250;
const FINDINGS_SHOWN: usize = 5;
const RULES_SHOWN: usize = 5;
/// Slack cuts a text at 40,000 characters, and escaping can make five of one.
const LINE_LIMIT: usize = 600;
const ADVICE_LIMIT: usize = 2_000;
/// For a receiver that found one finding too large.
const BRIEF_LIMIT: usize = 120;

/// The contents of one request.
pub(in crate::alert) struct Message<'a> {
    pub batch: &'a Batch,
    pub team: &'a str,
    pub reporter: &'a Reporter,
    /// It comes from `brokerguard alerts test`.
    pub is_test: bool,
}

impl Message<'_> {
    /// The most severe findings, with their runbook as a link where there is one.
    pub(in crate::alert) fn findings(&self) -> Vec<Alert> {
        let mut listed: Vec<_> = self.batch.alerts.iter().take(FINDINGS_LISTED).cloned().collect();
        for alert in &mut listed {
            if let Some(Runbook::Link(url)) = self.reporter.runbook(alert) {
                alert.runbook = Some(url.into());
            }
            if self.batch.is_brief {
                alert.summary = shortened(&alert.summary, BRIEF_LIMIT);
                alert.advice = shortened(&alert.advice, BRIEF_LIMIT);
            }
        }
        listed
    }

    /// A few lines for a person. Nothing in them becomes a mention in a chat program.
    pub(in crate::alert) fn text(&self) -> String {
        let mut lines = vec![escaped(&self.heading())];
        lines.extend(self.finding_lines().iter().map(|line| escaped(line)));
        if let Some(worst) = self.advised() {
            if !worst.advice.is_empty() {
                lines.push(advice(worst));
            }
            if let Some(runbook) = self.reporter.runbook(worst) {
                let runbook = match runbook {
                    Runbook::Link(url) => link(url.as_str()),
                    Runbook::Text(words) => escaped(&shortened(&words, LINE_LIMIT)),
                };
                lines.push(format!("Runbook: {runbook}"));
            }
        }
        lines.extend(self.notes());
        lines.join("\n")
    }

    /// One line, not escaped.
    pub(in crate::alert) fn heading(&self) -> String {
        let Self { batch, reporter, .. } = self;
        let state = batch.state.to_string().to_uppercase();
        shortened(&format!("{state}: {}, from {reporter}", summary(&batch.alerts)), LINE_LIMIT)
    }

    /// A line for each of the worst few findings, not escaped.
    pub(in crate::alert) fn finding_lines(&self) -> Vec<String> {
        let Batch { alerts, is_brief, .. } = self.batch;
        let limit = if *is_brief { BRIEF_LIMIT } else { LINE_LIMIT };
        let shown = alerts.iter().take(FINDINGS_SHOWN);
        let mut lines = Vec::from_iter(shown.map(|alert| shortened(&line(alert), limit)));
        if alerts.len() > FINDINGS_SHOWN {
            lines.push(format!("and {} more", alerts.len() - FINDINGS_SHOWN));
        }
        lines
    }

    /// The finding whose advice and runbook the message shows.
    pub(in crate::alert) fn advised(&self) -> Option<&Alert> {
        let Batch { state, alerts, is_brief, .. } = self.batch;
        alerts.first().filter(|_| *state == AlertState::Firing && !is_brief)
    }

    /// The closing lines. They hold no text from outside.
    pub(in crate::alert) fn notes(&self) -> Vec<String> {
        let Batch { state, others, left_over, dropped, .. } = self.batch;
        let mut lines = Vec::new();
        if *state == AlertState::Withdrawn {
            lines.push("This agent no longer watches this. The fault may still be there.".into());
        }
        for (what, count) in [
            ("Left for further messages", left_over),
            ("Ended findings that could not be sent", dropped),
            ("Other findings that still fire", others),
        ] {
            if *count > 0 {
                lines.push(format!("{what}: {count}"));
            }
        }
        lines
    }
}

/// Such as `200 findings (190 lag-growing, 10 consumer-stalled)`, the most severe rule first.
fn summary(alerts: &[Alert]) -> String {
    if let [only] = alerts {
        return only.rule.to_string();
    }
    let mut rules = Vec::from_iter(alerts.iter().into_group_map_by(|alert| &alert.rule));
    let highest = |group: &[&Alert]| group.iter().map(|alert| alert.severity).max();
    rules.sort_by_key(|(rule, group)| (Reverse((highest(group), group.len())), *rule));
    let shown = rules.iter().take(RULES_SHOWN);
    let mut parts: Vec<_> = shown.map(|(rule, group)| format!("{} {rule}", group.len())).collect();
    if rules.len() > RULES_SHOWN {
        let rest: usize = rules[RULES_SHOWN..].iter().map(|(_, group)| group.len()).sum();
        parts.push(format!("{rest} of other rules"));
    }
    format!("{} findings ({})", alerts.len(), parts.join(", "))
}

fn line(alert: &Alert) -> String {
    let Alert { severity, policy, rule, labels, summary, .. } = alert;
    let cause = alert.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
    format!("• {severity} {policy}/{rule}{labels}{cause}: {summary}")
}

/// A URL in the advice is the policy's own, and stays whole. But any client can choose the name of
/// a group, and the advice may quote it.
fn advice(alert: &Alert) -> String {
    let advice = shortened(&alert.advice, ADVICE_LIMIT);
    if alert.labels.iter().any(|(_, name)| name.contains("://")) {
        return escaped(&advice);
    }
    let mut words = advice.split(' ').map(|word| {
        let is_url = web_url(word.trim_start_matches('(')).is_some();
        let has_markup = word.contains(['<', '>']) || word.contains("](");
        if is_url && !has_markup { link(word) } else { escaped(word) }
    });
    words.join(" ")
}

/// The same address, with nothing in it that a chat program reads as markup.
fn link(url: &str) -> String {
    let escapes = [("@", "%40"), ("<", "%3C"), (">", "%3E"), ("](", "]%28")];
    escapes.into_iter().fold(url.to_owned(), |url, (from, to)| url.replace(from, to))
}

/// One line of at most `limit` characters, with a sign if it was cut.
pub(in crate::alert) fn shortened(text: &str, limit: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= limit {
        return text.into();
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// Slack reads `<…>` as a mention or a link, and its imitators read `@all`, `[…](…)` and bare URLs.
/// A zero-width space breaks those without changing what is seen.
fn escaped(text: &str) -> String {
    let breaks = [("@", "@\u{200b}"), ("://", ":\u{200b}//"), ("](", "]\u{200b}(")];
    let escapes = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")].into_iter().chain(breaks);
    escapes.fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}
