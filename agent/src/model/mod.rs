//! What the stages hand each other.

mod action;
mod action_kind;
mod agent_fault;
mod alert;
mod certificate;
mod claim;
mod cluster;
mod event;
mod exporter_series;
mod glob;
mod health;
mod maintenance;
mod node;
mod outage;
mod plan;
mod policy;
mod recent_events;
mod requests;
mod snapshot;
mod source;
mod stop_lease;
pub mod text;
mod topic_settings;
mod verdict;

pub use action::{ActionChange, ActionState, Proposal, Stage};
pub use action_kind::ActionKind;
pub use agent_fault::{AgentFault, AgentRule};
pub use alert::{Alert, AlertState, Transition};
pub use certificate::Certificate;
pub use claim::{NoticeClaim, NoticeStage};
pub use cluster::{ClusterView, Figure, PEER_SERIES, Peer, PeerPolicy, PeerState, Summary};
pub use event::{Event, EventKind};
pub use exporter_series::{ExporterFamily, ExporterSeries, PrometheusType};
pub use glob::Glob;
pub use health::Health;
pub use maintenance::Maintenance;
pub use node::{Node, Version};
pub use outage::{NodeFinding, Outage, fold_findings};
pub use plan::{Demand, ReadPlan};
pub use policy::{PolicyState, PolicyStatus};
pub use recent_events::{LogState, RecentEvents};
pub use requests::{RequestList, Requests};
pub use snapshot::{SelfReport, Snapshot, Unexported};
pub use source::{DataSource, SourceHealth, Sources};
pub use stop_lease::StopLease;
pub use topic_settings::TopicSettings;
pub use verdict::{
    Finding, Mode, Muting, Override, Owner, Rule, Severity, Undecided, Verdict, Wish,
};
