//! The names that series have in Prometheus: the agent's own, and those of jmx_exporter.

pub mod exporter;
pub mod otel;
