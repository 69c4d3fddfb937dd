//! The commands, with no broker to watch.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
};

use brokerguard_lab::*;
use serde_json::{Value, json};

fn jmx() -> String {
    JmxPort::new(JmxSetup::default()).toml()
}

#[test]
fn a_config_error_names_its_place_and_exits_78() {
    let agent = Agent::stopped("[jmx]\nadress = '127.0.0.1:9999'");
    for command in ["run", "status", "metrics", "validate"] {
        let output = agent.run(&[command]);
        let message = errors(&output);
        assert_eq!((output.status.code(), message.lines().count()), (Some(78), 1), "{message}");
        for part in ["brokerguard.toml:6", "jmx.adress", "did you mean \"address\""] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn bad_tuning_of_a_built_in_policy_stops_the_start() {
    for (tuning, near_miss) in [
        ("[policy.replica-health.rule.broker-dwon]\nhold = '1s'", "\"broker-down\""),
        ("[policy.agent.rule.blnd]\nhold = '1s'", "\"blind\""),
    ] {
        let output = Agent::stopped(&format!("{tuning}\n{}", jmx())).run(&["run"]);
        let message = errors(&output);
        assert_eq!(output.status.code(), Some(78), "{message}");
        assert!(message.contains("brokerguard.toml:5") && message.contains(near_miss), "{message}");
    }
}

#[test]
fn a_broken_drop_in_or_a_late_secret_is_a_finding_until_it_is_corrected() {
    let (sink, hold) = (Sink::start(), "[policy_defaults]\nhold = '0s'");
    let agent = Agent::stopped(&format!("{hold}\n{}", jmx()));
    agent.folder().write("conf.d/tuning.toml", "policy.saturation.rule.typo.hold = '1s'");
    agent.folder().write("conf.d/team.toml", "[[route]]\nwebhook_url_file = 'team.url'");
    agent.start();
    let causes = || {
        let refused =
            agent.status().findings.into_iter().filter(|it| &*it.rule == "config-refused");
        BTreeSet::from_iter(refused.filter_map(|it| it.cause))
    };
    wait_until("both findings", causes, |seen| seen.iter().eq(["left-out", "route-off"]));
    agent.wait_for_firing("broker-down");
    assert!(agent.run(&["status"]).status.success());

    agent.folder().write("conf.d/team.url", sink.url("/team"));
    wait_until("the route to be on", causes, |seen| seen.iter().eq(["left-out"]));
    agent.folder().write("conf.d/tuning.toml", "");
    agent.wait_for_resolved("config-refused");
}

#[test]
fn validate_reports_every_fault_of_the_files_and_plugins() {
    let agent = Agent::stopped(&jmx());
    let valid = json_of(&agent.run(&["validate", "--json"]));
    assert_eq!((&valid["valid"], &valid["errors"]), (&json!(true), &json!([])));
    assert!(valid["policies"].as_array().unwrap().contains(&json!("replica-health")));

    agent.configure(&format!(
        "[policy.replica-helth]\nmode = 'off'\n{}",
        jmx().replace("ca_file = \"", "ca_file = \"/lost")
    ));
    agent.install_plugin("broken.wasm", b"not a component");
    let output = agent.run(&["validate"]);
    let message = errors(&output);
    assert_eq!(output.status.code(), Some(78));
    for part in ["jmx.ca_file", "did you mean \"replica-health\"", "broken.wasm"] {
        assert_eq!(message.lines().filter(|line| line.contains(part)).count(), 1, "{message}");
    }
    assert!(!agent.folder().join("state").exists());
}

#[test]
fn with_no_endpoint_the_agent_still_judges_logs_and_answers() {
    let agent = Agent::running(&format!("[policy_defaults]\nhold = '0s'\n{}", jmx()));
    agent.wait_for_firing("broker-down");
    assert!(agent.log().contains("firing critical replica-health/broker-down"), "{}", agent.log());

    let status = json_of(&agent.run(&["status", "--json"]));
    assert_eq!((&status["schema"], &status["health"]), (&json!(1), &json!("critical")));
    for key in ["up", "node_id", "cluster_id", "version"] {
        assert!(status["broker"].get(key).is_some(), "{status}");
    }
    let policy = status["policies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["name"] == "replica-health")
        .unwrap();
    assert_eq!(
        [&policy["state"], &policy["mode"], &policy["error"]],
        [&json!("active"), &json!("observe"), &Value::Null]
    );
    assert!(policy["digest"].as_str().unwrap().starts_with("sha256:"));
    for key in
        ["policy", "rule", "severity", "state", "labels", "cause", "summary", "advice", "since"]
    {
        assert!(status["findings"][0].get(key).is_some(), "{status}");
    }
    assert_eq!(status["actions"], json!([]));

    let text = String::from_utf8(agent.run(&["status"]).stdout).unwrap();
    assert!(text.starts_with("CRITICAL") && text.contains("replica-health/broker-down"), "{text}");
    let up = json!([{"name": "kafka.broker.up", "labels": {}, "value": 0.0}]);
    assert_eq!(json_of(&agent.run(&["metrics", "*.broker.up", "--json"])), up);
    assert_eq!(agent.run(&["metrics", "*.broker.up"]).stdout, b"kafka.broker.up 0\n");
}

#[test]
fn the_socket_is_private_single_and_cleaned_up() {
    let agent = Agent::running(&jmx());
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&agent.socket()), mode(agent.socket().parent().unwrap())], [0o660, 0o750]);

    let second = agent.run(&["run"]);
    assert!(!second.status.success() && errors(&second).contains("another agent is running"));

    let _idlers: Vec<_> = (0..10).map(|_| UnixStream::connect(agent.socket()).unwrap()).collect();
    let mut rude = UnixStream::connect(agent.socket()).unwrap();
    rude.write_all(&[b'['; 4096]).unwrap();
    let mut answer = String::new();
    rude.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("over 4096 bytes"), "{answer}");

    agent.process().signal(Signal::KILL);
    agent.process().wait();
    agent.start();
    agent.stop();
    assert!(!agent.socket().exists());
    let gone = agent.run(&["status"]);
    assert!(gone.status.code() == Some(69) && errors(&gone).contains("not running"), "{gone:?}");
}

