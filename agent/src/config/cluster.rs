use std::time::Duration;

use serde::Deserialize;
use smart_default::SmartDefault;

use super::{
    Config,
    toml_file::{Invalid, require},
    units,
};
use crate::series::is_series_name;

const MOST_SHARED: usize = 16;

/// The summaries that the agents of a cluster share through Kafka.
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub enabled: bool,
    #[default("__brokerguard_summaries")]
    pub topic: String,
    /// A node leaves the view after this long without a summary, unless Kafka lists it.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(24 * 3600))]
    pub forget_after: Duration,
    /// Series of this node that the other agents' policies read as `kafka.peer.shared`.
    pub share: Vec<String>,
}

impl Cluster {
    pub(super) fn check(&self, config: &Config) -> Result<(), Invalid> {
        let message =
            "needs [kafka] too; on a node that is only a controller, it may name any broker";
        require(!self.enabled || config.kafka.is_some(), "cluster.enabled", message)?;
        let is_topic_name = (1..=249).contains(&self.topic.len())
            && self.topic.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        let message = "must be 1 to 249 letters, digits, dots, hyphens or underscores";
        require(is_topic_name, "cluster.topic", message)?;
        let message = "is the lease topic; choose another name";
        require(self.topic != config.remedy.topic, "cluster.topic", message)?;
        let message = "must be at least \"10m\"";
        require(self.forget_after.as_secs() >= 600, "cluster.forget_after", message)?;
        let are_names = self.share.iter().all(|name| is_series_name(name));
        let message = format!("must list at most {MOST_SHARED} names of series");
        require(are_names && self.share.len() <= MOST_SHARED, "cluster.share", &message)
    }
}
