//! Prometheus's jmx_exporter, Jolokia and kafka_exporter.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    beans::{self, Bean},
    measure::{Delivered, Reader},
    stage::{FULL_SPEED, Stage},
};
use crate::{
    JMX_PASSWORD, JMX_USER, Pki, Process, Scratch, cache, free_port, http, java, run, wait_for,
};

const EXPORTER: &str = "io.prometheus.jmx:jmx_prometheus_javaagent:1.0.1";
const STANDALONE: &str = "io.prometheus.jmx:jmx_prometheus_httpserver:1.0.1";
const JOLOKIA: &str = "org.jolokia:jolokia-agent-jvm:2.6.0:jar:javaagent";

const PACE: Duration = Duration::from_secs(1);
const SCRAPES_TO_WARM_UP: usize = 100;
const WARM_UP: Duration = Duration::from_secs(30);

/// The peers that live in the broker. They cost it nothing until they are asked.
pub(super) struct Guests {
    exporter_port: u16,
    jolokia_port: u16,
    folder: Scratch,
}

/// How far jmx_exporter is tuned. Each step keeps the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Tuning {
    Plain,
    Cache,
    AllowList,
    FewestRules,
}

#[derive(Default)]
pub(super) struct Peer {
    port: u16,
    /// Jolokia's bulk read, as text and as JSON. Without one, the peer is an exporter.
    reads: Option<(String, Vec<Value>)>,
    process: Option<Process>,
    /// It reads the groups' lag, and no bean.
    pub reads_lag: bool,
}

impl Guests {
    pub(super) fn new() -> Self {
        let folder = Scratch::new("peers");
        Self { exporter_port: free_port(), jolokia_port: free_port(), folder }
    }

    pub(super) fn jvm_flags(&self) -> [String; 2] {
        let (config, Self { exporter_port, jolokia_port, .. }) =
            (self.configure(Tuning::FewestRules, beans::same_series()), self);
        [
            format!("{}=127.0.0.1:{exporter_port}:{}", jar(EXPORTER).display(), config.display()),
            format!("{}=host=127.0.0.1,port={jolokia_port}", jar(JOLOKIA).display()),
        ]
        .map(|agent| format!("-javaagent:{agent}"))
    }

    /// It takes a changed file up at the next scrape.
    fn configure(&self, tuning: Tuning, beans: Vec<Bean>) -> PathBuf {
        self.folder.write("exporter.yml", exporter_config(tuning, beans).to_string())
    }
}

impl Peer {
    pub(super) fn exporter(stage: &Stage, tuning: Tuning) -> Self {
        stage.guests.configure(tuning, beans::same_series());
        Self { port: stage.guests.exporter_port, ..Self::default() }
    }

    pub(super) fn exporter_without_sizes(stage: &Stage) -> Self {
        stage.guests.configure(Tuning::FewestRules, beans::without_sizes());
        Self { port: stage.guests.exporter_port, ..Self::default() }
    }

    pub(super) fn kafka_exporter(stage: &Stage, binary: &Path) -> Self {
        let (mut command, port) = (Command::new(binary), free_port());
        command.arg(format!("--kafka.server={}", stage.node().address()));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        Self { reads_lag: true, ..Self::spawn(command, port, &stage.guests.folder) }
    }

    fn spawn(command: Command, port: u16, folder: &Scratch) -> Self {
        let process = Process::spawn(command, &folder.join(format!("exporter-{port}.log")));
        wait_for("the exporter to listen", || std::net::TcpStream::connect(("127.0.0.1", port)));
        Self { port, process: Some(process), ..Self::default() }
    }

    pub(super) fn standalone(stage: &Stage) -> Self {
        let mut config = exporter_config(Tuning::FewestRules, beans::same_series());
        let folder = &stage.guests.folder;
        config["hostPort"] = json!(stage.node().jmx.address);
        (config["ssl"], config["username"]) = (json!(true), json!(JMX_USER));
        config["password"] = json!(JMX_PASSWORD);
        let (mut jvm, port) = (java::jvm(256), free_port());
        jvm.args(FULL_SPEED).args(Pki::agent().jvm_flags()).arg("-jar").arg(jar(STANDALONE));
        jvm.arg(format!("127.0.0.1:{port}"))
            .arg(folder.write("standalone.yml", config.to_string()));
        Self::spawn(jvm, port, folder)
    }

    pub(super) fn jolokia_without_sizes(stage: &Stage) -> Self {
        Self::reading(stage, beans::without_sizes())
    }

    pub(super) fn jolokia(stage: &Stage) -> Self {
        Self::reading(stage, beans::same_series())
    }

    /// With every bean named in advance, which is cheaper but finds no new topic or partition.
    pub(super) fn jolokia_by_name(stage: &Stage) -> Self {
        let session = &mut stage.session();
        let named = beans::same_series().into_iter().flat_map(|(pattern, attributes)| {
            let names = session.query(&pattern.parse().expect("a pattern")).expect("a listing");
            names.into_iter().map(move |name| (name.to_string(), attributes))
        });
        Self::reading(stage, named.collect())
    }

    fn reading(stage: &Stage, beans: Vec<Bean>) -> Self {
        let read = |(bean, attributes): Bean| {
            let attribute = if let [only] = attributes { json!(only) } else { json!(attributes) };
            json!({ "type": "read", "mbean": bean, "attribute": attribute })
        };
        let reads = Vec::from_iter(beans.into_iter().map(read));
        let body = json!(reads).to_string();
        Self { port: stage.guests.jolokia_port, reads: Some((body, reads)), ..Self::default() }
    }

