//! An exporter as the daemon runs it: fed from a plain thread, on a runtime that another drives.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use brokerguard::{
    config::{Otlp, Protocol},
    export::{Destination, Exporter},
    model::{Node, Transition},
    series::{Kind, Labels, Metric, Sample, Scope},
};
use brokerguard_lab::{PATIENCE, wait_until};
use tokio::runtime::{Builder, Handle};

pub(super) const PROTOCOLS: [Protocol; 2] = [Protocol::Http, Protocol::Grpc];
pub(super) const COUNTER: &str = "kafka.topic.io";
pub(super) const GAUGE: &str = "kafka.tiered.copy.lag";

pub(super) static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

pub(super) struct Rig {
    pub exporter: Exporter,
}

impl Rig {
    pub(super) fn start(config: &Otlp) -> Self {
        let destination = Destination::resolve(config, |_| None).unwrap().unwrap();
        Self { exporter: Exporter::start(destination, &RUNTIME).unwrap() }
    }

    /// Each number is a gauge's value or a counter's increase.
    pub(super) fn push(&mut self, round: &[(Arc<Metric>, Labels, f64)], changes: &[Transition]) {
        let node =
            Node { node_id: Some(3), cluster_id: Some("cluster-a".into()), ..Node::default() };
        let samples = round.iter().map(|&(ref metric, ref labels, value)| Sample {
            metric,
            labels,
            value,
            increase: value,
        });
        self.exporter.push(&node, samples, changes);
    }

    /// One point of [`GAUGE`] and one of [`COUNTER`].
    pub(super) fn round(&mut self, value: f64) -> &Self {
        let gauge =
            Arc::new(Metric { name: GAUGE.into(), kind: Kind::Gauge, ..(*counter()).clone() });
        let labels = Labels::new([("topic", "orders")]);
        self.push(&[(gauge, labels.clone(), value), (counter(), labels, value)], &[]);
        self
    }

    /// Empties the queue, and returns the exporter's own series that are not zero, drops by reason.
    pub(super) fn flush(&self) -> BTreeMap<String, usize> {
        self.exporter.finish(PATIENCE);
        let mut totals = BTreeMap::new();
        for reading in self.exporter.readings() {
            let name = reading.metric.name.trim_start_matches("brokerguard.export.");
            for (labels, value) in reading.values.iter().filter(|(_, value)| *value > 0.0) {
                let key = labels.get("reason").unwrap_or(name).to_owned();
                *totals.entry(key).or_default() += *value as usize;
            }
        }
        totals
    }

    #[track_caller]
    pub(super) fn wait_for_problem(&self, part: &str) {
        let problem = || self.exporter.problem().unwrap_or_default();
        let seen =
            wait_until(&format!("a problem with {part:?}"), problem, |seen| seen.contains(part));
        println!("{seen}");
    }
}

pub(super) fn config(endpoint: String, protocol: Protocol) -> Otlp {
    // A busy machine must not cause a retry that no test expects.
    let timeout = Some(PATIENCE);
    Otlp { endpoint: Some(endpoint), protocol: Some(protocol), timeout, ..Otlp::default() }
}

pub(super) fn counter() -> Arc<Metric> {
    let (name, unit, help) = (COUNTER.into(), "By".into(), "Bytes.".into());
    Arc::new(Metric {
        name,
        kind: Kind::Counter,
        unit,
        help,
        scope: Scope::Topic,
        is_private: false,
    })
}

/// In nanoseconds since 1970.
pub(super) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}
