use serde::Deserialize;

/// The summaries that the agents of a cluster share through Kafka.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub enabled: bool,
}
