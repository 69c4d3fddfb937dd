//! Turns batches into requests, with the OpenTelemetry SDK and its OTLP exporters.
//!
//! The exporters' transport hands each request back to be queued, because an hour of the SDK's
//! own `ResourceMetrics` would take several times the queue's memory.

mod collect;
mod form;

use std::{
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Waker},
    time::SystemTime,
};

use bytes::Bytes;
use form::Form;
use opentelemetry::{
    InstrumentationScope,
    logs::{LogRecord, Logger, LoggerProvider},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    ExporterBuildError, LogExporter, MetricExporter, Protocol, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::{
    Resource,
    logs::{LogBatch, LogExporter as _, SdkLogRecord, SdkLogger, SdkLoggerProvider},
    metrics::exporter::PushMetricExporter,
};

use super::{
    batch::Point,
    event::Event,
    request::{Body, Cargo, Request},
};
use crate::{config::Temporality, locked};

/// It has no version, which some backends would make a label of every series.
const SCOPE: &str = "brokerguard";

pub(super) struct Encoder {
    resource: Resource,
    temporality: Temporality,
    metrics: MetricExporter,
    logs: LogExporter,
    logger: SdkLogger,
    tray: Arc<Tray>,
    /// Those that this round has used, and what is left of the last round's.
    forms: Vec<Form>,
    spare_forms: Vec<Form>,
}

impl Encoder {
    pub(super) fn new(
        resource: Resource,
        temporality: Temporality,
    ) -> Result<Self, ExporterBuildError> {
        let tray = Arc::new(Tray::default());
        let metrics = tray.behind(MetricExporter::builder().with_http()).build()?;
        let mut logs = tray.behind(LogExporter::builder().with_http()).build()?;
        logs.set_resource(&resource);
        let logger = SdkLoggerProvider::builder().build().logger(SCOPE);
        let (forms, spare_forms) = Default::default();
        Ok(Self { resource, temporality, metrics, logs, logger, tray, forms, spare_forms })
    }

    pub(super) fn resource(&self) -> &Resource {
        &self.resource
    }

    pub(super) fn set_resource(&mut self, resource: Resource) {
        self.logs.set_resource(&resource);
        self.resource = resource;
        self.spare_forms.clear();
    }

    /// The request lacks the points whose name or unit the SDK refuses, or whose value is not finite.
    pub(super) fn points(&mut self, batch: &[Point], now: SystemTime) -> Option<Request> {
        let batch = &Vec::from_iter(batch.iter().copied().filter(|point| point.value.is_finite()));
        let first = batch.first()?;
        let form = match self.spare_forms.iter().position(|form| form.fits(batch)) {
            Some(place) => self.spare_forms.swap_remove(place),
            None => Form::new(batch, |points| {
                let collected = collect::collect(points, &self.resource, self.temporality)?;
                self.tray.catch(self.metrics.export(&collected))
            })?,
        };
        let (items, body) = (form.points(), Body::Plain(form.fill(batch, first.start, now)));
        self.forms.push(form);
        (items > 0).then_some(Request { cargo: Cargo::Points(first.metric.scope), items, body })
    }

    /// Lets go of the forms that this round had no use for.
    pub(super) fn end_round(&mut self) {
        self.spare_forms = std::mem::take(&mut self.forms);
    }

    pub(super) fn events(&self, events: &[Event], now: SystemTime) -> Option<Request> {
        let scope = InstrumentationScope::builder(SCOPE).build();
        let records: Vec<_> = events.iter().map(|event| self.record(event, now)).collect();
        let records: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
        let message = self.tray.catch(self.logs.export(LogBatch::new(&records)))?;
        Some(Request {
            cargo: Cargo::Events,
            items: events.len(),
            body: Body::Plain(Bytes::copy_from_slice(&message)),
        })
    }

    fn record(&self, event: &Event, now: SystemTime) -> SdkLogRecord {
        let mut record = self.logger.create_log_record();
        record.set_event_name(event.name);
        record.set_timestamp(event.at.into());
        record.set_observed_timestamp(now);
        record.set_severity_number(event.level);
        record.set_severity_text(event.level.name());
        record.set_body(event.body.clone().into());
        record.add_attributes(event.attributes.clone());
        record
    }
}

/// A transport that keeps the last request and answers at once.
#[derive(Debug, Default)]
struct Tray(Mutex<Option<Bytes>>);

impl Tray {
    fn behind<B: WithHttpConfig + WithExportConfig>(self: &Arc<Self>, builder: B) -> B {
        // The address is never dialled. Without one, the builder would read the environment's.
        let builder =
            builder.with_protocol(Protocol::HttpBinary).with_endpoint("http://tray.invalid");
        builder.with_shared_http_client(self.clone())
    }

    /// The message that `export` sends. Nothing in it waits, so one poll runs it to its end.
    fn catch(&self, export: impl Future) -> Option<Bytes> {
        let _ = pin!(export).poll(&mut Context::from_waker(Waker::noop()));
        self.replace(None)
    }

    fn replace(&self, body: Option<Bytes>) -> Option<Bytes> {
        std::mem::replace(&mut locked(&self.0), body)
    }
}

#[async_trait::async_trait]
impl HttpClient for Tray {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        self.replace(Some(request.into_body()));
        Ok(http::Response::default())
    }
}
