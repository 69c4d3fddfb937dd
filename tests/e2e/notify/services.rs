//! PagerDuty and Teams, as loopback servers whose requests are held to each service's rules.

use std::collections::BTreeMap;

use brokerguard_lab::*;
use serde_json::Value;

use super::{break_plugin, config, mend_plugin, quiet, text, wait_for_warning};

pub(super) const EVENTS: &str = "/v2/enqueue";
pub(super) const KEY: &str = "s3cret00000000000000000000000001";
const NEXT_KEY: &str = "s3cret00000000000000000000000002";

#[derive(Debug)]
pub(super) struct Incident {
    pub routing_key: String,
    /// Of its first trigger.
    pub payload: Value,
    pub is_open: bool,
}

pub(super) fn pagerduty_keys(sink: &Sink) -> String {
    format!("pagerduty_key_file = 'pagerduty.key'\npagerduty_url = {:?}\n", sink.url(EVENTS))
}

/// What PagerDuty makes of the events so far.
pub(super) fn incidents(sink: &Sink) -> Vec<Incident> {
    let (mut all, mut open) = (Vec::<Incident>::new(), BTreeMap::new());
    for Received { body, .. } in sink.taken(EVENTS) {
        let field = |value: &Value| value.as_str().unwrap_or_else(|| panic!("{body}")).to_owned();
        let key = (field(&body["routing_key"]), field(&body["dedup_key"]));
        assert!(key.0.len() == 32 && (1..=255).contains(&key.1.len()), "{body}");
        if body["event_action"] == "resolve" {
            if let Some(place) = open.remove(&key) {
                let incident: &mut Incident = &mut all[place];
                incident.is_open = false;
            }
            continue;
        }
        let payload = &body["payload"];
        assert_eq!(body["event_action"], "trigger");
        assert!((1..=1_024).contains(&field(&payload["summary"]).len()), "{body}");
        assert!(!field(&payload["source"]).is_empty(), "{body}");
        assert!(["critical", "error", "warning", "info"].contains(&&*field(&payload["severity"])));
        let routing_key = key.0.clone();
        open.entry(key).or_insert_with(|| {
            all.push(Incident { routing_key, payload: payload.clone(), is_open: true });
            all.len() - 1
        });
    }
    all
}

/// Whether each incident is open, oldest first.
#[track_caller]
pub(super) fn wait_for_incidents(sink: &Sink, expected: &[bool]) -> Vec<Incident> {
    let is_it = |all: &Vec<Incident>| all.iter().map(|it| &it.is_open).eq(expected);
    wait_until(&format!("incidents that are open as {expected:?}"), || incidents(sink), is_it)
}

#[test]
fn an_incident_follows_its_finding_through_a_rate_limit_a_restart_a_new_key_and_a_lost_route() {
    let sink = Sink::start();
    sink.answer(EVENTS, Answer::Status(429));
    let routes = |severity: &str| {
        let keys = pagerduty_keys(&sink);
        quiet(&format!(
            "[[route]]\n{keys}[policy.agent.rule.policy-failed]\nseverity = {severity:?}"
        ))
    };
    let agent = Agent::stopped(&routes("warning"));
    agent.folder().write("pagerduty.key", format!("{KEY}\n"));
    break_plugin(&agent, "a.wasm");
    agent.start();
    wait_for_warning(&agent, "answers 429");
    let shown = text(&agent.run(&["status", "--json"]));
    sink.answer(EVENTS, Answer::Status(200));
    wait_for_incidents(&sink, &[true]);

    agent.configure(&routes("critical"));
    assert_eq!(wait_for_incidents(&sink, &[false, true])[1].payload["severity"], "critical");
    agent.restart();
    mend_plugin(&agent, "a.wasm");
    wait_for_incidents(&sink, &[false, false]);

    break_plugin(&agent, "b.wasm");
    wait_for_incidents(&sink, &[false, false, true]);
    agent.folder().write("pagerduty.key", NEXT_KEY);
    agent.configure(&routes("critical"));
    assert_eq!(wait_for_incidents(&sink, &[false, false, false, true])[3].routing_key, NEXT_KEY);
    let saved = std::fs::read_to_string(agent.folder().join("state/alerts.json")).unwrap();
    assert!(![shown, saved, agent.log()].concat().contains("s3cret"));

    agent.configure(&quiet(""));
    wait_for_incidents(&sink, &[false; 4]);
}

#[test]
fn a_drill_leaves_no_incident_open_and_is_a_card_in_teams() {
    let sink = Sink::start();
    let route = format!("[[route]]\n{}teams_url_file = 'teams.url'", pagerduty_keys(&sink));
    let agent = Agent::stopped(&config(&route));
    agent.folder().write("pagerduty.key", KEY);
    agent.folder().write("teams.url", sink.url("/workflows?sig=s3cret"));
    let output = agent.run(&["alerts", "test"]);
    assert!(output.status.success() && !text(&output).contains("s3cret"), "{output:?}");

    let [drill] = &incidents(&sink)[..] else { panic!("{:?}", incidents(&sink)) };
    assert!(!drill.is_open && drill.payload["summary"].as_str().unwrap().contains("DRILL"));
    let message = sink.taken("/workflows?sig=s3cret").remove(0).body;
    let attachment = &message["attachments"][0];
    assert_eq!(message["type"], "message");
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    assert!(attachment["content"]["body"][1].to_string().contains("DRILL"), "{message}");
}
