//! All that the exchange asks of Kafka, so that a simulation can stand in for it.

use std::sync::Arc;

use super::Error;
use crate::{
    kafka::{Appended, Client, Cluster, Fetched, PartitionId},
    series::Timestamp,
};

/// Each setting with the values that will do. A new topic gets the first.
const NEEDS: [(&str, &[&str]); 3] = [
    ("cleanup.policy", &["compact,delete", "delete,compact", "compact"]),
    ("compression.type", &["producer", "uncompressed"]),
    ("message.timestamp.type", &["LogAppendTime"]),
];

/// Small segments are compacted soon, so an agent that starts has little to read. The size limit
/// holds even if the log cleaner has died. One replica in sync is enough, since the view is needed
/// most while brokers are down.
const PREFERS: [(&str, &str); 11] = [
    ("delete.retention.ms", "3600000"),
    ("max.message.bytes", "16384"),
    ("min.cleanable.dirty.ratio", "0.1"),
    ("min.compaction.lag.ms", "0"),
    ("min.insync.replicas", "1"),
    ("remote.storage.enable", "false"),
    ("retention.bytes", "67108864"),
    ("retention.ms", "-1"),
    ("segment.bytes", "1048576"),
    ("segment.ms", "3600000"),
    ("unclean.leader.election.enable", "false"),
];
const MOST_REPLICAS: i16 = 3;

type Result<T> = std::result::Result<T, Error>;

#[expect(async_fn_in_trait, reason = "only the futures of the real topic are ever sent")]
pub trait Topic {
    /// By this host's steady clock.
    fn now(&self) -> Timestamp;
    async fn brokers(&self) -> Result<Cluster>;
    /// Creates the topic if it is missing. One with the wrong settings is an error.
    async fn prepare(&self, cluster: &Cluster) -> Result<()>;
    async fn put(&self, key: &[u8], value: Option<&[u8]>) -> Result<Appended>;
    async fn fetch(&self, from: Option<i64>) -> Result<Fetched>;
}

/// The real topic, through this host's broker or, while that is away, any other.
pub struct LiveTopic {
    client: Client,
    partition: PartitionId,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl LiveTopic {
    pub fn new(
        client: Client,
        name: &str,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Self {
        Self { client, partition: PartitionId::new(name, 0), clock: Arc::new(clock) }
    }

    /// Whether the topic exists. One with the wrong settings is an error.
    pub async fn exists(client: &Client, name: &str) -> Result<bool> {
        let keys = NEEDS.map(|(key, _)| key);
        let Some(settings) = client.topic_settings(&[name], &keys).await?.remove(name) else {
            return Ok(false);
        };
        let settings = settings?;
        for (key, allowed) in NEEDS {
            let found = settings.get(key).and_then(|setting| setting.value.as_deref());
            let found = found.map(|value| value.replace(' ', ""));
            if let Some(found) = found.filter(|found| !allowed.contains(&found.as_str())) {
                let needed = if key == "cleanup.policy" { "compact" } else { allowed[0] };
                return Err(Error::Setting { topic: name.into(), key, found, needed });
            }
        }
        Ok(true)
    }

    /// A cluster that is only partly up must not get a topic with too few replicas for ever.
    async fn replicas(&self, cluster: &Cluster) -> Result<i16> {
        let live = cluster.brokers.len().min(MOST_REPLICAS as usize) as i16;
        let mut needed = MOST_REPLICAS;
        if let Some(&broker) = cluster.brokers.keys().next().filter(|_| live < MOST_REPLICAS) {
            let levels = self.client.broker_setting(broker, "offsets.topic.replication.factor");
            let usual = levels.await?.first().and_then(|level| level.value.as_ref()?.parse().ok());
            needed = usual.unwrap_or(MOST_REPLICAS).clamp(live, MOST_REPLICAS);
        }
        if live < needed { Err(Error::TooFewBrokers { needed }) } else { Ok(needed) }
    }
}

impl Topic for LiveTopic {
    fn now(&self) -> Timestamp {
        (self.clock)()
    }

    async fn brokers(&self) -> Result<Cluster> {
        Ok(self.client.cluster().await?)
    }

    async fn prepare(&self, cluster: &Cluster) -> Result<()> {
        let name = &*self.partition.topic;
        if Self::exists(&self.client, name).await? {
            return Ok(());
        }
        let settings = [&NEEDS.map(|(key, allowed)| (key, allowed[0]))[..], &PREFERS].concat();
        Ok(self.client.create_topic(name, self.replicas(cluster).await?, &settings).await?)
    }

    async fn put(&self, key: &[u8], value: Option<&[u8]>) -> Result<Appended> {
        Ok(self.client.put(&self.partition, key, value).await?)
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched> {
        Ok(self.client.read(&self.partition, from).await?)
    }
}
