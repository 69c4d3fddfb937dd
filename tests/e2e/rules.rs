//! Prometheus rule files, from the file to the page.

mod files;
mod promtool;

use std::{fs, time::Duration};

use brokerguard::{
    config::Policies,
    engine::{Engine, Outcome, RoundInput},
    model::{AlertState, Node, Snapshot},
    policy::KnownSeries,
    series::{Reading, Timestamp},
};
use brokerguard_lab::*;
use serde_json::json;

const INTERVAL: Duration = Duration::from_secs(10);

/// The policy in the real engine, on simulated time.
struct Simulated {
    engine: Engine,
    at: Timestamp,
    warnings: Vec<String>,
}

impl Simulated {
    fn new(file: impl AsRef<[u8]>, settings: &str, known: &[KnownSeries]) -> Self {
        let folder = Scratch::new("rules");
        let path = folder.write("rules.yml", file);
        // Only fuel is the same on every machine.
        let section =
            format!("[rules]\nmax_time = '1m'\nsettings = {{ files = [{path:?}], {settings} }}");
        let policies = Policies { named: toml::from_str(&section).unwrap(), ..Policies::default() };
        let plugin = rules_policy().configure(&policies, known).unwrap();
        let warnings = plugin.manifest().warnings.clone();
        let mut engine = Engine::new(INTERVAL, &policies);
        engine.adopt([plugin].into_iter().collect());
        // A whole number of weeks, so that the hour and the day are those at promtool's start.
        Self { engine, at: Timestamp::from_millis(3_000 * 7 * 86_400_000), warnings }
    }

    fn round(&mut self, readings: Vec<Reading>) -> Outcome {
        let node = Node { node_id: Some(1), broker: true, ..Node::default() };
        let snapshot = Snapshot { at: self.at, node, readings, ..Snapshot::default() };
        self.at = self.at + INTERVAL;
        let outcome = self.engine.evaluate(&RoundInput::new(&snapshot));
        assert_eq!(outcome.policies[0].error, None);
        outcome
    }
}

/// A rule file with these alerts. JSON is YAML too.
fn rule_file(rules: impl IntoIterator<Item = serde_json::Value>) -> String {
    json!({"groups": [{"name": "test", "rules": Vec::from_iter(rules)}]}).to_string()
}

#[test]
fn a_rule_on_a_new_bean_fires_on_a_real_broker_and_survives_a_bad_edit() {
    const HEAD: &str = "groups:\n- name: kafka\n  rules:\n";
    // No series of the catalog comes from this bean.
    const RULE: &str = "  - alert: SessionsExist\n    expr: kafka_server_fetchsessioncache_numincrementalfetchsessions >= 0\n    labels: {severity: critical}\n";
    let (node, sink) = (Cluster::shared(KAFKA_4_4).node(1), Sink::start());
    let agent = Agent::stopped(&format!(
        "[policy.rules]\nsettings.files = ['rules/*.yml']\n[policy.rules.rule.rule-refused]\nhold = '0s'\n\
         [[route]]\npolicy = 'rules'\nteam = 't'\nwebhook_url = {:?}\n{}",
        sink.url("/hook"),
        node.jmx.toml()
    ))
    .with_rules_compiled();
    agent.start();
    agent.wait_for_status("the hint", |it| {
        it.warnings.iter().any(|it| it.contains("no file matches"))
    });

    let path = agent.folder().write("rules/team.yml", format!("{HEAD}{RULE}"));
    let since = agent.wait_for_firing("SessionsExist").since;
    assert!(format!("{:?}", sink.wait_for("/hook", 1)).contains("SessionsExist is at"));

    for (bad, reason) in [
        (format!("{HEAD}{}", RULE.replace(">= 0", ">= ")), "SessionsExist in"),
        (format!("{HEAD}{RULE}\t- oops: ["), "not valid YAML"),
    ] {
        fs::write(&path, bad).unwrap();
        agent.wait_for_status(reason, |status| {
            let mut refusals = status.findings.iter().filter(|it| &*it.rule == "rule-refused");
            refusals.any(|it| it.summary.contains(reason))
        });
        assert_eq!(agent.firing("SessionsExist").map(|it| it.since), Some(since));
    }

    fs::write(&path, format!("{HEAD}{}", RULE.replace("sessions >=", "sesions >="))).unwrap();
    agent.wait_for_status("the misspelt name", |status| {
        status.warnings.iter().any(|it| {
            it.contains("did you mean kafka_server_fetchsessioncache_numincrementalfetchsessions")
        })
    });
    fs::write(&path, format!("{HEAD}{}", RULE.replace("incrementalfetch", ""))).unwrap();
    agent.wait_for_status("the name that is far from any", |status| {
        status.warnings.iter().any(|it| it.contains("_numsessions, but no bean gives it; check"))
    });
    fs::remove_file(&path).unwrap();
    agent.wait_for_status("no rules", |it| it.findings.iter().all(|it| &*it.policy != "rules"));
}