    pub(super) fn warm_up_for(&self, longest: Duration) {
        let started = Instant::now();
        let scrapes = (0..SCRAPES_TO_WARM_UP).take_while(|_| started.elapsed() < longest);
        scrapes.for_each(|_| drop(self.scrape()));
    }

    pub(super) fn scrape(&self) -> String {
        match &self.reads {
            Some((body, _)) => http::send(self.port, "POST /jolokia/?includeRequest=false", body),
            None => http::send(self.port, "GET /metrics", ""),
        }
    }
}

impl Reader for Peer {
    fn warm_up(&self) {
        self.warm_up_for(WARM_UP);
    }

    fn collect_for(&self, span: Duration) -> usize {
        let (started, mut count) = (Instant::now(), 0);
        while started.elapsed() < span {
            self.scrape();
            count += 1;
            thread::sleep((PACE * count).saturating_sub(started.elapsed()));
        }
        count as usize
    }

    fn delivered(&self) -> Delivered {
        let (text, mut names) = (self.scrape(), Vec::new());
        match &self.reads {
            Some((_, reads)) => {
                let replies: Vec<Value> = serde_json::from_str(&text).expect("Jolokia's replies");
                for (reply, read) in replies.iter().zip(reads) {
                    assert_eq!(reply["status"], 200, "{reply}");
                    let bean = read["mbean"].as_str().filter(|name| !name.contains('*'));
                    numbers_in(&reply["value"], bean.unwrap_or_default(), &mut names);
                }
            }
            None => names.extend(text.lines().filter(|it| !it.starts_with('#')).map(String::from)),
        }
        let having = |words: &[&str]| {
            let names = names.iter().map(|name| name.to_lowercase().replace('"', ""));
            names.filter(|name| words.iter().all(|word| name.contains(word))).count()
        };
        Delivered {
            all: names.len(),
            partition_sizes: having(&["log", "size", "partition=", "topic=topic-"]),
            topic_bytes_in: having(&["bytesin", "topic=topic-"]),
            group_lags: having(&["consumergroup_lag_sum"]),
        }
    }

    fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Process::pid)
    }
}

/// The path of each.
fn numbers_in(value: &Value, path: &str, found: &mut Vec<String>) {
    found.extend(value.is_number().then(|| path.into()));
    for (key, inner) in value.as_object().into_iter().flatten() {
        numbers_in(inner, &format!("{path}/{key}"), found);
    }
}

/// JSON is YAML too.
fn exporter_config(tuning: Tuning, beans: Vec<Bean>) -> Value {
    let mut rules = if tuning == Tuning::FewestRules { fewest_rules() } else { usual_rules() };
    rules.iter_mut().for_each(|rule| rule["cache"] = json!(tuning >= Tuning::Cache));
    let mut config = json!({ "rules": rules });
    if tuning >= Tuning::AllowList {
        // In the broker, it reports on the JVM unasked.
        let names = beans.into_iter().map(|(name, _)| name);
        config["includeObjectNames"] = names.filter(|name| name.starts_with("kafka")).collect();
    }
    config
}

/// As Kafka's operators have them: every count, value and percentile, with up to two further keys.
fn usual_rules() -> Vec<Value> {
    let kinds = [("PerSec", "Count", "total"), ("", "Value", "value"), ("", "Count", "count")];
    let kinds = kinds.into_iter().chain([("", r"(\d+)thPercentile", "quantile")]);
    let rules = kinds.flat_map(|(suffix, attribute, kind)| {
        [2, 1, 0].map(|keys| {
            let more = ", (.+)=(.+)".repeat(keys);
            let label = |key| (format!("${}", 4 + 2 * key), json!(format!("${}", 5 + 2 * key)));
            let quantile = ("quantile".into(), json!(format!("0.${}", 4 + 2 * keys)));
            let labels = (0..keys).map(label).chain((kind == "quantile").then_some(quantile));
            json!({
                "pattern": format!(r"kafka.(\w+)<type=(.+), name=(.+){suffix}{more}><>{attribute}"),
                "name": format!("kafka_$1_$2_$3_{kind}"),
                "labels": serde_json::Map::from_iter(labels),
            })
        })
    });
    rules.collect()
}

/// The most frequent match comes first.
fn fewest_rules() -> Vec<Value> {
    let rule =
        |pattern, name, labels| json!({ "pattern": pattern, "name": name, "labels": labels });
    vec![
        rule(
            r"kafka.log<type=Log, name=Size, topic=([^,]+), partition=(\d+)><>Value",
            "kafka_log_size",
            json!({ "topic": "$1", "partition": "$2" }),
        ),
        rule(
            r"kafka.server<type=BrokerTopicMetrics, name=(\w+), topic=([^>]+)><>Count",
            "kafka_topic_$1",
            json!({ "topic": "$2" }),
        ),
        rule(
            r"kafka.\w+<type=(\w+), name=(\w+)(?:, (?!topic)\w+=(\w+))?><>(Value|Count|Mean|50thPercentile|99thPercentile):",
            "kafka_$1_$2_$3_$4",
            json!({}),
        ),
    ]
}

pub(crate) fn exporter_jar() -> PathBuf {
    jar(EXPORTER)
}

fn jar(artifact: &str) -> PathBuf {
    let folder = cache::entry("peer", &[artifact], |folder| {
        let _alone = cache::lock("maven");
        run(Command::new("mvn")
            .current_dir(folder)
            .args(["--quiet", "--batch-mode", "dependency:copy", "-DoutputDirectory=."])
            .arg(format!("-Dartifact={artifact}")));
    });
    let file = folder.read_dir().ok().and_then(|mut files| files.next()?.ok());
    file.expect("the jar that Maven fetched").path()
}
