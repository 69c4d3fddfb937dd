//! A target is one setting in Kafka that an action changes.
//!
//! [`Target`] lists the types of target, and each implements [`TargetSetting`]. Their serialised
//! form is part of the journal and the lease topic.

pub(super) mod broker_config;
pub(super) mod demotion;
pub(super) mod quota;
pub(super) mod replica_order;
pub(super) mod retention;
pub(super) mod unknown;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub(super) use super::kinds::Target;
use super::{cluster::Cluster, kinds::with_setting, lease::step::StepInput, proposal::KafkaTools};
use crate::kafka::{Partition, PartitionId, Quotas, Result};

/// How one type of target is read and written. `Display` names the target in messages.
pub(super) trait TargetSetting: fmt::Display {
    async fn read(&self, cluster: &impl Cluster, batch: &BatchRead) -> Result<Observed>;
    /// It must accept whatever `read` returned, since an undo writes that back.
    async fn write(&self, cluster: &impl Cluster, value: &Value) -> Result<()>;
    /// One safe step towards the strictest of the goals.
    fn next_value(&self, input: &StepInput<'_>) -> Option<Value>;
    /// The shell command with which a person could set this value.
    fn command(&self, tools: &KafkaTools, value: &Value) -> String;
    /// How a proposal puts the change into words.
    fn change(&self, observed: &Observed, value: &Value) -> String {
        format!("Set {self} from {} ({}) to {value}", observed.value, observed.source)
    }
    /// What a proposal adds to its sentence about the change.
    fn remark(&self) -> &'static str {
        ""
    }
}

/// What is set at the very level that the agent writes, whatever is inherited from other levels.
#[derive(Clone, Debug, Default, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Value {
    #[default]
    #[display("unset")]
    Unset,
    Number(u64),
    #[display("{_0:?}")]
    Order(Vec<i32>),
}

/// A target as the cluster shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Observed {
    pub value: Value,
    /// Where the value in effect comes from.
    pub source: String,
    /// What would be in effect with the target unset.
    pub inherited: Option<u64>,
    /// It must be left alone for now, for example because its broker is away.
    pub must_wait: bool,
    /// The preferred leader is in sync, and does not lead.
    pub needs_election: bool,
    /// Its topic does not exist.
    pub is_gone: bool,
}

/// What one request reads for many targets.
#[derive(Default)]
pub(super) struct BatchRead {
    partitions: BTreeMap<PartitionId, Partition>,
    quotas: Quotas,
}

/// Returns one result for each target. It does not check for reassignments.
pub(super) async fn read_all(cluster: &impl Cluster, targets: &[&Target]) -> Result<Vec<Observed>> {
    let mut batch = BatchRead::default();
    let orders =
        targets.iter().filter_map(|it| it.as_order()).filter(|it| !demotion::is_marker(it));
    let demoted = targets.iter().filter_map(|it| it.as_demotion()).flat_map(|it| it.topics());
    let topics = BTreeSet::from_iter(orders.map(|order| &*order.topic).chain(demoted));
    if !topics.is_empty() {
        batch.partitions = cluster.partitions(&Vec::from_iter(topics)).await?;
    }
    if targets.iter().any(|target| matches!(target, Target::Quota(_))) {
        batch.quotas = cluster.quotas().await?;
    }
    let mut observed = Vec::new();
    for target in targets {
        observed.push(with_setting!(target, |it| it.read(cluster, &batch).await?));
    }
    Ok(observed)
}

// The lease table depends on these properties, so every release must agree on them. That is why a
// new type of target cannot choose them.
impl Target {
    /// A meter limits nobody, so it has no cooldown and costs no budget.
    pub(super) fn is_meter(&self) -> bool {
        matches!(self, Self::Quota(quota) if quota.is_meter())
    }

    pub(super) fn as_order(&self) -> Option<&replica_order::ReplicaOrder> {
        if let Self::Order(order) = self { Some(order) } else { None }
    }

    /// Whether it costs the cluster's budget. A type that is stored as a pool costs the agent's own.
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Quota(_) | Self::Order(_) | Self::Unknown(_))
    }

    /// Whether every release can read its stored form.
    pub(super) fn is_in_format_1(&self) -> bool {
        !matches!(self, Self::Unknown(_))
    }
}

impl Target {
    /// Whether the agent of another broker may want it too.
    pub(super) fn may_have_other_claims(&self) -> bool {
        self.is_shared() || self.as_retention().is_some()
    }

    pub(super) fn has_orders(&self) -> bool {
        self.as_order().is_some() || self.as_demotion().is_some()
    }

    pub(super) fn as_demotion(&self) -> Option<&demotion::Demotion> {
        if let Self::Demotion(demotion) = self { Some(demotion) } else { None }
    }

    pub(super) fn as_retention(&self) -> Option<&retention::Retention> {
        if let Self::Retention(retention) = self { Some(retention) } else { None }
    }

    /// The partitions whose order of replicas it changes.
    pub(super) fn partitions(&self) -> Vec<PartitionId> {
        match self {
            Self::Order(order) => vec![order.id()],
            Self::Demotion(demotion) => demotion.each().map(|(id, _)| id).collect(),
            _ => Vec::new(),
        }
    }
}

impl Value {
    pub(super) fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl From<Option<u64>> for Value {
    fn from(number: Option<u64>) -> Self {
        number.map_or(Self::Unset, Self::Number)
    }
}
