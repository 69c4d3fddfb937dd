//! The whole cluster. This is `status --cluster --json`, so a field is never renamed or removed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use brokerguard_sdk::human;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{FoldedFinding, Placement, Survey, folding};
use crate::{
    model::{
        Alert, ClusterView, Health, PEER_SERIES, Peer, PeerPolicy, PeerState, StopLease, Summary,
    },
    series::Timestamp,
};

const SCHEMA: u32 = 1;
/// A node that is silent for this long, and in which Kafka has no interest, was removed for good.
const REMOVED_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    #[default(SCHEMA)]
    pub schema: u32,
    pub health: Health,
    pub at: Timestamp,
    pub cluster_id: Option<String>,
    pub cluster_name: Option<String>,
    /// The node whose agent was asked.
    pub seen_from: Option<i32>,
    /// In the order of their ids.
    pub nodes: Vec<NodeStatus>,
    pub findings: Vec<FoldedFinding>,
    /// The rights to stop that are held.
    pub maintenance: Vec<StopLease>,
    /// What most nodes run comes first.
    pub software: Vec<Software>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub node_id: i32,
    pub health: Health,
    /// Those that fire. It is empty while the node's agent does not report.
    pub findings: Vec<Alert>,
    pub findings_left_out: usize,
    pub age_seconds: Option<f64>,
    pub agent: AgentState,
    pub host: Option<String>,
    /// The host of a second agent that writes for this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_host: Option<String>,
    pub rack: Option<String>,
    pub broker: bool,
    pub controller: bool,
    pub active_controller: bool,
    /// Whether Kafka lists it as a live broker. `None` if Kafka did not answer.
    pub listed: Option<bool>,
    /// Kafka is asked for it only while something is wrong or unknown.
    pub placement: Option<Placement>,
    pub maintenance_until: Option<Timestamp>,
    /// By their names after `kafka.peer.`, and then the values of their labels.
    pub figures: BTreeMap<String, f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentState {
    Reporting,
    Silent,
    Stopped,
    NoSummary,
    Unreadable,
    NewerFormat,
    Duplicate,
    /// The summaries cannot be read, or `[cluster]` is off.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The nodes that run the same versions and the same policies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Software {
    pub nodes: BTreeSet<i32>,
    /// Of the agent.
    pub version: String,
    pub kafka_version: Option<String>,
    pub policies: Vec<PeerPolicy>,
}

#[derive(Default)]
pub struct Evidence<'a> {
    pub at: Timestamp,
    /// This agent's own node. Its summary does not go through the topic.
    pub own: Option<Peer>,
    /// `None` without `[cluster]`.
    pub view: Option<&'a ClusterView>,
    /// `None` if Kafka did not answer.
    pub survey: Option<&'a Survey>,
    /// The brokers that Kafka listed when it last answered.
    pub last_listed: BTreeSet<i32>,
    pub stop_leases: &'a [StopLease],
}

impl ClusterStatus {
    pub fn new(evidence: &Evidence) -> Self {
        let &Evidence { at, survey, view, .. } = evidence;
        let (peers, usual) = match view {
            Some(ClusterView::Known(peers)) => (&peers[..], AgentState::NoSummary),
            _ => (&[][..], AgentState::Unknown),
        };
        let members = match survey {
            Some(survey) => survey.members().collect(),
            None => evidence.last_listed.clone(),
        };
        let is_removed = |peer: &Peer| {
            let is_over = match peer.state {
                PeerState::NoSummary => true,
                PeerState::Current(_) | PeerState::Duplicate(..) => false,
                _ => peer.age.is_some_and(|age| age > REMOVED_AFTER),
            };
            is_over && survey.is_some_and(Survey::is_whole) && !members.contains(&peer.node_id)
        };
        let peers =
            Vec::from_iter(peers.iter().filter(|peer| !is_removed(peer)).chain(&evidence.own));

        let bare = |&node_id: &i32| {
            (node_id, NodeStatus { node_id, agent: usual, ..NodeStatus::default() })
        };
        let mut nodes = BTreeMap::from_iter(members.iter().map(bare));
        nodes.extend(peers.iter().map(|peer| (peer.node_id, NodeStatus::of(peer, at))));
        let mut nodes = Vec::from_iter(nodes.into_values());
        for node in &mut nodes {
            match survey {
                Some(survey) => node.complete_from(survey),
                None => node.broker |= members.contains(&node.node_id),
            }
        }

        let mut status = Self {
            at,
            cluster_id: survey.and_then(|survey| survey.cluster.id.clone()),
            seen_from: evidence.own.as_ref().map(|own| own.node_id),
            findings: folding::fold(&nodes),
            maintenance: evidence
                .stop_leases
                .iter()
                .filter(|it| it.is_held(at.to_wall()))
                .cloned()
                .collect(),
            software: software(peers.iter().filter_map(|peer| peer.current())),
            nodes,
            ..Self::default()
        };
        let has_view = usual == AgentState::NoSummary;
        let is_whole = evidence.own.is_some() && (has_view || survey.is_some());
        let healths = status.nodes.iter().map(|node| node.health);
        let healths = healths.chain((!is_whole).then_some(Health::Unknown));
        status.health = healths.max_by_key(|health| health.weight()).unwrap_or_default();
        status.explain(evidence);
        status
    }

