//! Distinguishes a broker that is down from one that the agent cannot read.

use strum::Display;

use super::{Round, SourceOutput};
use crate::model::SourceHealth;

/// Why a source answers but cannot be read. It is shown as the `cause` of a finding.
#[derive(Clone, Copy, Debug, Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum UnreadableCause {
    Certificate,
    ClientCertificate,
    Connector,
    /// The agent could not load its own files, so it has learnt nothing about the broker.
    Credentials,
    Login,
    NoAuthentication,
    Protocol,
    Refused,
    /// This source does not answer, but the other one shows that the broker is there.
    Silent,
    Slow,
    Threads,
    Tls,
}

impl UnreadableCause {
    pub(super) fn with_reason(self, reason: impl ToString) -> SourceHealth {
        SourceHealth::Unreadable { cause: self.to_string(), reason: reason.to_string() }
    }
}

/// An unreachable source becomes unreadable if the other source shows that the broker is there.
pub(super) fn cross_check(
    jmx: SourceHealth,
    listener: Option<SourceHealth>,
    is_running: bool,
) -> (SourceHealth, SourceHealth) {
    let Some(listener) = listener else { return (jmx, SourceHealth::Up) };
    let credentials = UnreadableCause::Credentials.to_string();
    let listener_answers = match &listener {
        SourceHealth::Up => true,
        SourceHealth::Unreadable { cause, .. } => *cause != credentials,
        SourceHealth::Unreachable { .. } => false,
    };
    let unreadable_if = |is_there: bool, health: SourceHealth, evidence: &str| match health {
        SourceHealth::Unreachable { reason } if is_there => {
            UnreadableCause::Silent.with_reason(format!("{reason} ({evidence})"))
        }
        other => other,
    };
    let jmx = unreadable_if(listener_answers, jmx, "the broker's Kafka listener answers");
    (jmx, unreadable_if(is_running, listener, "JMX says that the broker is running"))
}

pub(super) fn read(round: &Round, jmx: &SourceHealth) -> SourceOutput {
    let is_reachable = !matches!(jmx, SourceHealth::Unreachable { .. });
    SourceOutput::from_iter([
        round.single("kafka.broker.up", f64::from(jmx.is_up())),
        round.single("kafka.broker.reachable", f64::from(is_reachable)),
    ])
}

#[cfg(test)]
mod tests {
    use super::{UnreadableCause::*, *};

    fn unreachable() -> SourceHealth {
        SourceHealth::Unreachable { reason: "refused".into() }
    }

    fn is_silent(health: SourceHealth) -> bool {
        matches!(health, SourceHealth::Unreadable { cause, .. } if cause == "silent")
    }

    #[test]
    fn unreachable_jmx_is_unreadable_only_if_the_listener_answers() {
        let jmx = |listener| cross_check(unreachable(), listener, false).0;
        assert!(is_silent(jmx(Some(SourceHealth::Up))));
        assert!(is_silent(jmx(Some(Refused.with_reason("")))));
        assert_eq!(jmx(Some(Credentials.with_reason(""))), unreachable());
        assert_eq!(jmx(Some(unreachable())), unreachable());
        assert_eq!(jmx(None), unreachable());
    }

    #[test]
    fn an_unreachable_listener_is_unreadable_only_if_the_broker_is_running() {
        let listener =
            |is_running| cross_check(SourceHealth::Up, Some(unreachable()), is_running).1;
        assert!(is_silent(listener(true)));
        assert_eq!(listener(false), unreachable());
    }
}
