//! What one round gives to `/metrics`. It is written out at the first scrape, and only once.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, BufWriter, Write},
    sync::Arc,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use tokio::{sync::OnceCell, task};

use super::text::TextWriter;
use crate::{
    config::Config,
    model::{DataSource, ExporterSeries, Node, PrometheusType, Snapshot},
    names::otel,
    series::{Kind, Labels, Metric, Reading, Store, WallTime},
};

/// The shipped rules and dashboards need these on every series.
const NODE_KEYS: [&str; 2] = ["kafka.cluster.id", "kafka.node.id"];

pub struct Page {
    pub(super) is_broker_read: bool,
    /// The series that have OpenTelemetry's names.
    readings: Vec<Reading>,
    resource: Labels,
    counted_at: Option<WallTime>,
    exporter_series: Option<Arc<ExporterSeries>>,
    plain: OnceCell<Bytes>,
    gzip: OnceCell<Bytes>,
}

impl Page {
    /// It has the series that OTLP has, or jmx_exporter's if the snapshot has those.
    pub fn new(config: &Config, snapshot: &Snapshot, store: &Store) -> Self {
        let export = &config.export;
        let exporter_series = snapshot.exporter_series.clone();
        let is_served = |metric: &Metric| {
            export.wants_metric(metric) && (exporter_series.is_none() || is_about_the_agent(metric))
        };
        let mut readings = Vec::<Reading>::new();
        for sample in store.samples_of(is_served) {
            if !export.wants_labels(sample.labels) || !snapshot.has_room_for(&sample) {
                continue;
            }
            let value = (sample.labels.clone(), sample.value);
            match readings.last_mut().filter(|last| Arc::ptr_eq(&last.metric, sample.metric)) {
                Some(reading) => reading.values.push(value),
                None => readings.push(Reading::complete(sample.metric, [value])),
            }
        }
        let has_timestamps = config.prometheus.as_ref().is_some_and(|it| it.timestamps);
        Self {
            is_broker_read: snapshot.sources.get(DataSource::Jmx).is_up(),
            readings,
            resource: resource(&snapshot.node, &config.otlp.resource),
            counted_at: has_timestamps.then(|| snapshot.at.to_wall()),
            exporter_series,
            plain: OnceCell::new(),
            gzip: OnceCell::new(),
        }
    }

    /// The work is done on another thread, since this one also delivers the alerts.
    pub(super) async fn body(self: &Arc<Self>, is_gzip: bool) -> Option<Bytes> {
        let cell = if is_gzip { &self.gzip } else { &self.plain };
        let page = self.clone();
        let encode = || async move { task::spawn_blocking(move || page.encode(is_gzip)).await? };
        cell.get_or_try_init(encode).await.ok().cloned()
    }

    fn encode(&self, is_gzip: bool) -> io::Result<Bytes> {
        let mut bytes = Vec::new();
        if is_gzip {
            let mut output = BufWriter::new(GzEncoder::new(&mut bytes, Compression::fast()));
            self.write(&mut output)?;
            output.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        } else {
            self.write(&mut bytes)?;
        }
        Ok(bytes.into())
    }

    fn write(&self, output: impl Write) -> io::Result<()> {
        let mut writer = TextWriter::new(output, self.counted_at);
        let (node, none) = (self.resource.only(&NODE_KEYS), Labels::default());
        // Two names of plugins can have one spelling, and a repeated name would fail the scrape.
        let mut written = HashSet::from(["target_info".to_owned()]);
        for Reading { metric, values, .. } in &self.readings {
            let name = otel::metric_name(metric);
            let kind = match metric.kind {
                Kind::Counter => PrometheusType::Counter,
                Kind::Gauge | Kind::Level => PrometheusType::Gauge,
            };
            if written.insert(name.clone()) {
                writer.family(&name, kind, &metric.help, values, &node)?;
            }
        }
        let Some(series) = &self.exporter_series else {
            let (help, values) = ("Whose data this is.", [(self.resource.clone(), 1.0)]);
            return writer.family("target_info", PrometheusType::Gauge, help, &values, &none);
        };
        for (name, family) in series.iter() {
            writer.family(name, family.kind, "", &family.values, &none)?;
        }
        Ok(())
    }
}

/// These go beside jmx_exporter's names. Some of the others would clash with those.
fn is_about_the_agent(metric: &Metric) -> bool {
    metric.name.starts_with("brokerguard.") || &*metric.name == "kafka.broker.up"
}

/// The operator's `attributes` win over the agent's, as they do in OTLP.
fn resource(node: &Node, attributes: &BTreeMap<String, String>) -> Labels {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = [
        ("host.name", Some(host)),
        (NODE_KEYS[0], node.cluster_id.clone()),
        (NODE_KEYS[1], node.node_id.map(|id| id.to_string())),
    ];
    let own = own.into_iter().filter_map(|(key, text)| Some((key, text?)));
    Labels::new(own.chain(attributes.iter().map(|(key, text)| (key.as_str(), text.clone()))))
}
