//! What the kinds share that cannot be undone. The reconciler carries one out only while a person
//! approves it, and keeps no state from which it could run again.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{
    PlanContext, PlanError,
    abort_transaction::{self, Hanging},
    clear_throttle::{self, Throttle},
};
use crate::{
    kafka,
    model::{ActionKind, Proposal, text::printable},
    remedy::{BatchRead, Cluster, KafkaTools, Observed, StepInput, Target, TargetSetting, Value},
    series::Timestamp,
};

pub(crate) const KINDS: [ActionKind; 2] =
    [ActionKind::ClearReplicationThrottle, ActionKind::AbortTransaction];

/// All that one approval changes, as the cluster showed it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Throttle(Throttle),
    Transaction(Hanging),
}

/// Why a change that was approved is not made in full.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    /// Nothing was sent.
    #[error(transparent)]
    Check(#[from] PlanError),
    #[error("it has changed since it was proposed; read the new proposal, and approve it again")]
    Changed,
    #[error("the checks took too long; approve it again")]
    TooLate,
    #[error("it may be done in part or in full, and is not tried again: {0}")]
    Failed(kafka::Error),
    #[error("it is done only in part: {0}")]
    Interrupted(PlanError),
    #[error("a reassignment of {0} began while its throttle was being deleted")]
    Collided(kafka::PartitionId),
}

impl ChangeError {
    pub(crate) fn may_have_written(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Interrupted(_) | Self::Collided(_))
    }
}

impl Change {
    /// It reads the cluster, and writes nothing.
    pub(crate) async fn find(context: &PlanContext<'_, impl Cluster>) -> Result<Self, PlanError> {
        if context.wished.kind == ActionKind::AbortTransaction {
            return abort_transaction::find(context).await.map(Self::Transaction);
        }
        clear_throttle::find(context).await.map(Self::Throttle)
    }

    /// It checks the cluster again before each write, and begins none after the deadline.
    pub(crate) async fn make(
        &self,
        cluster: &impl Cluster,
        deadline: Timestamp,
    ) -> Result<(), ChangeError> {
        match self {
            Self::Throttle(throttle) => throttle.clear(cluster, deadline).await,
            Self::Transaction(hanging) => hanging.abort(cluster, deadline).await,
        }
    }

    pub(crate) fn proposal(&self, tools: &KafkaTools) -> Proposal {
        match self {
            Self::Throttle(throttle) => throttle.proposal(tools),
            Self::Transaction(hanging) => hanging.proposal(tools),
        }
    }

    /// The claim on it keeps two agents from making the change at the same time.
    pub(crate) fn target(&self) -> Target {
        let name = match self {
            Self::Throttle(_) => "the replication throttle".into(),
            Self::Transaction(Hanging { partition, start, .. }) => {
                format!("the transaction at offset {start} of {partition}")
            }
        };
        Target::Irreversible(OneChange { name })
    }
}

/// It is only ever claimed. It has no lease, since there is nothing to put back.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{}", printable(name))]
pub(crate) struct OneChange {
    name: String,
}

impl TargetSetting for OneChange {
    async fn read(&self, _: &impl Cluster, _: &BatchRead) -> kafka::Result<Observed> {
        Ok(Observed { must_wait: true, ..Observed::default() })
    }

    async fn write(&self, _: &impl Cluster, _: &Value) -> kafka::Result<()> {
        Err(kafka::Error::Config(format!("only `actions approve` changes {self}")))
    }

    fn next_value(&self, _: &StepInput<'_>) -> Option<Value> {
        None
    }

    fn command(&self, _: &KafkaTools, _: &Value) -> String {
        String::new()
    }
}
