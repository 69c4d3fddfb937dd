use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    AgentFault, BrokerSettings, Certificate, ClusterView, Event, ExporterSeries, Node, Sources,
    StopLease, TopicSettings,
};
use crate::series::{Labels, Reading, Sample, Timestamp};

/// By name, the series that policies read but that the export has no room for.
pub type Unexported = BTreeMap<Arc<str>, HashSet<Labels>>;

/// Everything that one round of collection saw.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub at: Timestamp,
    pub node: Node,
    pub sources: Sources,
    pub readings: Vec<Reading>,
    pub unexported: Unexported,
    /// Present if `/metrics` has jmx_exporter's names.
    pub exporter_series: Option<Arc<ExporterSeries>>,
    pub topics: Arc<TopicSettings>,
    pub broker_settings: Arc<BrokerSettings>,
    pub certificates: Vec<Certificate>,
    /// What the sources saw happen since the last round.
    pub events: Vec<Event>,
    /// What the operator should know about this round, each with its fix.
    pub warnings: Vec<String>,
    /// The latest right to stop of each node, this one included, while it is held or its grace
    /// lasts. While the topic cannot be read, these are the last that were known.
    pub stop_leases: Vec<StopLease>,
    /// `None` without `[cluster]`.
    pub cluster: Option<Arc<ClusterView>>,
}

impl Snapshot {
    /// Whether `export.max_series` has room for it.
    pub fn has_room_for(&self, sample: &Sample) -> bool {
        self.unexported.get(&sample.metric.name).is_none_or(|cut| !cut.contains(sample.labels))
    }
}

/// What one part of the agent says about itself. The next round judges and exports it.
#[derive(Clone, Debug, Default)]
pub struct SelfReport {
    pub readings: Vec<Reading>,
    pub certificates: Vec<Certificate>,
    pub faults: Vec<AgentFault>,
    /// Each names its fix.
    pub warnings: Vec<String>,
}

impl SelfReport {
    pub fn add(&mut self, other: Self) {
        self.readings.extend(other.readings);
        self.certificates.extend(other.certificates);
        self.faults.extend(other.faults);
        self.warnings.extend(other.warnings);
    }
}