#[test]
fn both_kinds_of_names_are_read_on_a_real_broker_kept_from_the_export_and_replayed() {
    let (cluster, collector) = (Cluster::shared(KAFKA_4_1), Collector::running(Security::Plain));
    let driver = cluster.driver();
    driver.create_topic("ruled");
    driver.produce("ruled", 50);
    driver.commit("ruled-group", "ruled", 0, 1);
    let _traffic = driver.start_producer("ruled");
    let alerts = [
        ("Own", r#"rate(kafka_topic_io_bytes_total{topic="ruled",direction="in"}[5m]) > 0"#),
        ("Dotted", r#"{"kafka.partition.count"} > 0"#),
        (
            "Meter",
            r#"increase(kafka_server_brokertopicmetrics_bytesin_total{topic=~"rule."}[5m]) > 0"#,
        ),
        ("Flag", r#"kafka_cluster_partition_underreplicated{topic="ruled"} == 0"#),
        ("Offset", r#"kafka_topic_partition_current_offset{topic="ruled"} >= 50"#),
        ("Size", r#"kafka_log_log_size{topic="ruled",job="kafka"} > 0"#),
        ("Lag", r#"sum by (consumergroup) (kafka_consumergroup_lag{topic="ruled"}) > 40"#),
        (
            "Capitals",
            r#"kafka_server_delayedoperationpurgatory_purgatorysize{delayedOperation="Fetch"} >= 0"#,
        ),
        ("TheirHeap", r#"jvm_memory_used_bytes{area="heap"} / jvm_memory_max_bytes < 1"#),
        ("OwnHeap", r#"sum by (instance) (jvm_memory_used_bytes{jvm_memory_type="heap"}) > 0"#),
        ("Bean", "test_input > 0"),
        ("Up", "up == 1"),
    ];
    let agent = Agent::stopped(&format!(
        "{}\n[policy.rules]\nsettings.files = ['all.yml']\n[otlp]\nendpoint = {:?}\n[kafka]\nbootstrap = '{}'\n{}",
        crate::hot_reload::INPUT,
        collector.http_endpoint(),
        cluster.node(1).address(),
        cluster.node(1).jmx.toml()
    ))
    .with_rules_compiled();
    let file = agent.folder().write(
        "all.yml",
        rule_file(alerts.map(|(alert, expr)| json!({"alert": alert, "expr": expr}))),
    );
    agent.start();
    for (name, _) in alerts {
        agent.wait_for_firing(name);
    }
    assert_eq!(agent.firing("Lag").unwrap().labels.get("group"), Some("ruled-group"));
    assert_eq!(agent.firing("Capitals").unwrap().labels.get("delayedOperation"), Some("Fetch"));
    assert!(
        agent.status().warnings.iter().all(|it| !it.contains("rules")),
        "{:?}",
        agent.status().warnings
    );

    let rounds = agent.status().rounds as usize;
    wait_for("the export", || collector.points_of("kafka.broker.up", &[]).len() >= rounds);
    assert_eq!(collector.latest("kafka_log_log_size", &[]), None);

    let recording = agent.folder().join("now.rec");
    run(agent.command(&["record", "--for", "4s"]).arg("--out").arg(&recording));
    let replay =
        files::plugin(&agent, &["replay", "--json"]).arg(file).arg(recording).output().unwrap();
    let found = json_of(&replay)["findings"].clone();
    for (name, _) in alerts {
        let is_it =
            |it: &serde_json::Value| it["rule"] == name && it["state"] == json!(AlertState::Firing);
        assert!(found.as_array().unwrap().iter().any(is_it), "{name} is not in {found}");
    }
}