    /// The same nodes with nothing known of them, for when this status is too old to show.
    pub fn outdated(&self, warning: String) -> Self {
        let unknown = |node: &NodeStatus| NodeStatus {
            node_id: node.node_id,
            host: node.host.clone(),
            ..NodeStatus::default()
        };
        Self {
            at: self.at,
            cluster_id: self.cluster_id.clone(),
            cluster_name: self.cluster_name.clone(),
            seen_from: self.seen_from,
            nodes: self.nodes.iter().map(unknown).collect(),
            warnings: vec![warning],
            ..Self::default()
        }
    }

    fn explain(&mut self, evidence: &Evidence) {
        match evidence.view {
            None => self.notes.push(
                "[cluster] is off, so only Kafka tells of the other nodes. Turn it on to see their health".into(),
            ),
            Some(ClusterView::Unknown(reason)) => {
                self.warnings.push(format!("the other agents' summaries cannot be read: {reason}"));
            }
            Some(ClusterView::Known(_)) => {}
        }
        if evidence.own.is_none() {
            self.warnings
                .push("this host's node is not identified yet; see `brokerguard status`".into());
        }
        let Some(survey) = evidence.survey else { return };
        if survey.without_leader + survey.under_replicated > 0 {
            self.warnings.push(format!(
                "of {}, Kafka reports {} with no leader and {} under-replicated",
                human::count(survey.partitions as f64, "partition"),
                human::number(survey.without_leader as f64),
                human::number(survey.under_replicated as f64),
            ));
        }
        if survey.voters.is_none() {
            self.notes.push(
                "the quorum did not answer, so a controller with no agent is not listed".into(),
            );
        }
    }
}

impl NodeStatus {
    fn of(peer: &Peer, now: Timestamp) -> Self {
        let (agent, last) = match &peer.state {
            PeerState::Current(summary) => (AgentState::Reporting, Some(summary)),
            PeerState::Silent(summary) => (AgentState::Silent, Some(summary)),
            PeerState::Stopped(summary) => (AgentState::Stopped, Some(summary)),
            PeerState::Duplicate(summary, _) => (AgentState::Duplicate, Some(summary)),
            PeerState::NoSummary => (AgentState::NoSummary, None),
            PeerState::Unreadable => (AgentState::Unreadable, None),
            PeerState::NewerFormat => (AgentState::NewerFormat, None),
        };
        let age_seconds = peer.age.map(|age| age.as_secs_f64());
        let mut node = Self { node_id: peer.node_id, agent, age_seconds, ..Self::default() };
        if let Some(last) = last {
            (node.host, node.rack) = (Some(last.host.clone()), last.rack.clone());
            (node.broker, node.controller) = (last.broker, last.controller);
            node.maintenance_until = last.maintenance_until.filter(|until| now < *until);
        }
        if let PeerState::Duplicate(_, host) = &peer.state {
            node.other_host = Some(host.clone());
        }
        let Some(summary) = peer.current() else { return node };
        for figure in &summary.figures {
            let mut name = figure.name.trim_start_matches(PEER_SERIES).to_owned();
            name.extend(figure.labels.iter().map(|(_, value)| format!(".{value}")));
            node.figures.insert(name, figure.value);
        }
        let (findings, findings_left_out) = (summary.findings.clone(), summary.findings_left_out);
        Self { health: summary.health, findings, findings_left_out, ..node }
    }

    fn complete_from(&mut self, survey: &Survey) {
        let id = self.node_id;
        let address = survey.cluster.brokers.get(&id);
        self.listed = Some(address.is_some());
        self.host = self.host.take().or_else(|| address.map(|it| it.host.clone()));
        self.rack = survey.cluster.racks.get(&id).cloned().or(self.rack.take());
        let placed = survey.placement.as_ref().map(|all| all.get(&id).copied());
        self.broker |= address.is_some() || placed.flatten().is_some();
        self.placement = placed.filter(|_| self.broker).map(Option::unwrap_or_default);
        self.controller |= survey.voters.as_ref().is_some_and(|voters| voters.contains(&id));
        self.active_controller = survey.active_controller == Some(id);
    }
}

fn software<'a>(summaries: impl Iterator<Item = &'a Summary>) -> Vec<Software> {
    let mut all: Vec<Software> = Vec::new();
    for summary in summaries {
        let mut policies = summary.policies.clone();
        policies.sort_by(|one, other| one.name.cmp(&other.name));
        let own = (&summary.version, &summary.kafka_version, &policies);
        match all.iter().position(|it| (&it.version, &it.kafka_version, &it.policies) == own) {
            Some(place) => _ = all[place].nodes.insert(summary.node_id),
            None => all.push(Software {
                nodes: [summary.node_id].into(),
                version: summary.version.clone(),
                kafka_version: summary.kafka_version.clone(),
                policies,
            }),
        }
    }
    all.sort_by_key(|it| (Reverse(it.nodes.len()), it.nodes.first().copied()));
    all
}
