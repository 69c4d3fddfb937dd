//! Real Kafka, a real OpenTelemetry Collector and real JVMs on loopback. See `docs/testing.md`.
//!
//! Whatever fails here panics with the reason. Whatever starts here ends when it is dropped, or
//! with this process, however that ends.

mod agent;
mod alertmanager;
pub mod benchmark;
mod browser;
pub mod cache;
mod collector;
mod conversation;
mod driver;
pub mod exporter_comparison;
pub mod faults;
mod fleet;
mod http;
pub mod java;
mod jmx_setup;
mod kafka;
mod outage;
mod permit;
mod pki;
mod ports;
mod probe_plugin;
mod process;
mod proxy;
mod registry;
pub mod remedies;
mod scraper;
mod scratch;
mod sink;
mod stand_in;
mod terminal;
mod wait;

pub use agent::{AGENT_NAME, Agent, agent_command, rules_policy, warm_loader};
pub use alertmanager::Alertmanager;
pub use browser::Browser;
pub use collector::{Collector, Event, Point, PointKind, Security, Temporality};
pub use driver::{Background, Consumer, Driver, Misuse, Producer, Topic, Transaction, Values};
pub use fleet::Fleet;
pub use jmx_setup::{JMX_PASSWORD, JMX_USER, JmxPort, JmxSetup};
pub use kafka::{
    Cluster, ClusterBuilder, Effect, KAFKA_3_6, KAFKA_3_9, KAFKA_4_1, KAFKA_4_4, Node, Operation,
    RemoteStore, Role, VERSIONS,
};
pub use outage::Outage;
pub use pki::{Identity, Pki, STORE_PASSWORD};
pub use ports::free_port;
pub use probe_plugin::{KEPT_PROBE, probe};
pub use process::{Process, Signal, errors, json_of, run};
pub use proxy::Proxy;
pub use registry::Registry;
pub use scraper::Scraper;
pub use scratch::Scratch;
pub use sink::{Answer, Received, Sink};
pub use stand_in::{Attribute, StandIn};
pub use terminal::Terminal;
pub use wait::{PATIENCE, Probe, wait_for, wait_until, wait_within};

/// Says what is taking time. Unlike `eprintln!`, the test harness does not hold it back.
pub fn progress(what: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("lab: {what}\n").as_bytes());
}

/// One test's panic must not fail the others that share a lock with it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
