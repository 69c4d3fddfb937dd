use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::series::{Labels, Timestamp};

/// Something that happened at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Timestamp,
    pub kind: EventKind,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// One sentence for an operator. It may hold text from outside.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    Finding,
    Action,
    Maintenance,
    AgentStart,
    AgentStop,
    BrokerStart,
    BrokerExit,
    BrokerFrozen,
    /// A line of the broker's log.
    Log,
    Config,
    Quota,
    Leader,
    Isr,
    /// A finding of another node. Only history and recordings have it, for a report.
    PeerFinding,
    /// A time for which history has nothing. Only a timeline has it, so it is never stored.
    Gap,
    /// A kind that a later release wrote.
    #[serde(other)]
    Other,
}
