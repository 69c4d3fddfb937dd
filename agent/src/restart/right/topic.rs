//! The topic in Kafka, behind a trait so that a simulation can stand in for it.

use std::time::Duration;

use super::Error;
use crate::kafka::{Client, Fetched, PartitionId};

pub const TOPIC: &str = "__brokerguard_stops";

/// Otherwise the topic would lose records, compress them, or keep the agents' time.
const NEEDS: [(&str, &str); 3] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("message.timestamp.type", "LogAppendTime"),
];
/// Three days outlast the longest right and its grace.
const PREFERS: [(&str, &str); 5] = [
    ("remote.storage.enable", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "259200000"),
    ("segment.ms", "86400000"),
    ("unclean.leader.election.enable", "false"),
];

#[expect(async_fn_in_trait, reason = "only concrete types are sent to other threads")]
pub trait StopTopic {
    async fn exists(&self) -> Result<bool, Error>;
    /// Creates the topic, or checks the settings of the one that is there.
    async fn prepare(&self) -> Result<(), Error>;
    async fn fetch(&self, from: Option<i64>) -> Result<Fetched, Error>;
    async fn append(&self, record: &[u8]) -> Result<i64, Error>;
    async fn sleep(&self, time: Duration);
}

#[derive(Clone)]
pub struct LiveTopic(pub Client);

impl LiveTopic {
    /// It must outlive any one broker, even where the consumers' offsets do not.
    async fn create(&self) -> Result<(), Error> {
        let live = self.0.live_brokers().await?;
        let asked = live.first().copied().unwrap_or(-1);
        let levels = self.0.broker_setting(asked, "offsets.topic.replication.factor").await?;
        let usual = levels.first().and_then(|level| level.value.as_ref()?.parse().ok());
        let replicas = usual.unwrap_or(3).max(live.len()).min(3);
        let in_sync = [("min.insync.replicas", if replicas == 3 { "2" } else { "1" })];
        let settings = [&NEEDS[..], &PREFERS, &in_sync].concat();
        Ok(self.0.create_topic(TOPIC, replicas as i16, &settings).await?)
    }
}

impl StopTopic for LiveTopic {
    async fn exists(&self) -> Result<bool, Error> {
        Ok(!self.0.partitions(&[TOPIC]).await?.is_empty())
    }

    async fn prepare(&self) -> Result<(), Error> {
        let keys = NEEDS.map(|(key, _)| key);
        let Some(settings) = self.0.topic_settings(&[TOPIC], &keys).await?.remove(TOPIC) else {
            return self.create().await;
        };
        let settings = settings?;
        for (key, needed) in NEEDS {
            let found = settings.get(key).and_then(|setting| setting.value.as_deref());
            if let Some(found) = found.filter(|&found| found != needed) {
                return Err(Error::WrongSetting { key, found: found.into(), needed });
            }
        }
        Ok(())
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched, Error> {
        Ok(self.0.read(&PartitionId::new(TOPIC, 0), from).await?)
    }

    async fn append(&self, record: &[u8]) -> Result<i64, Error> {
        Ok(self.0.append(&PartitionId::new(TOPIC, 0), record).await?)
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }
}
