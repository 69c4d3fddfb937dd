//! What the other agents of the cluster say about their nodes. All of it is untrusted input.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Alert, Health, Mode, PolicyState};
use crate::series::{Labels, Timestamp};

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
    pub findings: Vec<PeerFinding>,
    /// How many more fire, for which the size limit had no room.
    pub findings_left_out: usize,
    pub figures: Vec<Figure>,
    /// The planned end of the node's maintenance, by this agent's clock.
    pub maintenance_until: Option<Timestamp>,
    /// Of the agent.
    pub version: String,
    pub kafka_version: Option<String>,
    pub policies: Vec<PeerPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerFinding {
    /// `since` is by this agent's clock. The texts may be shortened, and there is no runbook.
    pub alert: Alert,
    /// Its agent has delivered it to its receivers.
    pub told: bool,
}

/// One value of a series that the agents share.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    /// Its name on the node that it is about.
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