#[test]
fn a_changed_config_applies_and_a_bad_one_leaves_the_old_in_force() {
    let (jmx, hold) = (jmx(), "[policy_defaults]\nhold = '0s'");
    let agent = Agent::running(&format!("{hold}\n{jmx}"));
    let since = agent.wait_for_firing("broker-down").since;

    let tuning = "[policy.replica-health.rule.broker-down]\nseverity = 'info'";
    agent.folder().write("conf.d/tuning.toml", tuning);
    agent.wait_for_status("the new severity", |status| {
        status.findings[0].severity.to_string() == "info"
    });

    agent.configure(&format!("intervl = '2s'\n{hold}\n{jmx}"));
    agent.wait_for_status("the reason", |status| {
        status.warnings.iter().any(|each| each.contains("earlier one") && each.contains("intervl"))
    });
    agent.configure(&format!("interval = '1h'\n{hold}\n{jmx}"));
    let status =
        agent.wait_for_status("the new interval", |status| status.interval_seconds == 3600.0);
    assert_eq!((status.findings[0].since, &status.warnings), (since, &Vec::new()));

    agent.process().signal(Signal::HUP);
    agent.wait_for_status("a round after SIGHUP", |now| now.rounds > status.rounds);
}

#[test]
fn a_collector_that_is_down_holds_up_no_round_and_misses_none() {
    let collector = Collector::stopped(Security::Plain);
    let agent = Agent::stopped(&format!("[policy_defaults]\nhold = '2s'\n{}", jmx()));
    let mut command = agent.command(&["run"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http_endpoint());
    agent.start_as(command);
    agent.wait_for_firing("broker-down");
    let rounds =
        agent.wait_for_status("the outage to be told", |status| !status.warnings.is_empty()).rounds;

    collector.start();
    wait_for("every round", || collector.points_of("kafka.broker.up", &[]).len() as u64 > rounds);
    let is_broker_down = |event: &&Event| event.attributes["rule"] == "broker-down";
    wait_for("the finding's event", || {
        collector.events().iter().filter(is_broker_down).count() == 1
    });
    assert!(agent.metrics("brokerguard.export.dropped").iter().all(|each| each.value == 0.0));
}
