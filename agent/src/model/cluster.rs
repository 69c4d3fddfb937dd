//! What the other agents of the cluster say about their nodes. All of it is untrusted input.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Alert, Health, Mode, NoticeClaim, PolicyState};
use crate::series::{Labels, Timestamp};

/// The series that hold the figures of the other brokers have names that start with this.
pub const PEER_SERIES: &str = "kafka.peer.";

/// The other agents, as one round sees them.
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterView {
    /// The topic cannot be read, for this reason. Nothing is known of any other agent.
    Unknown(String),
    /// In the order of their node ids, without this agent's own node.
    Known(Vec<Peer>),
}

impl ClusterView {
    /// The summaries that can be relied on now. An agent that is left out is unknown, not healthy.
    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        let peers = match self {
            Self::Unknown(_) => &[][..],
            Self::Known(peers) => peers,
        };
        peers.iter().filter_map(Peer::current)
    }

    pub fn summary_of(&self, node_id: i32) -> Option<&Summary> {
        self.summaries().find(|summary| summary.node_id == node_id)
    }
}

/// Another node, for which an agent has written, or which Kafka lists as a broker.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub node_id: i32,
    /// Of its latest record. It does not depend on any host's wall clock.
    pub age: Option<Duration>,
    pub state: PeerState,
}

impl Peer {
    /// `None` if the node's state is unknown.
    pub fn current(&self) -> Option<&Summary> {
        match &self.state {
            PeerState::Current(summary) => Some(summary),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum PeerState {
    Current(Arc<Summary>),
    /// Its last summary is too old. That still tells where the node ran, but not how it is.
    Silent(Arc<Summary>),
    /// Its agent stopped in good order, after this summary.
    Stopped(Arc<Summary>),
    /// Two agents write for this node id. This has the other one's host.
    Duplicate(Arc<Summary>, String),
    /// Kafka lists the broker, and no agent has written for it.
    NoSummary,
    Unreadable,
    /// A later release wrote it, in a format that this one does not know.
    NewerFormat,
}

/// What one agent says about its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub node_id: i32,
    pub host: String,
    pub rack: Option<String>,
    pub broker: bool,
    /// A KRaft controller.
    pub controller: bool,
    pub health: Health,
    /// Those that fire, most severe first. Shadow findings are left out.
    /// `since` is by this agent's clock. The texts may be shortened or empty, and there is no runbook.
    pub findings: Vec<Alert>,
    /// How many more fire, for which the size limit had no room.
    pub findings_left_out: usize,
    /// What its agent tells its receivers. The size limit never cuts these.
    pub claims: Vec<NoticeClaim>,
    pub figures: Vec<Figure>,
    /// The figures that certainly do not exist on the node. Any other that is missing is unknown.
    pub absent_figures: Vec<Arc<str>>,
    /// The planned end of the node's maintenance, by this agent's clock.
    pub maintenance_until: Option<Timestamp>,
    /// Of the agent.
    pub version: String,
    pub kafka_version: Option<String>,
    pub policies: Vec<PeerPolicy>,
}

impl Summary {
    /// The highest value of the figures that have this name and these labels.
    pub fn figure(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let is_match = |figure: &&Figure| {
            &*figure.name == name
                && labels.iter().all(|(key, value)| figure.labels.get(key) == Some(*value))
        };
        self.figures.iter().filter(is_match).map(|figure| figure.value).reduce(f64::max)
    }
}

/// One value of a series that the agents share.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    /// Such as `kafka.peer.request_handler.idle`.
    pub name: Arc<str>,
    pub labels: Labels,
    pub value: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerPolicy {
    pub name: String,
    pub version: Option<String>,
    /// The start of the plugin's digest.
    pub digest: Option<String>,
    pub mode: Mode,
    pub state: PolicyState,
}
