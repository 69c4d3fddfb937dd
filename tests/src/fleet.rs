//! A real Collector and a real Prometheus, on the shipped configs and rules.

use std::process::Command;

use serde_json::Value;

use crate::{Process, Scratch, collector, free_port, http};

const COLLECTOR: &str = include_str!("../../packaging/otel-collector.yaml");
const PROMETHEUS: &str = include_str!("../../packaging/prometheus/prometheus.yml");
const RULES: &str = include_str!("../../packaging/prometheus/brokerguard.rules.yml");

pub struct Fleet {
    otlp_port: u16,
    port: u16,
    collector: Option<Process>,
    prometheus: Option<Process>,
    folder: Scratch,
}

impl Fleet {
    /// Only the ports and the timers differ from what is shipped.
    pub fn running() -> Self {
        let folder = Scratch::new("fleet");
        let [otlp_port, grpc_port, port] = [(); 3].map(|()| free_port());
        let [otlp, grpc, own] = [otlp_port, grpc_port, port].map(|it| format!(":{it}"));
        let changes = [
            (":4318", &*otlp),
            (":4317", &grpc),
            (":9090", &own),
            // Its own metrics would take a fixed port.
            ("\nservice:", "\nservice:\n  telemetry: {metrics: {level: none}}"),
        ];
        folder.write("collector.yaml", changed(COLLECTOR, &changes));
        folder.write("brokerguard.rules.yml", changed(RULES, &[("[1m]", "[20s]")]));
        let timer = ("evaluation_interval: 30s", "evaluation_interval: 1s");
        folder.write("main.yml", changed(PROMETHEUS, &[timer]));

        let mut fleet = Self { otlp_port, port, collector: None, prometheus: None, folder };
        fleet.start_prometheus();
        fleet.start_collector();
        fleet
    }

    pub fn start_collector(&mut self) {
        let mut command = Command::new(collector::binary());
        command.arg("--config").arg(self.folder.join("collector.yaml"));
        let process = Process::spawn(command, &self.folder.join("collector.log"));
        process.wait_for_log("Everything is ready");
        self.collector = Some(process);
    }

    pub fn stop_collector(&mut self) {
        self.collector.take().expect("a running Collector").stop();
    }

    /// It keeps its data across restarts.
    pub fn start_prometheus(&mut self) {
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(self.folder.join("main.yml"));
        command.arg("--storage.tsdb.path").arg(self.folder.join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{}", self.port));
        command.arg("--web.enable-remote-write-receiver");
        let process = Process::spawn(command, &self.folder.join("prometheus.log"));
        process.wait_for_log("Server is ready");
        self.prometheus = Some(process);
    }

    pub fn stop_prometheus(&mut self) {
        self.prometheus.take().expect("a running Prometheus").stop();
    }

    /// For an agent's `[otlp]`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.otlp_port)
    }

    pub fn collector_log(&self) -> String {
        self.collector.as_ref().expect("a running Collector").log()
    }

    /// The `metric` and `value` of each series that the query has now. It must be valid.
    #[track_caller]
    pub fn query(&self, promql: &str) -> Vec<Value> {
        let escaped: String = promql.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = http::get_json(self.port, &format!("/api/v1/query?query={escaped}"));
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{promql}: {answer}")).clone()
    }

    /// Each with its `name`, `type`, `query` and `health`.
    pub fn rules(&self) -> Vec<Value> {
        let answer = http::get_json(self.port, "/api/v1/rules");
        let groups = answer["data"]["groups"].as_array().expect("groups of rules");
        groups.iter().filter_map(|group| group["rules"].as_array()).flatten().cloned().collect()
    }
}

fn changed(shipped: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(shipped.to_owned(), |config, (old, new)| {
        assert!(config.contains(old), "the shipped config has no {old:?}");
        config.replace(old, new)
    })
}
