//! What `packaging/` has for a fleet: the Collector's config, the rules and the dashboards.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use brokerguard::{
    collect::catalog::Catalog,
    series::{Kind, Metric, WallTime},
};
use brokerguard_lab::*;
use serde_json::Value;

use crate::{hot_reload::INPUT, sandbox::probe};

const FAMILIES: [&str; 6] = ["kafka_", "brokerguard_", "jvm_", "system_", "node:", "cluster:"];
const NODE_LABELS: [&str; 2] = ["kafka_cluster_id", "kafka_node_id"];
/// The series that start like this depend on the host, or on a group's fault that takes long to
/// cause. Where the agent has none, only the name and the syntax of a query are checked.
const NOT_ALWAYS_THERE: [&str; 5] = [
    "kafka.cgroup.",
    "kafka.log_dir.disk.",
    "system.pressure.",
    "kafka.consumer_group.rejoins",
    "kafka.consumer_group.reset.",
];

fn file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn each_rule_fires_and_keeps_quiet_on_a_near_miss() {
    let promtool = |arguments: [&str; 2], path| {
        let output = Command::new("promtool").args(arguments).arg(file(path)).output();
        let output = output.expect("promtool, which scripts/setup installs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    let cases = "tests/fixtures/rules.test.yml";
    promtool(["check", "config"], "packaging/prometheus/prometheus.yml");
    promtool(["test", "rules"], cases);

    let [rules, cases, manual] =
        ["packaging/prometheus/brokerguard.rules.yml", cases, "docs/fleet.md"]
            .map(|path| fs::read_to_string(file(path)).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(alert) && manual.contains(alert), "{alert} is untested or untold");
    }
}

#[test]
fn panels_keep_to_the_grid_and_to_the_chosen_data_source() {
    for dashboard in dashboards() {
        let mut cells = BTreeSet::new();
        for panel in list(&dashboard["panels"]) {
            let [x, y, w, h] =
                ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
            let mut own = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
            assert!(x + w <= 24 && own.all(|cell| cells.insert(cell)), "{panel}");
            assert_eq!(panel["datasource"]["uid"], "$source", "{panel}");
        }
    }
}

#[test]
fn every_query_and_every_selector_finds_a_real_brokers_series() {
    let cluster = Cluster::builder(KAFKA_4_1).tiered().listener("SECURE", "SSL").start();
    let fleet = Fleet::running();
    let (driver, topic) = (cluster.driver(), "fleet.orders");
    // It has uploads, expired segments and, since the consumer is slow, remote reads.
    driver.create_topic(Topic::new(topic).tiered());
    driver.create_topic(Topic::new("fleet.brief").tiered().set("retention.bytes", 2 << 20));
    let _producers =
        [topic, "fleet.brief"].map(|it| driver.start_producer(Producer::to(it).rate(300)));
    wait_for("the first records", || driver.end_offset(topic, 0) > 0);
    cluster.node(1).wait_for_first_segment_to_leave(&format!("{topic}-0"));
    let consumer = Consumer::new("fleet.billing", topic).set("max.partition.fetch.bytes", 50_000);
    let _consumer = driver.start_consumer(consumer.rate(100));
    // It also has rejected requests, an open transaction and a throttle.
    driver.create_topic(Topic::new("fleet.strict").set("max.message.bytes", 1000));
    let _rejected = driver.start_producer(Producer::to("fleet.strict").size(5000).rate(2));
    driver.create_topic(Topic::new("fleet.held"));
    let _transaction = driver.open_transaction(Producer::to("fleet.held"), 1);
    driver.set_broker_config(Some(1), "leader.replication.throttled.rate", Some("1000000000"));
    let sink = Sink::start();
    let config = format!(
        "{INPUT}\n[otlp]\nendpoint = '{}'\n[[route]]\nwebhook_url = '{}'\n\
         [export]\npartitions = ['kafka.partition.transaction.held']\n\
         [policy.probe]\nmode = 'observe'\nsettings = {{ do = 'wishes', n = 1 }}\n\
         [policy.capacity]\nhold = '0s'\n[policy.agent]\nhold = '0s'",
        fleet.endpoint(),
        sink.url("/hook"),
    );
    let agent = Agent::beside(cluster.node(1), &config);
    agent.install_plugin("probe.wasm", &probe("probe", "one"));
    // So that there is a finding.
    agent.install_plugin("broken.wasm", b"not a component");
    let cluster_id = agent.status().broker.node.cluster_id.unwrap();

    let mut wanted = BTreeSet::new();
    let mut want = |query: &str, labels: Vec<String>| {
        let query = as_grafana_sends(query, &cluster_id);
        wanted.extend(selectors(&query).into_iter().map(|selector| (selector, Vec::new())));
        wanted.insert((query, labels));
    };
    for dashboard in dashboards() {
        for target in list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])) {
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            let labels =
                legend.split("{{").filter_map(|part| Some(part.split_once("}}")?.0.into()));
            want(target["expr"].as_str().unwrap(), labels.collect());
        }
        for variable in
            list(&dashboard["templating"]["list"]).iter().filter(|it| it["type"] == "query")
        {
            let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
            want(series, vec![label.into()]);
        }
    }
    for rule in fleet.rules() {
        let query = rule["query"].as_str().unwrap();
        assert!(!selectors(query).is_empty(), "{query}");
        selectors(query).iter().for_each(|selector| want(selector, Vec::new()));
        if rule["type"] == "recording" {
            want(query, vec![NODE_LABELS[0].into()]);
        }
    }
    let manual = fs::read_to_string(file("docs/from-jmx-exporter.md")).unwrap();
    let ours = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').nth(1));
    ours.flat_map(selectors).for_each(|selector| want(&selector, Vec::new()));

    agent.wait_for_value("kafka.listener.certificate.remaining", &[], |left| left > 0.0);
    agent.wait_for_rounds(3);
    for name in missing_here(&agent) {
        progress(format_args!("no data is expected for {name}"));
        wanted.retain(|(query, _)| {
            let needs_it = selectors(query).iter().any(|it| it.split('{').next() == Some(&*name));
            // Prometheus must accept the query all the same.
            !needs_it || !fleet.query(query).is_empty()
        });
    }

    progress(format_args!("asking Prometheus {} queries", wanted.len()));
    wait_for("every query to have an answer", || {
        wanted.retain(|(query, labels)| {
            let is_answer = |series: &Value| {
                series["value"][1] != "NaN"
                    && labels.iter().all(|it| series["metric"][it].is_string())
            };
            !fleet.query(query).iter().any(is_answer)
        });
        if wanted.is_empty() { Ok(()) } else { Err(wanted.clone()) }
    });
    wait_until(
        "every rule to run",
        || fleet.rules(),
        |all| all.iter().all(|it| it["health"] == "ok"),
    );
    wait_for("an event in the Collector's log", || fleet.collector_log().contains("policy-failed"));

    // This machine may well be short of disk, which is an objective.
    let alerts = || {
        let all = fleet.query(r#"ALERTS{objective!="headroom"}"#);
        Vec::from_iter(
            all.iter()
                .map(|it| format!("{} {}", it["metric"]["alertname"], it["metric"]["cluster"])),
        )
    };
    wait_until("no alert on a healthy cluster", alerts, Vec::is_empty);
    agent.stop();
    let silent = format!("\"BrokerguardClusterSilent\" \"{cluster_id}\"");
    wait_until("only the silence to be noticed", alerts, |all| all == &[&*silent]);
}

