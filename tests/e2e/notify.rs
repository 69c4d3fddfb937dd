//! Routes and notifiers, with no broker. A file that is no plugin makes a finding at will.

mod cluster;
mod fleet;
mod rules;
mod services;

use std::{fs, process::Output};

use brokerguard_lab::*;
use serde_json::{Value, json};

const IDENTITY: &str = r#"{"format":1,"node":{"node_id":3,"cluster_id":"c1","broker":true}}"#;

fn config(routes: &str) -> String {
    let jmx = JmxPort::new(JmxSetup::default()).toml();
    format!("{routes}\n[policy_defaults]\nhold = '0s'\n{jmx}")
}

/// Its only findings are `policy-failed`.
fn quiet(routes: &str) -> String {
    config(&format!(
        "{routes}\n[policy.replica-health]\nmode = 'shadow'\n\
         [policy.agent.rule.notify-failing]\nenabled = false"
    ))
}

fn webhook(team: &str, url: &str) -> String {
    format!("[[route]]\nteam = {team:?}\ncontinue = true\nwebhook_url = {url:?}\n")
}

fn break_plugin(agent: &Agent, name: &str) {
    agent.install_plugin(name, b"not a component");
}

fn mend_plugin(agent: &Agent, name: &str) {
    fs::remove_file(agent.folder().join("plugins").join(name)).unwrap();
}

/// Such as `firing a.wasm b.wasm`.
fn outlines(messages: &[Received]) -> Vec<String> {
    let outline = |Received { body, .. }: &Received| {
        let findings = body["findings"].as_array().unwrap().iter();
        let words = findings.map(|finding| &finding["labels"]["plugin"]);
        let words = [&body["status"]].into_iter().chain(words).map(|it| it.as_str().unwrap());
        words.collect::<Vec<_>>().join(" ")
    };
    messages.iter().map(outline).collect()
}

