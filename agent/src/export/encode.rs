//! Encodes points as OTLP messages.
//!
//! The SDK's instruments are of no use here. They cannot be given a start time, and they never
//! forget a series.

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use opentelemetry_proto::{
    tonic::{
        collector::metrics::v1::ExportMetricsServiceRequest,
        common::v1::{InstrumentationScope, KeyValue, any_value},
        metrics::v1::{
            self as otlp, AggregationTemporality, DataPointFlags, NumberDataPoint, metric::Data,
            number_data_point,
        },
        resource::v1::Resource as OtlpResource,
    },
    transform::common::tonic::ResourceAttributesWithSchema,
};
use opentelemetry_sdk::Resource;

use super::{
    batch::Point,
    request::{Category, Request, SCOPE},
};
use crate::{
    config::Temporality,
    series::{Kind, Metric},
};

pub(super) struct MetricEncoder {
    temporality: Temporality,
    /// The attributes of earlier points, by their number. Reusing them saves several allocations
    /// for each point.
    spare_attributes: BTreeMap<usize, Vec<Vec<KeyValue>>>,
}

impl MetricEncoder {
    pub(super) fn new(temporality: Temporality) -> Self {
        Self { temporality, spare_attributes: BTreeMap::new() }
    }

    /// The points share one scope and one start. Returns nothing if there are none.
    pub(super) fn encode(
        &mut self,
        points: &[Point],
        resource: &Resource,
        now: SystemTime,
        flags: DataPointFlags,
    ) -> Option<Request> {
        let first = points.first()?;
        let category = Category::Points(first.metric.scope);
        let shared = NumberDataPoint {
            start_time_unix_nano: nanoseconds(first.start),
            time_unix_nano: nanoseconds(now),
            flags: flags as u32,
            ..NumberDataPoint::default()
        };
        let mut metrics = Vec::new();
        for family in points.chunk_by(Point::has_same_name) {
            let data_points = family.iter().map(|point| self.data_point(point, &shared));
            let data_points = data_points.collect();
            metrics.push(self.metric(family[0].metric, data_points));
        }
        let message = request_message(resource, metrics);
        let request = Request::new(category, points.len(), &message);
        self.keep_attributes(message);
        Some(request)
    }

    fn metric(&self, metric: &Metric, data_points: Vec<NumberDataPoint>) -> otlp::Metric {
        let temporality = match (metric.kind, self.temporality) {
            (Kind::Counter, Temporality::Delta) => AggregationTemporality::Delta,
            _ => AggregationTemporality::Cumulative,
        };
        let data = match metric.kind {
            Kind::Gauge => Data::Gauge(otlp::Gauge { data_points }),
            Kind::Level | Kind::Counter => Data::Sum(otlp::Sum {
                data_points,
                aggregation_temporality: temporality.into(),
                is_monotonic: metric.kind == Kind::Counter,
            }),
        };
        otlp::Metric {
            name: metric.name.to_string(),
            description: metric.help.to_string(),
            unit: metric.unit.to_string(),
            data: Some(data),
            metadata: Vec::new(),
        }
    }

    fn data_point(&mut self, point: &Point, shared: &NumberDataPoint) -> NumberDataPoint {
        let labels = point.labels.iter();
        let spare = self.spare_attributes.get_mut(&labels.len()).and_then(Vec::pop);
        let mut attributes = spare.unwrap_or_else(|| vec![KeyValue::default(); labels.len()]);
        for (attribute, (key, text)) in attributes.iter_mut().zip(labels) {
            overwrite(attribute, key, text);
        }
        NumberDataPoint {
            attributes,
            value: Some(number_data_point::Value::AsDouble(point.value)),
            exemplars: Vec::new(),
            ..*shared
        }
    }

    fn keep_attributes(&mut self, message: ExportMetricsServiceRequest) {
        let scopes = message.resource_metrics.into_iter().flat_map(|each| each.scope_metrics);
        for metric in scopes.flat_map(|scope| scope.metrics) {
            let points = match metric.data {
                Some(Data::Gauge(gauge)) => gauge.data_points,
                Some(Data::Sum(sum)) => sum.data_points,
                _ => Vec::new(),
            };
            for NumberDataPoint { attributes, .. } in points {
                self.spare_attributes.entry(attributes.len()).or_default().push(attributes);
            }
        }
    }
}

fn request_message(resource: &Resource, metrics: Vec<otlp::Metric>) -> ExportMetricsServiceRequest {
    let attributes = ResourceAttributesWithSchema::from(resource).attributes.0;
    let scope = InstrumentationScope { name: SCOPE.into(), ..Default::default() };
    let scope_metrics = otlp::ScopeMetrics { scope: Some(scope), metrics, ..Default::default() };
    let resource_metrics = otlp::ResourceMetrics {
        resource: Some(OtlpResource { attributes, ..Default::default() }),
        scope_metrics: vec![scope_metrics],
        ..Default::default()
    };
    ExportMetricsServiceRequest { resource_metrics: vec![resource_metrics] }
}

/// Keeps the memory of the attribute's strings.
fn overwrite(attribute: &mut KeyValue, key: &str, text: &str) {
    key.clone_into(&mut attribute.key);
    match &mut attribute.value.get_or_insert_default().value {
        Some(any_value::Value::StringValue(old)) => text.clone_into(old),
        other => *other = Some(any_value::Value::StringValue(text.into())),
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