#[test]
fn the_shipped_pipeline_fills_the_gap_of_an_outage_and_ends_what_has_ended() {
    let mut fleet = Fleet::running();
    let config = format!(
        "{}\n[policy.agent]\nhold = '0s'\n\
         [otlp]\nendpoint = '{}'\n",
        JmxPort::new(JmxSetup::default()).toml(),
        fleet.endpoint()
    );
    let agent = Agent::running(&config);
    wait_for("the first point", || !fleet.query("brokerguard_health").is_empty());

    // The Collector is away, and meanwhile the agent is reconfigured and then restarted.
    fleet.stop_collector();
    let began = WallTime::now();
    agent.wait_for_firing("export-failing");
    agent.wait_for_rounds(3);
    agent.configure(&format!("{config}queue_size = '64MB'"));
    assert!(agent.run(&["reload"]).status.success());
    agent.wait_for_rounds(3);
    agent.restart();
    agent.wait_for_rounds(3);
    let ended = WallTime::now();
    fleet.start_collector();
    wait_for_points(&fleet, began, ended, 9);
    agent.wait_for_resolved("export-failing");

    fleet.stop_prometheus();
    let began = WallTime::now();
    agent.wait_for_rounds(5);
    let ended = WallTime::now();
    fleet.start_prometheus();
    wait_for_points(&fleet, began, ended, 5);
    assert!(agent.metrics("brokerguard.export.dropped").iter().all(|each| each.value == 0.0));

    // Unmarked, the old series would stay for longer than a wait lasts.
    agent.configure(&format!("{config}resource = {{ 'kafka.node.id' = '7' }}"));
    let nodes = || {
        let all = fleet.query("brokerguard_health");
        Vec::from_iter(all.iter().map(|series| series["metric"]["kafka_node_id"].clone()))
    };
    wait_until("the old series to end", nodes, |nodes| nodes == &["7"]);
}

