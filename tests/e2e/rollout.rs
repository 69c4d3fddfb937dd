//! A plugin's way from its author to a fleet, and back.

use std::{fs, process::Output};

use brokerguard::{daemon::Status, files, model::PolicyState};
use brokerguard_lab::*;
use serde_json::{Value, json};

use crate::hot_reload::INPUT;

struct Team {
    folder: Scratch,
    registry: Registry,
    key: String,
}

impl Team {
    fn new() -> Self {
        let folder = Scratch::new("team");
        let made = agent_command()
            .args(["plugin", "keygen", "--json"])
            .arg(folder.join("team.key"))
            .output();
        let key = json_of(&made.unwrap())["public_key"].as_str().unwrap().into();
        Self { folder, registry: Registry::running(), key }
    }

    /// Signs and pushes it, and returns its digest.
    fn release(&self, tag: &str, wasm: &[u8], key: Option<&str>) -> String {
        let file = self.folder.write("probe.wasm", wasm);
        if let Some(key) = key {
            run(agent_command()
                .args(["plugin", "sign", "--key"])
                .arg(self.folder.join(key))
                .arg(&file));
        }
        let mut push = agent_command();
        push.args(["plugin", "push"]).arg(&file).arg(self.reference(tag));
        run(push.args(self.registry.options()));
        files::digest(&fs::read(file).unwrap())
    }

    fn reference(&self, tag: &str) -> String {
        self.registry.reference(&format!("kafka/probe:{tag}"))
    }

    fn pull(&self, agent: &Agent, tag: &str, into: &str) -> Output {
        let mut pull = agent.command(&["plugin", "pull", &self.reference(tag)]);
        pull.arg("--out");
        pull.arg(agent.folder().join(into)).args(self.registry.options()).output().unwrap()
    }
}

fn version<'a>(status: &'a Status, name: &str) -> Option<&'a str> {
    let policy = status.policies.iter().find(|it| *it.name == *name)?;
    policy.version.as_deref().filter(|_| policy.state == PolicyState::Active)
}

fn wait_for_versions(agent: &Agent, current: &str, in_shadow: Option<&str>) {
    agent.wait_for_status(&format!("{current} beside {in_shadow:?}"), |status| {
        (version(status, "probe"), version(status, "probe@shadow")) == (Some(current), in_shadow)
    });
    agent.wait_for_rounds(1);
}

fn compare(agent: &Agent) -> (Option<i32>, Value) {
    let output = agent.run(&["plugin", "compare", "probe", "--json"]);
    (output.status.code(), json_of(&output)["comparisons"][0].take())
}

/// A version whose rule `first` has another name, so that it reports something else.
fn other_findings(mut wasm: Vec<u8>) -> Vec<u8> {
    let places = Vec::from_iter((0..wasm.len()).filter(|&at| wasm[at..].starts_with(b"first")));
    for at in places {
        wasm[at..at + 5].copy_from_slice(b"third");
    }
    wasm
}

#[test]
fn a_signed_plugin_is_pulled_tried_in_shadow_promoted_and_rolled_back_with_no_round_unjudged() {
    let (team, collector, sink) = (Team::new(), Collector::running(Security::Plain), Sink::start());
    let digests = [
        ("1", probe("probe", "1")),
        ("2", probe("probe", "2")),
        ("3", other_findings(probe("probe", "3"))),
    ]
    .map(|(tag, wasm)| team.release(tag, &wasm, Some("team.key")));
    let agent = Agent::stopped(&format!(
        "plugin_keys = [{:?}]\n{INPUT}\n[policy.probe]\nmode = 'observe'\nsha256 = {digests:?}\n\
         [[route]]\npolicy = 'probe'\nteam = 't'\nwebhook_url = {:?}\n[otlp]\nendpoint = {:?}\n{}",
        team.key,
        sink.url("/hook"),
        collector.http_endpoint(),
        Cluster::shared(KAFKA_4_1).node(1).jmx.toml()
    ));
    assert!(team.pull(&agent, "1", "plugins/").status.success());
    agent.start();
    wait_for_versions(&agent, "1", None);
    sink.wait_for("/hook", 1);

    assert!(team.pull(&agent, "3", "plugins/shadow/").status.success());
    wait_for_versions(&agent, "1", Some("3"));
    let (code, comparison) = compare(&agent);
    let sides = comparison["differences"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["rule"], it["current"]["state"], it["new"]["state"]]));
    assert_eq!(
        (code, Value::from_iter(sides)),
        (Some(1), json!([["first", "firing", "quiet"], ["third", "quiet", "firing"]]))
    );
    let shown = String::from_utf8(agent.run(&["plugin", "compare"]).stdout).unwrap();
    assert!(shown.contains("first: critical now, quiet in the new version"), "{shown}");

    assert!(team.pull(&agent, "2", "plugins/shadow/").status.success());
    wait_for_versions(&agent, "1", Some("2"));
    let (code, comparison) = compare(&agent);
    assert_eq!((code, &comparison["new_digest"]), (Some(0), &json!(digests[1])), "{comparison}");
    assert!(comparison["rounds_with_shared_findings"].as_u64() > Some(0), "{comparison}");
    let info = [
        ("policy", "probe@shadow"),
        ("version", "2"),
        ("digest", &digests[1]),
        ("mode", "shadow"),
        ("state", "active"),
    ];
    wait_for("who runs what", || collector.latest("brokerguard.policy.info", &info) == Some(1.0));

    let plugins = agent.folder().join("plugins");
    fs::rename(plugins.join("shadow/probe.wasm"), plugins.join("probe.wasm")).unwrap();
    wait_for_versions(&agent, "2", None);
    assert!(team.pull(&agent, "1", "plugins/").status.success());
    wait_for_versions(&agent, "1", None);

    let rounds = agent.status().rounds as usize;
    let all = wait_until(
        "every round",
        || collector.points_of("kafka.broker.up", &[]),
        |it| it.len() > rounds,
    );
    let judged =
        collector.points_of("brokerguard.finding", &[("policy", "probe"), ("rule", "first")]);
    let active =
        collector.points_of("brokerguard.policy.info", &[("policy", "probe"), ("state", "active")]);
    for round in all[..rounds].iter().filter(|it| it.time >= judged[0].time) {
        for points in [&judged, &active] {
            assert!(points.iter().any(|it| it.time == round.time && it.value == 1.0), "{round:?}");
        }
    }
    assert_eq!(sink.taken("/hook").len(), 1, "only the first finding is sent");
    assert_eq!(agent.firing("policy-failed"), None);
}

