use serde::{Deserialize, Serialize};

use super::Severity;

/// What one agent tells the others about one outage and one receiver, so that only one of them
/// notifies that receiver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NoticeClaim {
    /// A short digest of the receiver and the outage. It gives neither away.
    pub key: u64,
    pub severity: Severity,
    pub stage: NoticeStage,
    /// No other agent can know more about it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub first_hand: bool,
}

impl NoticeClaim {
    /// The most that one agent makes, and that are read from one.
    pub const LIMIT: usize = 32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeStage {
    /// It sees the outage, and has notified the receiver.
    Sent,
    /// The receiver was notified. This agent no longer sees the outage, and will send its end.
    Ended,
    /// The same, but it cannot deliver the end.
    EndFailing,
    /// It sees the outage, and will notify the receiver unless another does.
    Waiting,
    /// It sees the outage, and leaves it to another. A stage of a later release also reads as this.
    #[serde(other)]
    Quiet,
}

impl NoticeStage {
    /// Whether the receiver knows of the outage, and not of its end.
    pub fn was_sent(self) -> bool {
        matches!(self, Self::Sent | Self::Ended | Self::EndFailing)
    }

    /// Whether the outage goes on, for this agent.
    pub fn sees_it(self) -> bool {
        matches!(self, Self::Sent | Self::Waiting | Self::Quiet)
    }
}
