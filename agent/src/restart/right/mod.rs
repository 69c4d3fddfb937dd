//! The right to stop: agents that share nothing but a Kafka partition never grant an unsafe pair.
//!
//! 1. An agent appends an `ask`. That gives it the log's time, and so the rights that are held.
//! 2. It checks, on facts gathered after that, that its node can stop with those holders gone.
//! 3. It appends a `take`, which counts only if no other `take` has counted since its `ask`.
//!    Otherwise it begins again.
//!
//! So of two rights, the later was always checked with the earlier in view. A right that has ended
//! needs no record, since the facts show a node that is still away.
//!
//! The topic is not the lease topic. An earlier release would drop these records from that one at
//! its next checkpoint, or stop acting if they had a later format.

mod keeper;
mod log;
mod table;
mod topic;

use std::time::Duration;

pub use keeper::{Application, Grant, Keeper, Outcome};
pub(super) use log::StopLog;
#[cfg(test)]
pub(super) use table::{StopOp, StopRecord, StopTable};
pub use topic::{LiveTopic, StopTopic, TOPIC};

use crate::{kafka, model::StopLease};

/// It limits a right, and the grace after it.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the topic {TOPIC} cannot be used: {0}")]
    Kafka(#[from] kafka::Error),
    #[error("the topic {TOPIC} has {key}={found}; set that to {needed}")]
    WrongSetting { key: &'static str, found: String, needed: &'static str },
    #[error("a later release has written to {TOPIC}; upgrade this agent")]
    NewerFormat,
    #[error("the topic {TOPIC} is too long to read; stop whatever fills it, and delete it")]
    TooLong,
    #[error("the topic {TOPIC} did not take the record, since others came first; try again")]
    NotTaken,
    #[error("the topic {TOPIC} or the check gave no answer in time; check the brokers")]
    TimedOut,
}

impl Error {
    /// To try again at once would not help.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Kafka(error) => error.is_final() || matches!(error, kafka::Error::Config(_)),
            Self::WrongSetting { .. } | Self::NewerFormat | Self::TooLong => true,
            Self::NotTaken | Self::TimedOut => false,
        }
    }
}

/// The latest right of each node, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub held: Vec<StopLease>,
    /// These have ended or run out. Their nodes may still be away.
    pub over: Vec<StopLease>,
}

impl StopLease {
    pub fn describe(&self) -> String {
        let reason = self.reason.as_ref().map(|it| format!(", for \"{it}\"")).unwrap_or_default();
        let forced = if self.forced { ", without a check" } else { "" };
        let Self { node_id, until, who, .. } = self;
        format!(
            "node {node_id} holds the right to stop until {until}, taken by {who}{reason}{forced}"
        )
    }
}

#[cfg(test)]
mod tests;
