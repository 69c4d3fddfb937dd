use serde_json::Value;

use super::{critical, reporter};
use crate::{
    alert::{
        messages::{Batch, Message},
        receivers::{MessageFormat, teams::Teams},
    },
    model::{Alert, AlertState},
    tls::Secret,
};

fn card(alerts: Vec<Alert>) -> Value {
    let batch = Batch { state: AlertState::Firing, alerts, ..Batch::default() };
    let message = Message { batch: &batch, team: "t", reporter: &reporter(1), is_test: false };
    Teams.body(&message, &Secret::default())["attachments"][0]["content"].take()
}

#[test]
fn text_from_outside_is_neither_markdown_nor_escaped() {
    let words = "**a** [b](https://a.invalid) <at>c</at> & _d_";
    let summary = format!("{words} {{{{DATE(2026-01-01T00:00:00Z)}}}}");
    let runbook = Some("https://wiki.example/lag".into());
    let card = card(vec![Alert { summary, advice: words.into(), runbook, ..critical("a") }]);
    let runs = card["body"].as_array().unwrap().iter().map(|block| {
        assert!(block["type"] == "RichTextBlock" && block["inlines"][0]["type"] == "TextRun");
        block["inlines"][0]["text"].as_str().unwrap()
    });
    let [heading, finding, advice] = Vec::from_iter(runs)[..] else { panic!("{card}") };
    assert_eq!(
        (heading, advice),
        ("FIRING: lag-growing, from node 1 on kafka-1, cluster c", words)
    );
    assert!(finding.contains(words) && !finding.contains("{{DATE"), "{finding}");
    assert_eq!(card["actions"][0]["url"], "https://wiki.example/lag");
}

#[test]
fn the_largest_card_fits() {
    for letter in ["\u{1f600}", "\\", "{{DATE"] {
        let long = letter.repeat(5_000);
        let alert = Alert {
            rule: long.as_str().into(),
            summary: long.clone(),
            advice: long.clone(),
            runbook: Some(long),
            ..critical("a")
        };
        assert!(card(vec![alert; 300]).to_string().len() < 24_000);
    }
}
