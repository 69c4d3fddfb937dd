//! From what policies wish for to changes in the cluster, and back again.
//!
//! Kafka has no expiry, no owner and no compare-and-set on any setting, so this module supplies them.
//!
//! 1. [`Wishes`] is part of the round. It tracks each wish and passes it through the [`gate`], which
//!    makes it an [`ActionRequest`]. Together, the requests are the [`DesiredState`].
//! 2. The [`Reconciler`] has a thread of its own. It asks the request's kind, in [`kinds`], for a goal
//!    for each [`target`], which is one setting in Kafka.
//! 3. It claims those targets in the [`lease`] topic, which orders the writes of all agents. From
//!    then on the request is an active action. A target's lease holds what its undo needs.
//! 4. The [`Journal`] has the action and the lease on this host's disk before any write.
//! 5. A [`ReconcilerReport`] goes back to the next round.

mod cluster;
mod desired;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod hook_process;
mod journal;
mod kinds;
mod lease;
mod proposal;
mod reconciler;
mod report;
mod target;
mod wishes;

pub use cluster::{Cluster, LiveCluster};
pub use desired::{ActionRequest, DesiredState, ReconcilerConfig};
pub use journal::{HistoryEvent, Journal};
pub use kinds::{acls, value_is_rate};
pub use lease::Pause;
pub use reconciler::{ActionsChange, ActionsCommand, ActionsOverview, LeaseSummary, Reconciler};
pub use report::{JOURNAL_ADVICE, ReconcilerReport};
pub use wishes::Wishes;

// Most parts use these.
use self::{
    desired::WishedAction,
    error::{Error, Result},
    journal::{ActiveAction, JournalFault},
    lease::{Lease, LeaseOp, LeaseTable, Pace, Phase, TargetGoal, step::StepInput},
    proposal::KafkaTools,
    target::{BatchRead, Observed, Target, TargetSetting, Value},
};

#[cfg(test)]
mod tests;