#[test]
fn a_changed_byte_an_unknown_key_and_no_signature_are_refused_by_pull_and_by_the_agent() {
    let team = Team::new();
    let stranger = team.folder.join("stranger.key");
    run(std::process::Command::new("openssl")
        .args(["genpkey", "-algorithm", "ed25519", "-out"])
        .arg(&stranger));
    let config = |keys: &[&str]| {
        format!(
            "plugin_keys = {keys:?}\n{INPUT}\n[policy.probe]\nmode = 'observe'\n{}",
            JmxPort::new(JmxSetup::default()).toml()
        )
    };
    let agent = Agent::running(&config(&[&team.key]));
    let good = team.release("good", &probe("probe", "good"), Some("team.key"));
    assert!(team.pull(&agent, "good", "plugins/").status.success());
    wait_for_versions(&agent, "good", None);

    let mut changed = fs::read(team.registry.stored(&good)).unwrap();
    changed[1_000] ^= 1;
    fs::write(team.registry.stored(&good), &changed).unwrap();
    let by_stranger = team.release("stranger", &probe("probe", "stranger"), Some("stranger.key"));
    let unsigned = team.release("unsigned", &probe("probe", "unsigned"), None);
    for (tag, digest, at_pull, at_load) in [
        ("good", &good, "is damaged", "has changed since"),
        ("stranger", &by_stranger, "not in plugin_keys", "not in plugin_keys"),
        ("unsigned", &unsigned, "not signed", "not signed"),
    ] {
        let refused = team.pull(&agent, tag, "elsewhere/");
        assert!(!refused.status.success() && errors(&refused).contains(at_pull), "{refused:?}");
        assert!(!agent.folder().join("elsewhere").exists());

        agent.install_plugin("probe.wasm", &fs::read(team.registry.stored(digest)).unwrap());
        let status = agent.wait_for_status(at_load, |status| {
            status
                .policies
                .iter()
                .any(|it| it.error.as_ref().is_some_and(|it| it.contains(at_load)))
        });
        assert_eq!(version(&status, "probe"), Some("good"));
    }

    // The version that was kept stops as soon as its key is no longer trusted.
    let other_key = format!("ed25519:{}=", "A".repeat(43));
    agent.configure(&config(&[&other_key]));
    agent.wait_for_status("the key's removal", |status| version(status, "probe").is_none());
    agent.configure(&config(&[]));
    wait_for_versions(&agent, "unsigned", None);

    let wrong = team.folder.write("wrong", "not-the-password");
    let mut pull = agent.command(&["plugin", "pull", &team.reference("good"), "--user", "team"]);
    let refused = pull
        .arg("--password-file")
        .arg(wrong)
        .arg("--ca-file")
        .arg(&Pki::shared().ca_pem)
        .output()
        .unwrap();
    let message = errors(&refused);
    assert!(
        message.contains("--password-file") && !message.contains("not-the-password"),
        "{message}"
    );
    let hub = agent.run(&["plugin", "pull", "team/probe:1"]);
    assert!(errors(&hub).contains("HOST/NAME:TAG"), "{hub:?}");
}
