//! Why the lease topic cannot be used, or a target cannot be changed.

use crate::kafka;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error("the lease topic has records of format {0}; upgrade this agent")]
    NewerFormat(u32),
    #[error("its records come back unreadable; set its compression.type to producer")]
    CompressedTopic,
    #[error("the lease topic is long, and is still being read")]
    StillReading,
    #[error("what is in force takes over {limit_kib} KiB; end some actions")]
    CheckpointTooLarge { limit_kib: usize },
    #[error("a newer release changed it, and no agent has undone that; upgrade this agent")]
    UnknownTarget,
}

impl Error {
    /// The request changed nothing, and would fail again.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Kafka(error) if error.is_final())
    }

    pub(super) fn is_leader_changing(&self) -> bool {
        matches!(self, Self::Kafka(error) if error.is_leader_changing())
    }
}
