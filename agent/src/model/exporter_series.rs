//! Series as jmx_exporter and kafka_exporter spell them. Only `/metrics` has these.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use crate::series::Labels;

/// By their name in Prometheus.
pub type ExporterSeries = BTreeMap<Arc<str>, ExporterFamily>;

#[derive(Clone, Debug, PartialEq)]
pub struct ExporterFamily {
    pub kind: PrometheusType,
    /// They are as Kafka gives them. A counter has Kafka's own total, and a gauge may be NaN.
    pub values: Vec<(Labels, f64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PrometheusType {
    #[default]
    Gauge,
    Counter,
    /// The name ends in `_count` or `_sum`.
    Summary,
    Untyped,
}
