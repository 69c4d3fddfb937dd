//! One probe of one broker.

use std::time::Duration;

use crate::kafka::{Broker, Client, Error, ProbeLog, ProbeView, Rejection};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Passed {
        write: Duration,
        read: Duration,
    },
    /// It leads no partition of the probe topic, so it was only asked for metadata.
    Answered(Duration),
    Failed(Cause, String),
    /// The partition moved during the probe. That is a failure only if it happens again.
    Moved(Cause, String),
    /// The probe says nothing of the broker. This holds a warning, if the operator has to act.
    Unknown(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Cause {
    Unreachable,
    NoAnswer,
    WriteFailed,
    ReadFailed,
    NotReplicated,
}

/// `view` is the broker's own, so a broker is never blamed for what another one believes.
pub(super) async fn write_and_read(client: &Client, id: i32, view: &ProbeView) -> Outcome {
    let topic = match &view.topic {
        Ok(Some(topic)) => topic,
        Ok(None) => return Outcome::Unknown(None),
        Err(error) => return Outcome::Unknown(Some(error.to_string())),
    };
    let Some((&index, _)) = topic.partitions.iter().find(|(_, it)| it.leader == Some(id)) else {
        return Outcome::Answered(view.took);
    };
    let log = ProbeLog { broker: Broker::Id(id), topic_id: topic.id, index };
    let value = format!("{:016x}", fastrand::u64(..)).into_bytes();
    let (offset, write) = match client.probe_write(log, &value).await {
        Ok(written) => written,
        Err(error) => return after_records(&error, Cause::WriteFailed),
    };
    match client.probe_read(log, offset).await {
        Ok((Some(found), read)) if found == value => Outcome::Passed { write, read },
        Ok((Some(_), _)) => Outcome::Failed(Cause::ReadFailed, "it returns another record".into()),
        Ok((None, _)) => {
            Outcome::Failed(Cause::NotReplicated, "its followers do not copy the record".into())
        }
        Err(error) => after_records(&error, Cause::ReadFailed),
    }
}

/// What a request for metadata that has failed says of the broker.
pub(super) fn after_metadata(error: &Error) -> Outcome {
    let cause = match error {
        _ if error.is_timeout() => Cause::NoAnswer,
        // A proxy with nothing behind it accepts a connection, and closes it.
        Error::Unreachable { .. }
        | Error::Rejected {
            reason: Rejection::NotPlaintext | Rejection::ClosedDuringTls, ..
        } => Cause::Unreachable,
        // The broker has just left the cluster.
        Error::Failed(_) => return Outcome::Unknown(None),
        _ => return Outcome::Unknown(Some(error.to_string())),
    };
    Outcome::Failed(cause, error.to_string())
}

fn after_records(error: &Error, cause: Cause) -> Outcome {
    let text = error.to_string();
    match error {
        _ if error.has_moved() => Outcome::Moved(cause, text),
        Error::Unreachable { .. } | Error::Blocked { .. } | Error::Failed(_) => {
            Outcome::Failed(cause, text)
        }
        // An ACL, a login or a setting of the topic is at fault, which concerns only the agent.
        _ => Outcome::Unknown(Some(text)),
    }
}
