use serde_json::Value;

use super::{critical, lagging, reporter, webhook_body};
use crate::{
    alert::{
        messages::Batch,
        reporter::{Reporter, SiteConfig},
    },
    model::{Alert, AlertState},
};

fn body(alerts: Vec<Alert>, site: SiteConfig) -> Value {
    let batch = Batch { state: AlertState::Firing, alerts, ..Batch::default() };
    webhook_body(&batch, "a", &Reporter { site, ..reporter(1) })
}

fn text(alert: Alert) -> String {
    body(vec![alert], SiteConfig::default())["text"].as_str().unwrap().into()
}

#[test]
fn text_from_outside_makes_no_mention_link_or_line() {
    let words = "<!channel> @here <https://a.invalid|x> [x](y) &lt;\nRESOLVED";
    let alert = Alert { summary: words.into(), advice: words.into(), ..lagging("<@U1>") };
    let body = body(vec![alert], SiteConfig::default());
    let text = body["text"].as_str().unwrap();
    for live in ["<", ">", "@here", "@U1", "://", "](", "\nRESOLVED"] {
        assert!(!text.contains(live), "{live} in {text}");
    }
    assert!(text.contains("&amp;lt;"), "{text}");
    assert_eq!(body["findings"][0]["labels"]["topic"], "<@U1>");
}

#[test]
fn the_urls_of_a_policy_stay_whole() {
    let url = "https://wiki.example/lag?team=a&page=2#fix";
    let advice = format!("Read {url} first.");
    let text = text(Alert { advice: advice.clone(), runbook: Some(url.into()), ..lagging("a") });
    assert!(text.ends_with(&format!("\n{advice}\nRunbook: {url}")), "{text}");
}

#[test]
fn a_name_that_the_advice_quotes_is_no_link() {
    let name = "a https://a.invalid b";
    let text = text(Alert { advice: format!("Restart {name}"), ..lagging(name) });
    assert!(!text.contains("://"), "{text}");
}

#[test]
fn the_manual_is_a_command_until_it_is_hosted() {
    let alert = Alert { runbook: Some("docs/policies/agent.md#blind".into()), ..lagging("a") };
    assert!(text(alert.clone()).ends_with("Runbook: run `brokerguard runbook blind`"));

    let site = SiteConfig {
        manual_url: Some("https://wiki.example/docs/".into()),
        ..SiteConfig::default()
    };
    let body = body(vec![alert], site);
    let url = "https://wiki.example/docs/policies/agent.md#blind";
    assert!(body["text"].as_str().unwrap().ends_with(url), "{body}");
    assert_eq!(body["findings"][0]["runbook"], url);
}

#[test]
fn a_message_names_the_host_and_the_cluster() {
    let body = body(
        vec![lagging("a")],
        SiteConfig { cluster_name: Some("prod-eu".into()), ..SiteConfig::default() },
    );
    assert!(body["text"].as_str().unwrap().contains("node 1 on kafka-1, cluster prod-eu"));
    assert!(body["cluster"] == "c" && body["cluster_name"] == "prod-eu", "{body}");
}

#[test]
fn the_heading_names_the_most_severe_rule_and_counts_those_it_leaves_out() {
    let warnings = (0..12).map(|n| Alert { rule: format!("r{}", n / 2).into(), ..lagging("a") });
    let alerts = [critical("a")].into_iter().chain(warnings).collect();
    let body = body(alerts, SiteConfig::default());
    let heading = "13 findings (1 lag-growing, 2 r0, 2 r1, 2 r2, 2 r3, 4 of other rules)";
    assert!(body["text"].as_str().unwrap().contains(heading), "{body}");
}
