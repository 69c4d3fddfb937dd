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
    collector: Process,
    _prometheus: Process,
    _folder: Scratch,
}

impl Fleet {
    /// Only the ports and the timers differ from what is shipped.
    pub fn running() -> Self {
        let folder = Scratch::new("fleet");
        let [otlp_port, grpc_port, scraped_port, port] = [(); 4].map(|()| free_port());
        let [otlp, grpc, scraped] = [otlp_port, grpc_port, scraped_port].map(|it| format!(":{it}"));

        let changes = [
            (":4318", &*otlp),
            (":4317", &grpc),
            (":8889", &scraped),
            ("metric_expiration: 1m", "metric_expiration: 10s"),
            // Its own metrics would take a fixed port.
            ("\nservice:", "\nservice:\n  telemetry: {metrics: {level: none}}"),
        ];
        let mut command = Command::new(collector::binary());
        command.arg("--config").arg(folder.write("collector.yaml", changed(COLLECTOR, &changes)));
        let collector = Process::spawn(command, &folder.join("collector.log"));

        let changes = [
            (":8889", &*scraped),
            ("scrape_interval: 15s", "scrape_interval: 2s"),
            ("evaluation_interval: 30s", "evaluation_interval: 1s"),
        ];
        folder.write("brokerguard.rules.yml", RULES);
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(folder.write("main.yml", changed(PROMETHEUS, &changes)));
        command.arg("--storage.tsdb.path").arg(folder.join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let prometheus = Process::spawn(command, &folder.join("prometheus.log"));

        collector.wait_for_log("Everything is ready");
        prometheus.wait_for_log("Server is ready");
        Self { otlp_port, port, collector, _prometheus: prometheus, _folder: folder }
    }

    /// For an agent's `[otlp]`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.otlp_port)
    }

    pub fn collector_log(&self) -> String {
        self.collector.log()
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
