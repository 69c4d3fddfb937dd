//! A plugin that declares its own beans and settings.

use brokerguard::{collect::catalog::Catalog, daemon, simulation::scenario};
use brokerguard_lab::{Agent, Cluster, Collector, KAFKA_4_1, Security, Topic, json_of, wait_until};

use super::*;

const PURGATORIES: &str = "kafka.server:type=DelayedOperationPurgatory,name=NumDelayedOperations,*";

fn settings(pattern: &str, label: &str, setting: &str) -> String {
    format!("settings = {{ pattern = {pattern:?}, label = {label:?}, setting = {setting:?} }}")
}

fn usual() -> String {
    settings(PURGATORIES, "{delayedOperation}", "message.max.bytes")
}

#[test]
fn one_file_reads_a_new_bean_and_new_settings_on_a_real_broker_even_beside_its_next_version() {
    let (cluster, collector) = (Cluster::shared(KAFKA_4_1), Collector::running(Security::Plain));
    cluster.driver().create_topic(Topic::new("declared").set("index.interval.bytes", 1234));
    let config = format!(
        "[otlp]\nendpoint = {:?}\n[policy.requester]\nmode = 'observe'\n{}",
        collector.http_endpoint(),
        usual()
    );
    let agent = Agent::beside(cluster.node(1), &config);
    let file = agent.install_plugin("requester.wasm", &REQUESTER_FILE);
    agent.install_plugin("shadow/requester.wasm", &REQUESTER_FILE);

    let summaries = || {
        let findings = agent.status().findings.into_iter().filter(|it| &*it.rule == "declared");
        Vec::from_iter(findings.map(|it| it.summary))
    };
    let expected = r#"["AlterAcls", "Produce", "ShareFetch"] Some("1048588") Some(1234)"#;
    wait_until("both versions' findings", summaries, |found| *found == [expected; 2]);
    let rounds = agent.status().rounds as usize;
    wait_until(
        "the export",
        || collector.points_of("kafka.broker.up", &[]).len(),
        |count| *count >= rounds,
    );
    assert_eq!(collector.latest("acme.delayed", &[]), None);

    let mut inspect = agent.command(&["plugin", "inspect", "--json"]);
    let shown =
        json_of(&inspect.arg(file).env("XDG_CACHE_HOME", &**agent.folder()).output().unwrap());
    let declared =
        [&shown["beans"][0]["pattern"], &shown["topic_settings"][0], &shown["broker_settings"][0]];
    assert_eq!(declared, [PURGATORIES, "index.interval.bytes", "message.max.bytes"]);
}

#[test]
fn what_may_hold_a_secret_or_is_not_allowed_is_refused_at_the_load() {
    let known = daemon::known_series(&Catalog::built_in());
    let load =
        |config: String| REQUESTER.configure(&policies(&format!("[requester]\n{config}")), &known);
    assert_refused!(load(settings("java.lang:type=Runtime", "a", "a")), LoadError::Bean { .. });
    assert_refused!(load(settings(PURGATORIES, "{@Name}", "a")), LoadError::Bean { .. });
    assert_refused!(
        load(settings(PURGATORIES, "a", "ssl.key.password")),
        LoadError::Call(CallError::SecretSetting(_))
    );
    assert_refused!(
        load(format!("allow_beans = ['kafka.log:*']\n{}", usual())),
        LoadError::Config(invalid) if invalid.key == "policy.requester.allow_beans"
    );
    assert!(load(format!("allow_beans = ['kafka.server:*']\n{}", usual())).is_ok());
}

#[test]
fn a_scenario_gives_what_the_plugin_declares() {
    let text = format!(
        "node.settings.message.max.bytes = 7\n[policy.requester]\n{}\n\
         [[topic]]\nname = 'declared'\nsettings.index.interval.bytes = 8\n\
         [[series]]\nname = 'acme.delayed'\nlabels.operation = 'Produce'\nvalue = 1\n\
         [[expect]]\nat = '1m'\nfinding = 'declared'\nsays = '[\"Produce\"] Some(\"7\") Some(8)'",
        usual()
    );
    let folder = Scratch::new("scenario");
    let result = scenario::run(&REQUESTER, &folder.write("a.toml", text), |_| {});
    assert_eq!(result.unwrap().failures, [""; 0]);
}
