//! Records a batch with the SDK's instruments.
//!
//! Each batch has a provider of its own. The SDK never lets go of an instrument, so this is what
//! frees an ended series, and what lets a name change its kind or unit.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use opentelemetry::{
    KeyValue,
    metrics::{InstrumentBuilder, Meter, MeterProvider},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    metrics::{
        Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream, Temporality,
        data::ResourceMetrics, reader::MetricReader,
    },
};

use crate::{
    config,
    export::batch::Point,
    series::{Kind, Metric},
};

pub(super) fn collect(
    batch: &[Point],
    resource: &Resource,
    temporality: config::Temporality,
) -> Option<ResourceMetrics> {
    let families = || batch.chunk_by(|a, b| a.metric.name == b.metric.name);
    // Past its limit an instrument merges series, and it allocates for the whole limit at once.
    let mut sizes = HashMap::<Arc<str>, usize>::new();
    for family in families() {
        *sizes.entry(family[0].metric.name.clone()).or_default() += family.len();
    }
    let exact_limit = move |instrument: &Instrument| {
        Stream::builder().with_cardinality_limit(*sizes.get(instrument.name())?).build().ok()
    };

    let reader = ManualReader::builder().with_temporality(match temporality {
        config::Temporality::Cumulative => Temporality::Cumulative,
        config::Temporality::Delta => Temporality::Delta,
    });
    let reader = Arc::new(reader.build());
    let provider = SdkMeterProvider::builder()
        .with_resource(resource.clone())
        .with_reader(SharedReader(reader.clone()))
        .with_view(exact_limit)
        .build();
    let meter = provider.meter(super::SCOPE);
    families().for_each(|family| record(&meter, family));

    let mut collected = ResourceMetrics::default();
    reader.collect(&mut collected).and(provider.shutdown()).ok()?;
    Some(collected)
}

fn record(meter: &Meter, family: &[Point]) {
    let metric = family[0].metric;
    let name = metric.name.to_string();
    match metric.kind {
        Kind::Gauge => {
            let gauge = described(meter.f64_gauge(name), metric).build();
            each_point(family, |value, attributes| gauge.record(value, attributes));
        }
        Kind::Level => {
            let level = described(meter.f64_up_down_counter(name), metric).build();
            each_point(family, |value, attributes| level.add(value, attributes));
        }
        Kind::Counter => {
            let counter = described(meter.f64_counter(name), metric).build();
            each_point(family, |value, attributes| counter.add(value, attributes));
        }
    }
}

fn described<'a, T>(
    builder: InstrumentBuilder<'a, T>,
    metric: &Metric,
) -> InstrumentBuilder<'a, T> {
    builder.with_unit(metric.unit.to_string()).with_description(metric.help.to_string())
}

fn each_point(family: &[Point], record: impl Fn(f64, &[KeyValue])) {
    let mut attributes = Vec::new();
    for Point { labels, value, .. } in family {
        attributes.clear();
        attributes
            .extend(labels.iter().map(|(key, text)| KeyValue::new(key.clone(), text.clone())));
        record(*value, &attributes);
    }
}

/// A provider takes its reader for good, so it is given a second handle.
#[derive(Debug)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