fn wait_for_warning(agent: &Agent, text: &str) {
    agent.wait_for_status(text, |status| status.warnings.iter().any(|each| each.contains(text)));
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

#[test]
fn a_webhook_hears_of_each_change_once_across_a_reload_and_restarts() {
    let sink = Sink::start();
    let route = webhook("platform", &sink.url("/hook"));
    let agent = Agent::stopped(&quiet(&route));
    break_plugin(&agent, "a.wasm");
    agent.start();
    let first = sink.wait_for("/hook", 1).remove(0);
    assert_eq!(
        (&first.body["team"], &*first.headers["content-type"]),
        (&json!("platform"), "application/json")
    );
    assert!(first.body["text"].as_str().unwrap().contains("`brokerguard runbook policy-failed`"));
    assert!(text(&agent.run(&["runbook", "policy-failed"])).contains("`quarantined`"));
    assert!(text(&agent.run(&["runbook", "policy-faild"])).contains("did you mean"));

    let since = agent.wait_for_firing("policy-failed").since;
    agent.configure(&quiet(&(webhook("newcomer", &sink.url("/new")) + &route)));
    assert_eq!(outlines(&sink.wait_for("/new", 1)), ["firing a.wasm"]);
    agent.restart();
    assert_eq!(agent.firing("policy-failed").unwrap().since, since);
    break_plugin(&agent, "b.wasm");
    sink.wait_for("/hook", 2);

    agent.stop();
    mend_plugin(&agent, "a.wasm");
    agent.start();
    assert_eq!(
        outlines(&sink.wait_for("/hook", 3)),
        ["firing a.wasm", "firing b.wasm", "resolved a.wasm"]
    );
}

#[test]
fn a_receiver_that_fails_delays_no_other_and_is_told_once_it_is_back() {
    let sink = Sink::start();
    sink.answer("/hangs", Answer::Nothing);
    sink.answer("/busy", Answer::Status(503));
    sink.answer("/moved", Answer::Redirect("/elsewhere"));
    sink.answer("/picky", Answer::Status(400));
    let paths = ["/hangs", "/busy", "/moved", "/picky", "/well"];
    let agent = Agent::running(&quiet(&paths.map(|path| webhook("t", &sink.url(path))).concat()));
    break_plugin(&agent, "a.wasm");
    sink.wait_for("/well", 1);
    for trouble in ["answers 503", "redirects are not followed", "gave no answer in 10s"] {
        wait_for_warning(&agent, trouble);
    }
    for (name, value) in [("dropped", 0.0), ("queued", 4.0), ("sent", 1.0)] {
        agent.wait_for_value(&format!("brokerguard.notify.{name}"), &[], |seen| seen == value);
    }
    agent.wait_for_value("brokerguard.notify.failures", &[], |failures| failures > 4.0);

    paths.iter().for_each(|path| sink.answer(path, Answer::Status(200)));
    agent.wait_for_value("brokerguard.notify.queued", &[], |queued| queued == 0.0);
    assert_eq!(paths.map(|path| sink.taken(path).len()), [1; 5]);
    assert!(sink.taken("/elsewhere").is_empty());
}

#[test]
fn a_receiver_that_fails_is_a_finding_for_the_others() {
    let sink = Sink::start();
    sink.answer("/picky", Answer::Status(400));
    let routes = ["/picky", "/well"].map(|path| webhook("t", &sink.url(path))).concat();
    let agent = Agent::running(&config(&routes));
    assert_eq!(agent.wait_for_firing("notify-failing").severity.to_string(), "critical");
    let has_heard = |path: &str, rule: &str| {
        sink.taken(path).iter().any(|it| it.body["text"].as_str().unwrap().contains(rule))
    };
    wait_for("the other to be told", || has_heard("/well", "agent/notify-failing"));

    sink.answer("/picky", Answer::Status(200));
    wait_for("the page", || has_heard("/picky", "replica-health/broker-down"));
    agent.wait_for_resolved("notify-failing");
}

#[test]
fn an_agent_with_no_route_says_so() {
    let sink = Sink::start();
    let agent = Agent::running(&config(""));
    let says_so = |words: String| words.contains("nobody is notified of findings");
    assert!(says_so(text(&agent.run(&["status", "--all"]))) && says_so(agent.log()));
    agent.configure(&config(&webhook("t", &sink.url("/hook"))));
    agent.wait_for_status("the note to go", |status| status.notes.is_empty());
}

#[test]
fn secrets_come_from_files_that_may_be_rotated_and_are_never_shown() {
    let sink = Sink::start();
    sink.answer("/s3cret-old", Answer::Status(403));
    let agent = Agent::stopped(&quiet(
        "[[route]]\nwebhook_url_file = 'url'\nwebhook_headers_file = 'headers'",
    ));
    agent.folder().write("url", sink.url("/s3cret-old") + "\n");
    agent.folder().write("headers", "Authorization: Bearer s3cret-one");
    break_plugin(&agent, "a.wasm");
    agent.start();
    wait_for_warning(&agent, "answers 403");
    let commands = [&["status", "--json"][..], &["metrics"], &["alerts", "test"]];
    let shown = commands.map(|command| text(&agent.run(command))).concat();

    agent.folder().write("headers", "Authorization: Bearer s3cret-two");
    agent.folder().write("url", sink.url("/s3cret-new"));
    assert_eq!(sink.wait_for("/s3cret-new", 1)[0].headers["authorization"], "Bearer s3cret-two");
    agent.stop();
    let saved = fs::read_to_string(agent.folder().join("state/alerts.json")).unwrap();
    assert!(shown.contains("NOT SENT") && ![shown, saved, agent.log()].concat().contains("s3cret"));
}

#[test]
fn a_drill_says_who_was_told_and_who_could_not_be_reached() {
    let (sink, manager) = (Sink::start(), Alertmanager::running(Security::MutualTls));
    let (own, ca) = (Pki::agent(), &Pki::shared().ca_pem);
    let routes = |identity: &str| {
        config(&format!(
            "[[route]]\ntopic = 'pay*'\nteam = 'payments'\nwebhook_url = {:?}\n\
             [[route]]\nalertmanager_urls = [{:?}]\nca_file = {ca:?}\n{identity}",
            sink.url("/pay"),
            manager.url(),
        ))
    };
    let agent = Agent::stopped(&routes(""));
    let drill = |arguments: &[&str]| {
        let output = agent.run(&[&["alerts", "test", "--json"], arguments].concat());
        let all: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let told = all.iter().map(|each| json!([each["team"], each["error"].is_null()]));
        (output.status.code().unwrap(), Value::from_iter(told))
    };
    assert_eq!(drill(&[]), (1, json!([["payments", true], ["platform", false]])));
    assert_eq!(drill(&["--topic", "payments.eu"]), (0, json!([["payments", true]])));
    let body = &sink.taken("/pay")[1].body;
    assert!(body["drill"] == true && body["text"].as_str().unwrap().contains("DRILL"), "{body}");

    agent.configure(&routes(&format!(
        "cert_file = {:?}\nkey_file = {:?}",
        own.cert_pem, own.key_pem
    )));
    assert_eq!(drill(&["--topic", "payments.eu", "--platform"]), (0, json!([["platform", true]])));
    assert!(
        manager.sink.wait_for("/platform-pager", 1)[0].body["groupLabels"]["drill"].is_string()
    );

    agent.configure(&config(""));
    assert_eq!(agent.run(&["alerts", "test"]).status.code(), Some(1));
}

#[test]
fn each_alertmanager_is_kept_current_and_a_graver_finding_is_no_all_clear() {
    let managers = [(); 2].map(|()| Alertmanager::running(Security::Plain));
    let routes = |severity: &str| {
        quiet(&format!(
            "cluster_name = 'prod-eu'\nmanual_url = 'https://wiki.example/docs'\n\
             [[route]]\nteam = 'payments'\nalertmanager_urls = {:?}\n\
             [policy.agent.rule.policy-failed]\nseverity = {severity:?}",
            managers.each_ref().map(Alertmanager::url)
        ))
    };
    let agent = Agent::running(&routes("warning"));
    managers[1].stop();
    break_plugin(&agent, "a.wasm");
    let first = managers[0].wait_for_alert(&[("rule", "policy-failed"), ("plugin", "a.wasm")]);
    let runbook = "https://wiki.example/docs/policies/agent.md#policy-failed";
    assert_eq!(first["annotations"]["runbook_url"], runbook);
    assert_eq!(first["labels"]["cluster_name"], "prod-eu");
    wait_for_warning(&agent, &format!("{} cannot be reached", managers[1].url()));
    managers[1].start();
    managers[1].wait_for_alert(&[("team", "payments")]);
    wait_until("a refresh", || managers[0].alerts(), |all| all[0]["endsAt"] != first["endsAt"]);

    let sink = &managers[0].sink;
    sink.wait_for("/payments", 1);
    agent.restart();
    agent.configure(&routes("critical"));
    sink.wait_for("/payments", 2);
    wait_until("the warning to end", || managers[0].alerts(), |all| all.len() == 1);
    assert!(sink.taken("/payments").iter().all(|each| each.body["status"] == "firing"));

    mend_plugin(&agent, "a.wasm");
    wait_for("the all-clear", || {
        sink.taken("/payments").pop().unwrap().body["status"] == "resolved"
    });
    wait_until("no alert", || managers[1].alerts(), Vec::is_empty);
}

#[test]
fn maintenance_outlasts_a_restart_and_an_overrun_pages() {
    let manager = Alertmanager::running(Security::Plain);
    let route = format!("[[route]]\nalertmanager_urls = [{:?}]", manager.url());
    let agent = Agent::running(&quiet(&route));
    let maintenance = |arguments: &[&str]| agent.run(&[&["maintenance"], arguments].concat());
    assert_eq!(text(&maintenance(&["end"])), "not under maintenance\n");
    assert_eq!(maintenance(&["start", "--for", "2d"]).status.code(), Some(64));
    let nameless = maintenance(&["start", "--for", "1h"]);
    assert!(!nameless.status.success() && text(&nameless).contains("never reached its broker"));

    agent.stop();
    agent.folder().write("state/node.json", IDENTITY);
    agent.folder().write("state/alerts.json", "{ cut short");
    agent.start();
    wait_for_warning(&agent, "alerts.json.damaged");
    assert!(maintenance(&["start", "--for", "30m"]).status.success());
    assert_eq!(manager.silences().len(), 1);
    agent.process().signal(Signal::KILL);
    agent.process().wait();
    agent.configure(&config(&route));
    agent.start();
    agent.wait_for_status("a muted finding", |it| {
        it.findings.iter().any(|it| it.is_live() && it.muted)
    });
    assert!(text(&agent.run(&["status"])).contains("under maintenance until"));
    assert_eq!(manager.alerts(), Vec::<Value>::new());

    assert!(maintenance(&["start", "--for", "2s"]).status.success());
    let page = manager.sink.wait_for("/platform-pager", 1).remove(0).body;
    assert_eq!(
        (&page["commonLabels"]["cluster"], &page["commonLabels"]["broker"]),
        (&json!("c1"), &json!("3"))
    );
    assert_eq!(agent.status().maintenance, None);

    // The grace of an end is not for a broker that is still away.
    assert!(maintenance(&["start", "--for", "1h"]).status.success());
    assert!(maintenance(&["end", "--grace", "1h"]).status.success());
    wait_until("the silence to be lifted", || manager.silences(), Vec::is_empty);
}
