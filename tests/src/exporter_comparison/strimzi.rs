//! Reads Strimzi's rules, dashboards and alerts. They are not part of this project.

use std::{fs, path::Path};

use serde_json::{Value, json};

const RULES: &str = "kafka-metrics.yaml";
const ALERTS: &str = "prometheus-install/prometheus-rules/prometheus-kafka-rules.yaml";

/// What Grafana would put in place of each variable. The last four are those of "All".
const VARIABLES: [(&str, &str); 6] = [
    ("$kubernetes_namespace", "lab"),
    ("$strimzi_cluster_name", "main"),
    ("$kafka_broker", ".*"),
    ("$kraft_node", ".*"),
    ("$kafka_topic", ".+"),
    ("$kafka_partition", ".*"),
];

pub(super) struct Query {
    pub title: String,
    pub promql: String,
}

impl Query {
    fn new(title: &str, text: &str) -> Self {
        let fill = |text: String, (name, value): &(&str, &str)| text.replace(name, value);
        Self { title: title.into(), promql: VARIABLES.iter().fold(text.trim().into(), fill) }
    }

    /// Kubernetes has these series, and no exporter in the broker does.
    pub(super) fn is_for_kubernetes(&self) -> bool {
        ["container_", "kubelet_"].iter().any(|prefix| self.promql.contains(prefix))
    }
}

/// The labels that Strimzi's pod monitor gives a broker.
pub(super) fn target_labels() -> Value {
    json!({
        "instance": "main-kafka-1",
        "namespace": "lab",
        "strimzi_io_cluster": "main",
        "strimzi_io_name": "main-kafka",
        "kubernetes_pod_name": "main-kafka-1",
        "pod": "main-kafka-1",
        "container": "kafka",
    })
}

/// jmx_exporter's config, from the config map that holds it.
pub(super) fn exporter_rules(folder: &Path) -> String {
    let text = read(folder, RULES);
    let lines = text.lines().skip_while(|line| line.trim() != "kafka-metrics-config.yml: |");
    let rules = Vec::from_iter(lines.skip(1).map_while(|line| match line.trim() {
        "" => Some(""),
        _ => line.strip_prefix("    "),
    }));
    assert!(!rules.is_empty(), "{RULES} has no kafka-metrics-config.yml");
    rules.join("\n")
}

/// The queries of every panel and every variable.
pub(super) fn dashboard(folder: &Path, name: &str) -> Vec<Query> {
    let text = read(folder, &format!("grafana-dashboards/{name}"));
    let dashboard: Value = serde_json::from_str(&text).expect("a dashboard in JSON");
    let mut queries = Vec::new();
    add_panels(&dashboard, &mut queries);
    for variable in list(&dashboard["templating"]["list"]) {
        let call = variable["query"].as_str().or(variable["query"]["query"].as_str());
        let query = call.and_then(|call| call.strip_prefix("query_result(")?.strip_suffix(')'));
        let title = format!("variable {}", variable["name"].as_str().unwrap_or_default());
        queries.extend(query.map(|query| Query::new(&title, query)));
    }
    assert!(!queries.is_empty(), "{name} has no query");
    queries
}

fn add_panels(parent: &Value, queries: &mut Vec<Query>) {
    for panel in list(&parent["panels"]) {
        let title = panel["title"].as_str().unwrap_or_default();
        let texts = list(&panel["targets"]).iter().filter_map(|target| target["expr"].as_str());
        queries.extend(texts.map(|text| Query::new(title, text)));
        add_panels(panel, queries);
    }
}

/// Each lacks its final threshold, so that it has an answer whether or not it fires.
pub(super) fn alerts(folder: &Path) -> Vec<Query> {
    let (mut title, mut queries) = (String::new(), Vec::new());
    for line in read(folder, ALERTS).lines().map(str::trim) {
        if let Some(name) = line.strip_prefix("- alert: ") {
            title = name.into();
        } else if let Some(text) = line.strip_prefix("expr: ") {
            let value = match Vec::from_iter(text.rsplitn(3, ' '))[..] {
                [_, ">" | "<" | "==" | "!=", value] => value,
                _ => text,
            };
            queries.push(Query::new(&title, value));
        }
    }
    assert!(!queries.is_empty(), "{ALERTS} has no alert");
    queries
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn read(folder: &Path, name: &str) -> String {
    let path = folder.join(name);
    fs::read_to_string(&path).unwrap_or_else(|error| {
        panic!("{}: {error}; give the folder examples/metrics of Strimzi", path.display())
    })
}
