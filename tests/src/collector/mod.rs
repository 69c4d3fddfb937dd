//! A real OpenTelemetry Collector, which writes what it receives to a file.

mod output;

use std::{fs, path::PathBuf, process::Command, sync::Mutex};

use output::Output;
pub use output::{Event, Point, PointKind, Temporality};
use serde_json::json;

use crate::{Pki, Process, Scratch, cache, free_port, locked, run};

const SOURCES: [(&str, &str); 3] = [
    ("main.go", include_str!("../../otelcol/main.go")),
    ("go.mod", include_str!("../../otelcol/go.mod")),
    ("go.sum", include_str!("../../otelcol/go.sum")),
];

/// With TLS, the Collector presents [`Pki::broker`] and trusts the shared authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Plain,
    Tls,
    MutualTls,
}

/// It keeps its ports, and what it received, across restarts.
pub struct Collector {
    pub http_port: u16,
    pub grpc_port: u16,
    security: Security,
    process: Mutex<Option<Process>>,
    output: Mutex<Output>,
    folder: Scratch,
}

impl Collector {
    pub fn running(security: Security) -> Self {
        let collector = Self::stopped(security);
        collector.start();
        collector
    }

    pub fn stopped(security: Security) -> Self {
        let folder = Scratch::new("collector");
        let output = Mutex::new(Output::new(folder.write("otlp.jsonl", "")));
        let (http_port, grpc_port) = (free_port(), free_port());
        Self { http_port, grpc_port, security, process: Mutex::default(), output, folder }
    }

    pub fn start(&self) {
        let mut command = Command::new(binary());
        command.arg("--config").arg(self.folder.write("config.yaml", self.config()));
        let process = Process::spawn(command, &self.folder.join("collector.log"));
        process.wait_for_log("Everything is ready");
        *locked(&self.process) = Some(process);
    }

    /// Everything that it acknowledged is in its file afterwards.
    pub fn stop(&self) {
        locked(&self.process).take().expect("a running Collector").stop();
    }

    pub fn freeze(&self) {
        locked(&self.process).as_ref().expect("a running Collector").freeze();
    }

    pub fn thaw(&self) {
        locked(&self.process).as_ref().expect("a running Collector").thaw();
    }

    /// Without a path, such as `/v1/metrics`.
    pub fn http_endpoint(&self) -> String {
        self.endpoint(self.http_port)
    }

    pub fn grpc_endpoint(&self) -> String {
        self.endpoint(self.grpc_port)
    }

    /// Holds a line of JSON for each request.
    pub fn output_file(&self) -> PathBuf {
        locked(&self.output).path.clone()
    }

    /// Drops what it has received, which would fill the disk in a long run.
    pub fn forget(&self) {
        locked(&self.output).forget();
    }

    /// Every data point so far, oldest first.
    pub fn points(&self) -> Vec<Point> {
        locked(&self.output).catch_up().points.clone()
    }

    /// The points of one metric that have these attributes, among others.
    pub fn points_of(&self, name: &str, attributes: &[(&str, &str)]) -> Vec<Point> {
        let wanted = |point: &&Point| {
            point.name == name
                && attributes.iter().all(|&(key, value)| point.attribute(key) == Some(value))
        };
        locked(&self.output).catch_up().points.iter().filter(wanted).cloned().collect()
    }

    /// The value of the last of [`Self::points_of`].
    pub fn latest(&self, name: &str, attributes: &[(&str, &str)]) -> Option<f64> {
        self.points_of(name, attributes).last().map(|point| point.value)
    }

    /// Every log record so far, oldest first.
    pub fn events(&self) -> Vec<Event> {
        locked(&self.output).catch_up().events.clone()
    }

    fn endpoint(&self, port: u16) -> String {
        let scheme = if self.security == Security::Plain { "http" } else { "https" };
        format!("{scheme}://127.0.0.1:{port}")
    }

    /// JSON is YAML too.
    fn config(&self) -> String {
        let protocol = |port: u16| {
            let mut server = json!({ "endpoint": format!("127.0.0.1:{port}") });
            if self.security != Security::Plain {
                let own = Pki::broker();
                server["tls"] = json!({ "cert_file": own.cert_pem, "key_file": own.key_pem });
            }
            if self.security == Security::MutualTls {
                server["tls"]["client_ca_file"] = json!(Pki::shared().ca_pem);
            }
            server
        };
        let protocols =
            json!({ "http": protocol(self.http_port), "grpc": protocol(self.grpc_port) });
        let file = json!({ "path": self.output_file(), "append": true, "flush_interval": "100ms" });
        let pipeline = json!({ "receivers": ["otlp"], "exporters": ["file"] });
        json!({
            "receivers": { "otlp": { "protocols": protocols } },
            "exporters": { "file": file },
            "service": {
                "telemetry": { "metrics": { "level": "none" } },
                "pipelines": { "metrics": pipeline, "logs": pipeline },
            },
        })
        .to_string()
    }
}

pub(crate) fn binary() -> PathBuf {
    let folder = cache::entry("collector", &SOURCES.map(|(_, text)| text), |folder| {
        for (name, text) in SOURCES {
            fs::write(folder.join(name), text).expect("a Go source in the cache");
        }
        run(Command::new("go").current_dir(folder).args([
            "build",
            "-buildvcs=false",
            "-trimpath",
            "-ldflags=-s -w",
            "-o",
            "otelcol",
        ]));
    });
    folder.join("otelcol")
}
