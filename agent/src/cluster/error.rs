//! Why the exchange fails, and when that is the agent's own finding.

use std::time::Duration;

use crate::{
    kafka,
    model::{AgentFault, AgentRule, Severity},
    series::{Labels, Timestamp},
};

/// By now, Kafka has taken the partition from a broker that is merely down.
const LASTING: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] kafka::Error),
    #[error("the topic {topic} has {key}={found}; set it to {needed}, or delete the topic")]
    Setting { topic: String, key: &'static str, found: String, needed: &'static str },
    #[error("the topic needs {needed} replicas, and it is created once that many brokers are up")]
    TooFewBrokers { needed: i16 },
    #[error("kafka.bootstrap and jmx.address belong to different clusters; correct one of them")]
    OtherCluster,
    #[error(
        "the topic gains records far faster than agents write; stop the client that writes them"
    )]
    Flooded,
    #[error("the agents on {} and {} both write as node {node_id}; run one agent for each node", hosts[0], hosts[1])]
    Duplicate { node_id: i32, hosts: [String; 2] },
}

impl Error {
    /// `None` if Kafka being down or busy can explain it.
    pub fn cause(&self) -> Option<&'static str> {
        match self {
            Self::Kafka(kafka::Error::Denied(_)) => Some("forbidden"),
            Self::Kafka(error) if error.is_final() || error.is_bad_record() => Some("refused"),
            Self::Setting { .. } => Some("topic-settings"),
            Self::OtherCluster => Some("other-cluster"),
            Self::Flooded => Some("flooded"),
            Self::Duplicate { .. } => Some("duplicate-node"),
            Self::Kafka(_) | Self::TooFewBrokers { .. } => None,
        }
    }

    /// The cause that it has if it goes on for long.
    fn lasting_cause(&self, does_kafka_answer: bool) -> Option<&'static str> {
        match self {
            Self::Kafka(kafka::Error::Rejected { .. } | kafka::Error::Config(_)) => Some("login"),
            Self::Kafka(kafka::Error::Unreachable { .. }) if does_kafka_answer => {
                Some("unreachable")
            }
            _ => None,
        }
    }

    pub(super) fn fault(&self, cause: &str) -> AgentFault {
        AgentFault {
            rule: AgentRule::ClusterFailing,
            labels: Labels::default(),
            severity: Severity::Warning,
            cause: Some(cause.into()),
            summary: format!("Summaries cannot be shared with the other agents: {self}"),
            advice: "The agent still judges its node and sends its alerts, but one outage may now be told by several agents. `brokerguard doctor` checks the topic and prints the grants.".into(),
        }
    }
}

/// What came of the latest attempts to read, or to write.
#[derive(Default)]
pub(super) struct Attempts {
    pub error: Option<Error>,
    /// Only a success ends it, since Kafka going down is no proof of a fix.
    pub fault: Option<AgentFault>,
    suspect_since: Option<Timestamp>,
    retry_at: Timestamp,
}

impl Attempts {
    pub(super) fn may_try(&self, now: Timestamp) -> bool {
        now >= self.retry_at
    }

    /// A refusal costs the broker a line in its log, so the next attempt waits for `pause`.
    pub(super) fn fail(
        &mut self,
        error: Error,
        now: Timestamp,
        pause: Duration,
        does_kafka_answer: bool,
    ) {
        let suspected = error.lasting_cause(does_kafka_answer);
        self.suspect_since = suspected.and(self.suspect_since.or(Some(now)));
        let has_lasted = self.suspect_since.is_some_and(|since| now.since(since) >= LASTING);
        if let Some(cause) = error.cause().or(suspected.filter(|_| has_lasted)) {
            self.fault = Some(error.fault(cause));
            self.retry_at = now + pause;
        }
        self.error = Some(error);
    }
}