/// Waits until Prometheus has that many rounds whose own times lie in the span.
#[track_caller]
fn wait_for_points(fleet: &Fleet, from: WallTime, until: WallTime, rounds: u64) {
    let (length, end) = (until.since(from).as_millis(), until.as_millis() as f64 / 1000.0);
    let query = format!("count_over_time(brokerguard_health[{length}ms] @ {end})");
    let count = || fleet.query(&query).first()?["value"][1].as_str()?.parse::<u64>().ok();
    wait_until("the gap to fill", count, |count| *count >= Some(rounds));
}

/// Returns the Prometheus names of the series that the agent may lack, and does lack.
fn missing_here(agent: &Agent) -> Vec<String> {
    let catalog = Catalog::built_in();
    let is_missing = |metric: &Metric| {
        NOT_ALWAYS_THERE.iter().any(|start| metric.name.starts_with(start))
            && agent.metrics(&metric.name).is_empty()
    };
    let missing = catalog.entries().map(|entry| &*entry.metric).filter(|it| is_missing(it));
    missing.map(prometheus_name).collect()
}

fn prometheus_name(metric: &Metric) -> String {
    let unit = match (&*metric.unit, metric.kind) {
        ("By", _) => "_bytes",
        ("s", _) => "_seconds",
        ("1", Kind::Gauge) => "_ratio",
        _ => "",
    };
    let total = if metric.kind == Kind::Counter { "_total" } else { "" };
    format!("{}{unit}{total}", metric.name.replace('.', "_"))
}

fn dashboards() -> Vec<Value> {
    let paths = fs::read_dir(file("packaging/grafana")).unwrap().map(|entry| entry.unwrap().path());
    let all =
        Vec::from_iter(paths.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()));
    assert_eq!(all.len(), 7);
    all
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

fn as_grafana_sends(query: &str, cluster_id: &str) -> String {
    let values = [("$cluster", cluster_id), ("$__rate_interval", "1m"), ("$__range", "1h")];
    let values = values.into_iter().chain(["$node", "$topic", "$group"].map(|name| (name, ".*")));
    let query = values.fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
    assert!(!query.contains('$'), "an unknown variable in {query}");
    query
}

/// Each name of a series, with its matchers. An `or` in a query would hide one that finds nothing.
fn selectors(mut rest: &str) -> Vec<String> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_:".contains(c);
    let mut found = Vec::new();
    while let Some(start) = rest.find(is_in_name) {
        rest = &rest[start..];
        let mut end = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len());
        let name = &rest[..end];
        if rest[end..].starts_with('{') {
            end = rest.find('}').unwrap() + 1;
        }
        if FAMILIES.iter().any(|it| name.starts_with(it)) && !NODE_LABELS.contains(&name) {
            found.push(rest[..end].to_owned());
        }
        rest = &rest[end..];
    }
    found
}
