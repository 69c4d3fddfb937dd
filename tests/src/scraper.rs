//! A real Prometheus that scrapes one port.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Process, Scratch, free_port, http};

pub struct Scraper {
    port: u16,
    _process: Process,
    _folder: Scratch,
}

impl Scraper {
    /// `job` has any further keys of a scrape config. The target gets the `labels`.
    pub fn running(target: u16, labels: Value, mut job: Value) -> Self {
        let (folder, port) = (Scratch::new("scraper"), free_port());
        job["job_name"] = json!("kafka");
        job["static_configs"] =
            json!([{ "targets": [format!("127.0.0.1:{target}")], "labels": labels }]);
        // JSON is YAML too.
        let config = folder.write("main.yml", json!({ "scrape_configs": [job] }).to_string());
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(config);
        command.arg("--storage.tsdb.path").arg(folder.join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let process = Process::spawn(command, &folder.join("prometheus.log"));
        process.wait_for_log("Server is ready");
        Self { port, _process: process, _folder: folder }
    }

    /// The `metric` and `value` of each series that the query has now.
    #[track_caller]
    pub fn query(&self, promql: &str) -> Vec<Value> {
        self.ask("query?", promql)
    }

    /// The value of the first series that the query has now.
    #[track_caller]
    pub fn value(&self, promql: &str) -> Option<f64> {
        self.query(promql).first()?["value"][1].as_str()?.parse().ok()
    }

    /// The `metric` and `values` of each series, between two times in seconds since 1970.
    #[track_caller]
    pub fn range(&self, promql: &str, start: u64, end: u64, step: u64) -> Vec<Value> {
        self.ask(&format!("query_range?start={start}&end={end}&step={step}&"), promql)
    }

    #[track_caller]
    fn ask(&self, path: &str, promql: &str) -> Vec<Value> {
        let escaped: String = promql.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = http::get_json(self.port, &format!("/api/v1/{path}query={escaped}"));
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{promql}: {answer}")).clone()
    }
}
