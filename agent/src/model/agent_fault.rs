//! Failures of the agent itself, which the `agent` policy raises as findings.

use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

use super::Severity;
use crate::series::Labels;

/// A part of the agent reports one in each round in which it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentFault {
    pub rule: AgentRule,
    pub labels: Labels,
    /// Critical where pages or undos are at stake.
    pub severity: Severity,
    pub cause: Option<String>,
    pub summary: String,
    pub advice: String,
}

/// The rules of the `agent` policy. Each doc comment is the summary that users see.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumMessage, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum AgentRule {
    /// The broker is running, but the agent cannot read it
    Blind,
    /// A certificate that the agent needs expires soon
    CertificateExpiring,
    /// A plugin failed to load, or is quarantined
    PolicyFailed,
    /// A part of the config cannot be used
    ConfigRefused,
    /// Alerts do not reach a receiver
    NotifyFailing,
    /// Series do not reach the collector
    ExportFailing,
    /// History is not written to disk, or has given up its space
    HistoryFailing,
    /// The agent cannot share summaries with the other agents, although Kafka is up
    ClusterFailing,
    /// The thread that applies and undoes actions makes no progress
    ActionsStuck,
    /// An action cannot be undone
    UndoFailed,
    /// The journal of actions is damaged
    JournalDamaged,
    /// Someone else changed a partition while the agent reordered its replicas
    Collision,
    /// The hourly limit of new actions is reached
    BudgetSpent,
    /// An extended retention ends while a group may still need the data
    RetentionEnding,
}

impl AgentRule {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Only the reconciler can judge these, and they are always critical.
    pub fn is_about_an_action(self) -> bool {
        matches!(
            self,
            Self::UndoFailed
                | Self::JournalDamaged
                | Self::Collision
                | Self::BudgetSpent
                | Self::RetentionEnding
        )
    }
}
