use std::fmt;

/// The reason why a series or a setting is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// The broker gave no value.
    Unreadable,
    /// It was left out to stay within a limit, such as `export.max_series`.
    Cut,
    /// The agent's Kafka user is not allowed to see it.
    Forbidden,
    /// The agent is not set up to collect it.
    NotCollected,
    /// It is read only on [request](crate::Round::request), and no request for all of it was made
    /// in the round before.
    NotRequested,
}

/// Completes a sentence such as "kafka.topic.io ...".
impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "could not be read",
            Self::Cut => "was cut to stay within a limit",
            Self::Forbidden => "is hidden by an ACL",
            Self::NotCollected => "is not collected without [kafka] in the config",
            Self::NotRequested => "is read only in the round after a request",
        })
    }
}
