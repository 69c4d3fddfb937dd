use kafka_protocol::ResponseError;

use super::{Acl, Address, Dependency, Rejection, Result, ZooKeeperSession};
use crate::model::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The properties file, or a file that it names, cannot be used.
    #[error("{0}")]
    Config(String),
    /// Nothing answers: the connection is refused, lost or silent.
    #[error("{broker} does not answer ({cause}); check that it runs and listens there")]
    Unreachable { broker: String, cause: String },
    /// This request, or an earlier one that blocks it, has had no answer in time.
    #[error(
        "the broker at {broker} does not answer a {request} request, and the agent sends no more until it does; {}",
        dependency.advice()
    )]
    Blocked { broker: Address, request: String, dependency: Dependency },
    /// The request was not sent.
    #[error("the request needs ZooKeeper, and {}", .0.advice())]
    NoZooKeeper(ZooKeeperSession),
    /// Something answers, but TLS or the login fails.
    #[error("the broker at {broker}: {reason}")]
    Rejected { broker: Address, reason: Rejection },
    #[error("the broker does not support this {request} request, which needs Kafka {needs}")]
    Unsupported { request: String, needs: &'static str },
    #[error("the agent's Kafka user lacks an ACL; allow it {0}")]
    Denied(Acl),
    /// The write changed nothing and would fail again. This holds Kafka's own message.
    #[error("the broker refuses: {0}")]
    Refused(String),
    #[error("the broker accepted the change, but {0}; see the broker's log")]
    Unapplied(String),
    /// Kafka's own error code.
    #[error("the broker answers {}; if this continues, see the broker's log", name(*.0))]
    Failed(i16),
    #[error("the broker's reply {0}; check that kafka.bootstrap is a Kafka listener")]
    BadReply(ReplyError),
    #[error("the broker's reply {0}; check that kafka.bootstrap is a Kafka listener")]
    Malformed(&'static str),
}

/// Each message continues "the broker's reply".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplyError {
    #[error("cannot be decoded")]
    Undecodable,
    #[error("belongs to another request")]
    WrongRequest,
    #[error("leaves out what was asked for")]
    Incomplete,
    #[error("is larger than the limit of 32 MiB")]
    TooLarge,
    #[error("has a list or a field longer than the limit")]
    FieldTooLong,
    #[error("has more than the limit of 2,097,152 fields")]
    TooManyFields,
    /// This holds the length that the broker announced. The reply itself was not read.
    #[error("lists more producers than the limit")]
    TooManyProducers(usize),
}

impl Error {
    /// `acl` is what the request needs, since Kafka's refusal does not say.
    pub(super) fn check(code: i16, acl: impl FnOnce() -> Acl) -> Result<()> {
        use ResponseError::*;
        match ResponseError::try_from_code(code) {
            None => Ok(()),
            Some(
                TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed,
            ) => Err(Self::Denied(acl())),
            Some(_) => Err(Self::Failed(code)),
        }
    }

    /// As [`Self::check`], but keeps the message of a refusal.
    pub(super) fn check_write(code: i16, message: Option<&str>, acl: Acl) -> Result<()> {
        use ResponseError::*;
        let is_final = ResponseError::try_from_code(code).is_some_and(|error| {
            !error.is_retriable() && !matches!(error, UnknownServerError | Unknown(_))
        });
        match (Self::check(code, || acl), message) {
            (Err(Self::Failed(_)), Some(message)) if is_final && !message.is_empty() => {
                Err(Self::Refused(excerpt(message, 500)))
            }
            (checked, _) => checked,
        }
    }

    /// The request changed nothing, and would fail again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Denied(_) | Self::Unsupported { .. })
    }

    /// What a broker answers for a partition that it follows, has lost, or no longer has.
    pub fn is_not_led_here(&self) -> bool {
        use ResponseError::*;
        let codes = [NotLeaderOrFollower, UnknownTopicOrPartition, KafkaStorageError];
        codes.iter().any(|code| *self == Self::Failed(code.code()))
    }

    /// The partition's leader is changing, which takes a moment.
    pub fn is_leader_changing(&self) -> bool {
        use ResponseError::*;
        [NotLeaderOrFollower, OffsetNotAvailable].iter().any(|it| *self == Self::Failed(it.code()))
    }

    /// The partition has got another leader, or its topic has just been made or deleted.
    pub fn has_moved(&self) -> bool {
        use ResponseError::*;
        let codes =
            [NotLeaderOrFollower, UnknownTopicOrPartition, UnknownTopicId, InconsistentTopicId];
        codes.into_iter().any(|code| *self == Self::failed(code))
    }

    /// The broker is silent. It has not refused or closed the connection.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Unreachable { cause, .. } => cause.contains("timed out"),
            other => matches!(other, Self::Blocked { .. }),
        }
    }

    /// The topic's settings do not allow this record.
    pub fn is_bad_record(&self) -> bool {
        use ResponseError::*;
        [MessageTooLarge, RecordListTooLarge, InvalidRecord]
            .iter()
            .any(|code| *self == Self::failed(*code))
    }

    pub fn is_offline_dir(&self) -> bool {
        *self == Self::failed(ResponseError::KafkaStorageError)
    }

    pub(super) fn failed(error: ResponseError) -> Self {
        Self::Failed(error.code())
    }

    pub(super) const OMITTED: Self = Self::BadReply(ReplyError::Incomplete);
}

pub(super) fn is_unknown_topic(code: i16) -> bool {
    code == ResponseError::UnknownTopicOrPartition.code()
}

/// Shortens text from a peer, and makes it safe to show on one line.
pub(super) fn quote(text: &str) -> String {
    excerpt(text, 200)
}

fn excerpt(text: &str, length: usize) -> String {
    printable(&text.chars().take(length).collect::<String>()).into()
}

fn name(code: i16) -> String {
    match ResponseError::try_from_code(code) {
        None | Some(ResponseError::Unknown(_)) => format!("error {code}"),
        Some(known) => format!("{known:?}"),
    }
}
