use kafka_protocol::ResponseError;

use super::{Acl, Result};
use crate::{model::text::printable, tls};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The properties file, or a file that it names, cannot be used.
    #[error("{0}")]
    Config(String),
    /// Nothing answers: the connection is refused, lost or silent.
    #[error("{broker} does not answer ({cause}); check that it runs and listens there")]
    Unreachable { broker: String, cause: String },
    /// Something answers, but TLS or the login fails.
    #[error("{broker}: {cause}")]
    Rejected { broker: String, cause: String },
    #[error("the broker does not support this {request} request, which needs Kafka {needs}")]
    Unsupported { request: String, needs: &'static str },
    #[error("the agent's Kafka user lacks an ACL; allow it {0}")]
    Denied(Acl),
    /// A write that changed nothing and would fail again, with Kafka's own words.
    #[error("the broker refuses: {0}")]
    Refused(String),
    #[error("the broker took the write, but {0}; see the broker's log")]
    Unapplied(String),
    /// Kafka's own error code.
    #[error("the broker answers {}; if that lasts, see the broker's log", name(*.0))]
    Failed(i16),
    #[error("the broker's reply {0}; check that kafka.bootstrap is a Kafka listener")]
    Malformed(&'static str),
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

    /// As [`Self::check`], but keeps the words of a refusal.
    pub(super) fn check_write(code: i16, words: Option<&str>, acl: Acl) -> Result<()> {
        let is_final = ResponseError::try_from_code(code).is_some_and(|error| {
            use ResponseError::*;
            !error.is_retriable() && !matches!(error, UnknownServerError | Unknown(_))
        });
        match (Self::check(code, || acl), words) {
            (Err(Self::Failed(_)), Some(words)) if is_final && !words.is_empty() => {
                Err(Self::Refused(excerpt(words, 500)))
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

    pub fn is_offline_dir(&self) -> bool {
        *self == Self::failed(ResponseError::KafkaStorageError)
    }

    pub(super) fn failed(error: ResponseError) -> Self {
        Self::Failed(error.code())
    }

    pub(super) const OMITTED: Self = Self::Malformed("leaves out what was asked for");
}

impl From<tls::Error> for Error {
    fn from(error: tls::Error) -> Self {
        Self::Config(printable(&error.to_string()).into())
    }
}

pub(super) fn is_unknown_topic(code: i16) -> bool {
    code == ResponseError::UnknownTopicOrPartition.code()
}

/// A peer's words, made fit for one line.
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
