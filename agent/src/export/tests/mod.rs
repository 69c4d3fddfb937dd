//! The exporter with its senders at a standstill: the tests read the queue themselves.

mod destination;
mod events;
mod outages;
mod points;
mod queue;
mod restarts;

use std::{cmp::Reverse, collections::BTreeMap};

use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{KeyValue, any_value},
    metrics::v1::{metric::Data, number_data_point},
};
use prost::Message;
use tokio::runtime::{Builder, Runtime};

use super::{
    queue::{Limits, Sizes},
    request::{Body, Category, Request},
    stats::DropReason,
    transport::SendOutcome,
    *,
};
use crate::{
    config::{Otlp, Temporality},
    series::{Kind, Metric, Scope},
};

const BROKER: Category = Category::Points(Scope::Broker);
const TOPIC: Category = Category::Points(Scope::Topic);
const PARTITION: Category = Category::Points(Scope::Partition);
const CRITICAL: Category = Category::Events(Reverse(Severity::Critical));
const INFO: Category = Category::Events(Reverse(Severity::Info));
/// What one of [`request`] takes on the disk.
const FILE: u64 = 3 * 4096;

/// A metric, its labels, and a gauge's value or a counter's increase.
type Value = (Arc<Metric>, Labels, f64);

struct Fixture {
    exporter: Exporter,
    node: Node,
    /// Never driven, so nothing is dialled.
    _runtime: Runtime,
}

/// A point as a collector would decode it.
#[derive(Debug)]
struct Seen {
    resource: BTreeMap<String, String>,
    name: String,
    unit: String,
    /// For a sum: whether it is monotonic, and whether it is a delta.
    sum: Option<(bool, bool)>,
    attributes: BTreeMap<String, String>,
    start: u64,
    time: u64,
    value: f64,
    /// It marks the end of its series.
    ended: bool,
}

impl Fixture {
    fn new(config: Otlp) -> Self {
        let runtime = Builder::new_current_thread().build().unwrap();
        let exporter = Exporter::start(destination(config), runtime.handle()).unwrap();
        let node = Node { node_id: Some(1), cluster_id: Some("c1".into()), ..Node::default() };
        Self { exporter, node, _runtime: runtime }
    }

    fn with(temporality: Temporality) -> Self {
        Self::new(Otlp { temporality: Some(temporality), ..Otlp::default() })
    }

    fn push(&mut self, values: &[Value]) {
        let samples = values.iter().map(|(metric, labels, value)| {
            // As if the agent had been counting long before this exporter started.
            let earlier = if metric.kind == Kind::Counter { 1e9 } else { 0.0 };
            Sample { metric, labels, value: earlier + value, increase: *value }
        });
        self.exporter.push(&self.node, samples, &[]);
    }

    fn wait_for_disk(&self) {
        self.exporter.outbox.wait_until(Duration::from_secs(60), Queue::is_disk_idle);
    }

    fn drain(&self) -> Vec<Request> {
        self.drain_signal(Signal::Metrics)
    }

    fn drain_signal(&self, signal: Signal) -> Vec<Request> {
        let outbox = &self.exporter.outbox;
        let next = || {
            self.wait_for_disk();
            let (key, request) = outbox.try_next(signal)?;
            outbox.record_outcome(key, request.clone(), &SendOutcome::Accepted);
            Some(request)
        };
        std::iter::from_fn(next).collect()
    }

    /// The points that have a value.
    fn round(&mut self, values: &[Value]) -> Vec<Seen> {
        self.push(values);
        self.drain().iter().flat_map(decode).filter(|point| !point.ended).collect()
    }

    /// The exporter's own series that are not zero.
    fn readings(&self) -> BTreeMap<String, f64> {
        let readings =
            self.exporter.readings().into_iter().flat_map(|Reading { metric, values, .. }| {
                let name = metric.name.replace("brokerguard.export.", "");
                values.into_iter().map(move |(labels, value)| {
                    (labels.get("reason").map_or(name.clone(), Into::into), value)
                })
            });
        // The age depends on how fast the test runs.
        readings.filter(|(name, value)| *value != 0.0 && name != "queue.age").collect()
    }
}

fn destination(config: Otlp) -> Destination {
    let endpoint = config.endpoint.clone().or(Some("http://collector.invalid".into()));
    Destination::resolve(&Otlp { endpoint, ..config }, |_| None).unwrap().unwrap()
}

/// Its count of items can serve as its name.
fn request(category: Category, items: usize) -> Request {
    Request { category, items, body: Body::Gzip(vec![0; 10_000].into()) }
}

fn metric(name: &str, kind: Kind, scope: Scope) -> Arc<Metric> {
    let help = "A sentence about as long as those that describe the series of the catalog.".into();
    Arc::new(Metric { name: name.into(), kind, unit: "By".into(), help, scope, is_private: false })
}

fn topic(metric: &Arc<Metric>, name: impl ToString, value: f64) -> Value {
    (metric.clone(), Labels::new([("topic", name.to_string())]), value)
}

fn decode(request: &Request) -> Vec<Seen> {
    let message = ExportMetricsServiceRequest::decode(request.body.plain().unwrap()).unwrap();
    let [message] = message.resource_metrics.try_into().unwrap();
    let resource = text_map(message.resource.unwrap().attributes);
    let mut seen = Vec::new();
    for metric in message.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
        let (sum, points) = match metric.data.unwrap() {
            Data::Gauge(gauge) => (None, gauge.data_points),
            Data::Sum(sum) => {
                (Some((sum.is_monotonic, sum.aggregation_temporality == 1)), sum.data_points)
            }
            other => panic!("{other:?}"),
        };
        seen.extend(points.into_iter().map(|point| {
            let Some(number_data_point::Value::AsDouble(value)) = point.value else {
                panic!("{point:?}")
            };
            Seen {
                resource: resource.clone(),
                name: metric.name.clone(),
                unit: metric.unit.clone(),
                sum,
                attributes: text_map(point.attributes),
                start: point.start_time_unix_nano,
                time: point.time_unix_nano,
                value,
                ended: point.flags == 1,
            }
        }));
    }
    assert_eq!(seen.len(), request.items);
    seen
}

fn text_map(pairs: Vec<KeyValue>) -> BTreeMap<String, String> {
    let pairs = pairs.into_iter().map(|pair| match pair.value.unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => (pair.key, text),
        any_value::Value::IntValue(number) => (pair.key, number.to_string()),
        other => panic!("{other:?}"),
    });
    pairs.collect()
}
