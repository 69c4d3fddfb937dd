//! Microsoft Teams, through a webhook of its Workflows app, which takes an Adaptive Card.
//!
//! A `TextBlock` is Markdown and a `TextRun` is not, so all text goes into runs. The limits on its
//! lines keep a card under the 28 KB that Teams takes.

use serde_json::{Value, json};

use super::{MessageFormat, ReceiverKind, RouteKeys, Target};
use crate::{
    alert::{
        endpoint::Location,
        messages::{Message, shortened},
        reporter::Runbook,
    },
    model::{AlertState, Severity},
    tls::Secret,
};

const ADVICE_LIMIT: usize = 1_000;
const RUNBOOK_LIMIT: usize = 600;

pub(in crate::alert) struct Teams;

pub(super) fn targets(keys: &RouteKeys) -> Vec<Target> {
    let Some(file) = keys.file("teams_url_file", &keys.route.teams_url_file) else {
        return Vec::new();
    };
    let url = Location::File(file);
    vec![Target { kind: ReceiverKind::Teams, url, headers_file: None, secret_file: None }]
}

impl MessageFormat for Teams {
    fn max_findings(&self) -> usize {
        usize::MAX
    }

    fn body(&self, message: &Message, _secret: &Secret) -> Value {
        let mut heading = paragraph(&message.heading());
        heading["inlines"][0]["weight"] = json!("bolder");
        heading["inlines"][0]["color"] = json!(colour(message));
        let mut lines = message.finding_lines();
        let mut actions = Vec::new();
        if let Some(worst) = message.advised() {
            if !worst.advice.is_empty() {
                lines.push(shortened(&worst.advice, ADVICE_LIMIT));
            }
            match message.reporter.runbook(worst) {
                Some(Runbook::Link(url)) if url.as_str().len() <= RUNBOOK_LIMIT => actions.push(
                    json!({ "type": "Action.OpenUrl", "title": "Runbook", "url": url.as_str() }),
                ),
                Some(Runbook::Text(words)) => {
                    lines.push(format!("Runbook: {}", shortened(&words, RUNBOOK_LIMIT)));
                }
                _ => {}
            }
        }
        lines.extend(message.notes());
        let body = [heading].into_iter().chain(lines.iter().map(|line| paragraph(line)));
        json!({
            "type": "message",
            "attachments": [{
                "contentType": "application/vnd.microsoft.card.adaptive",
                "contentUrl": null,
                "content": {
                    "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                    "type": "AdaptiveCard",
                    "version": "1.4",
                    "body": Value::from_iter(body),
                    "actions": actions,
                },
            }],
        })
    }
}

fn colour(message: &Message) -> &'static str {
    let worst = message.batch.alerts.first().map(|alert| alert.severity);
    match (message.batch.state, worst) {
        (AlertState::Resolved, _) => "good",
        (AlertState::Firing, Some(Severity::Critical)) => "attention",
        (AlertState::Firing, Some(Severity::Warning)) => "warning",
        _ => "default",
    }
}

fn paragraph(text: &str) -> Value {
    // Even a run expands `{{DATE(…)}}`. A zero-width space breaks that without changing what is seen.
    let text = text.replace("{{DATE", "{{\u{200b}DATE").replace("{{TIME", "{{\u{200b}TIME");
    json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] })
}
