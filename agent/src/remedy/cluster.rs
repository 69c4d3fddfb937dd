//! All that the reconciler asks of the world, so that a simulation can stand in for it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{ReconcilerConfig, target::broker_config};
use crate::{
    kafka::{
        Broker, Client, Commits, Entity, Error, Fetched, KnownProducer, LogDir, Offset, Offsets,
        OpenTransaction, Partition, PartitionId, Quotas, Result, Setting, Settings,
        TransactionAccess,
    },
    series::Timestamp,
};

/// Otherwise the topic would lose records, compress them, or keep the agents' time.
const TOPIC_NEEDS: [(&str, &str); 6] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("message.timestamp.type", "LogAppendTime"),
    ("remote.storage.enable", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
];
/// Small segments give back what is trimmed.
const TOPIC_PREFERS: [(&str, &str); 2] =
    [("segment.bytes", "16777216"), ("unclean.leader.election.enable", "false")];
const BATCH_LIMIT: &str = "max.message.bytes";
/// To read a setting of every topic is costly, so the answer is kept for a while.
const BATCH_LIMIT_LASTS: Duration = Duration::from_secs(5 * 60);
const BATCH_LIMIT_RETRY: Duration = Duration::from_secs(60);

pub(super) type ByTopic<T> = BTreeMap<Arc<str>, T>;

#[expect(async_fn_in_trait, reason = "the reconciler never leaves its thread")]
pub trait Cluster {
    /// For a request that no method below makes. The simulation has no client, and returns an error.
    fn client(&self) -> Result<&Client>;
    fn reconfigure(&mut self, config: &ReconcilerConfig);
    /// By this host's clock, which no other agent shares.
    fn now(&self) -> Timestamp;
    async fn sleep(&self, time: Duration);
    fn principal(&self) -> Option<String>;

    /// Whether the lease topic exists. One with the wrong settings is an error.
    async fn has_log(&self) -> Result<bool>;
    async fn create_log(&self, broker: Option<i32>) -> Result<()>;
    async fn fetch(&self, from: Option<i64>) -> Result<Fetched>;
    async fn append(&self, record: &[u8]) -> Result<i64>;
    async fn trim(&self, before: i64) -> Result<()>;

    async fn live_brokers(&self) -> Result<BTreeSet<i32>>;
    /// The size in bytes of the largest batch that any topic accepts.
    async fn largest_batch(&self) -> Result<u64>;
    async fn quotas(&self) -> Result<Quotas>;
    async fn set_quota(&self, entity: &Entity, key: &str, value: Option<u64>) -> Result<()>;
    /// Each level at which it is set, the strongest first; `None` while that broker is away.
    async fn setting(&self, broker: i32, key: &str) -> Result<Option<Vec<Setting>>>;
    async fn set_setting(&self, broker: i32, key: &str, value: Option<u64>) -> Result<()>;
    async fn partitions(&self, topics: &[&str]) -> Result<BTreeMap<PartitionId, Partition>>;
    async fn moving(&self) -> Result<Vec<PartitionId>>;
    async fn reorder(&self, partition: &PartitionId, replicas: &[i32]) -> Result<()>;
    async fn elect(&self, partition: &PartitionId) -> Result<()>;

    /// While this is set, other brokers are asked first, since this host's is slow.
    fn avoid_own_broker(&self, avoids: bool);
    async fn all_partitions(&self) -> Result<BTreeMap<PartitionId, Partition>>;
    /// The partitions are sorted by topic, here and in `elect_all`.
    async fn reorder_all(&self, orders: &[(PartitionId, Vec<i32>)]) -> Result<()>;
    async fn elect_all(&self, partitions: &[PartitionId]) -> Result<()>;

    /// A topic that does not exist is left out.
    async fn topic_settings(&self, topics: &[&str], keys: &[&str]) -> Result<ByTopic<Settings>>;
    async fn set_topic_settings(&self, topics: &[&str], to: &[(&str, Option<&str>)]) -> Result<()>;
    async fn broker_settings(&self, broker: i32, keys: &[&str]) -> Result<Settings>;
    async fn log_dirs(&self, broker: i32, partitions: &[PartitionId]) -> Result<Vec<LogDir>>;
    async fn commits(&self, group: &str) -> Result<Commits>;
    async fn offsets(&self, leader: i32, which: Offset, of: &[PartitionId]) -> Result<Offsets>;

    /// This host's broker must lead the partition, here and in `abort`.
    async fn open_transaction(&self, of: &PartitionId, at: i64) -> Result<Option<OpenTransaction>>;
    async fn may_see_all_transactions(&self) -> Result<bool>;
    /// The partitions of the transactions' state that the broker leads, in its own view.
    async fn coordinated_by(&self, broker: i32) -> Result<BTreeSet<i32>>;
    async fn known_producer(&self, broker: i32, id: i64) -> Result<Option<KnownProducer>>;
    async fn abort(&self, partition: &PartitionId, open: &OpenTransaction) -> Result<()>;
}

/// The real cluster, through this host's broker or, while that is away, any other.
pub struct LiveCluster {
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    kafka: Option<(crate::config::Kafka, Client)>,
    log: PartitionId,
    /// The last answer, and until when it counts.
    largest_batch: RefCell<Option<(Result<u64>, Timestamp)>>,
}

impl LiveCluster {
    pub fn new(clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        let log = PartitionId::new("", 0);
        Self { clock: Arc::new(clock), kafka: None, log, largest_batch: RefCell::default() }
    }

    /// Kafka's own topics are left out, since no throttled consumer reads them.
    async fn read_largest_batch(&self) -> Result<u64> {
        let client = self.client()?;
        let topics = client.topics(None).await?;
        let names = topics.keys().map(|name| &**name).filter(|name| !name.starts_with("__"));
        let names = Vec::from_iter(names);
        let mut largest = 0;
        for settings in client.topic_settings(&names, &[BATCH_LIMIT]).await?.into_values() {
            let limit = settings?.get(BATCH_LIMIT).and_then(broker_config::number);
            largest = largest.max(limit.ok_or(Error::Malformed("lacks max.message.bytes"))?);
        }
        Ok(largest)
    }

    fn misconfigured(&self, fault: String) -> Error {
        Error::Config(format!("the lease topic {} cannot be used: {fault}", self.log.topic))
    }
}

impl Cluster for LiveCluster {
    fn client(&self) -> Result<&Client> {
        let client = self.kafka.as_ref().map(|(_, client)| client);
        client.ok_or_else(|| Error::Config("the config has no [kafka] section".into()))
    }

    fn reconfigure(&mut self, config: &ReconcilerConfig) {
        self.log = PartitionId::new(config.remedy.topic.as_str(), 0);
        if config.kafka.as_ref() != self.kafka.as_ref().map(|(config, _)| config) {
            self.kafka = config.kafka.as_ref().map(|it| (it.clone(), Client::with_failover(it)));
        }
    }

    fn now(&self) -> Timestamp {
        (self.clock)()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn principal(&self) -> Option<String> {
        self.client().ok()?.principal()
    }

    async fn has_log(&self) -> Result<bool> {
        let (client, name) = (self.client()?, &*self.log.topic);
        let keys = TOPIC_NEEDS.map(|(key, _)| key);
        let Some(settings) = client.topic_settings(&[name], &keys).await?.remove(name) else {
            return Ok(false);
        };
        let settings = settings?;
        for (key, needed) in TOPIC_NEEDS {
            let found = settings.get(key).and_then(|setting| setting.value.as_deref());
            if let Some(found) = found.filter(|&found| found != needed) {
                return Err(self.misconfigured(format!("its {key} is {found}; set it to {needed}")));
            }
        }
        match client.partitions(&[name]).await?.len() {
            0 | 1 => Ok(true),
            count => Err(self.misconfigured(format!(
                "it has {count} partitions; delete it, and make it with one"
            ))),
        }
    }

    /// It is as safe as the consumers' offsets are, however few brokers happen to be up just now.
    async fn create_log(&self, broker: Option<i32>) -> Result<()> {
        let client = self.client()?;
        let live = client.live_brokers().await?;
        let asked = broker.filter(|id| live.contains(id)).or(live.first().copied()).unwrap_or(-1);
        let levels = client.broker_setting(asked, "offsets.topic.replication.factor").await?;
        let replicas = levels.first().and_then(|level| level.value.as_ref()?.parse().ok());
        let replicas: i16 = replicas.unwrap_or(3).min(3);
        let in_sync = [("min.insync.replicas", if replicas == 3 { "2" } else { "1" })];
        let settings = [&TOPIC_NEEDS[..], &TOPIC_PREFERS, &in_sync].concat();
        client.create_topic(&self.log.topic, replicas, &settings).await
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched> {
        self.client()?.read(&self.log, from).await
    }

    async fn append(&self, record: &[u8]) -> Result<i64> {
        self.client()?.append(&self.log, record).await
    }

    async fn trim(&self, before: i64) -> Result<()> {
        self.client()?.trim(&self.log, before).await
    }

    async fn live_brokers(&self) -> Result<BTreeSet<i32>> {
        self.client()?.live_brokers().await
    }

    async fn largest_batch(&self) -> Result<u64> {
        let kept = self.largest_batch.borrow().clone();
        if let Some((answer, until)) = kept
            && self.now() < until
        {
            return answer;
        }
        let answer = self.read_largest_batch().await;
        let lasts = if answer.is_ok() { BATCH_LIMIT_LASTS } else { BATCH_LIMIT_RETRY };
        self.largest_batch.replace(Some((answer.clone(), self.now() + lasts)));
        answer
    }

    async fn quotas(&self) -> Result<Quotas> {
        self.client()?.quotas().await
    }

    async fn set_quota(&self, entity: &Entity, key: &str, value: Option<u64>) -> Result<()> {
        self.client()?.set_quota(entity, key, value.map(|value| value as f64)).await
    }

    async fn setting(&self, broker: i32, key: &str) -> Result<Option<Vec<Setting>>> {
        let client = self.client()?;
        match client.broker_setting(broker, key).await {
            Err(_) if !client.live_brokers().await?.contains(&broker) => Ok(None),
            levels => levels.map(Some),
        }
    }

    async fn set_setting(&self, broker: i32, key: &str, value: Option<u64>) -> Result<()> {
        let value = value.map(|value| value.to_string());
        self.client()?.set_broker_setting(broker, key, value.as_deref(), false).await
    }

    async fn partitions(&self, topics: &[&str]) -> Result<BTreeMap<PartitionId, Partition>> {
        self.client()?.partitions(topics).await
    }

    async fn moving(&self) -> Result<Vec<PartitionId>> {
        Ok(self.client()?.reassignments().await?.into_keys().collect())
    }

    async fn reorder(&self, partition: &PartitionId, replicas: &[i32]) -> Result<()> {
        self.client()?.reorder(partition, replicas).await
    }

    async fn elect(&self, partition: &PartitionId) -> Result<()> {
        self.client()?.elect_preferred(partition).await
    }

    fn avoid_own_broker(&self, avoids: bool) {
        if let Some((_, client)) = &self.kafka {
            client.avoid_local_broker(avoids);
        }
    }

    async fn all_partitions(&self) -> Result<BTreeMap<PartitionId, Partition>> {
        self.client()?.all_partitions().await
    }

    async fn reorder_all(&self, orders: &[(PartitionId, Vec<i32>)]) -> Result<()> {
        self.client()?.reorder_all(orders).await
    }

    async fn elect_all(&self, partitions: &[PartitionId]) -> Result<()> {
        self.client()?.elect_all(partitions).await
    }

    async fn topic_settings(&self, topics: &[&str], keys: &[&str]) -> Result<ByTopic<Settings>> {
        let found = self.client()?.topic_settings(topics, keys).await?;
        found.into_iter().map(|(topic, settings)| Ok((topic, settings?))).collect()
    }

    async fn set_topic_settings(&self, topics: &[&str], to: &[(&str, Option<&str>)]) -> Result<()> {
        self.client()?.set_topic_settings(topics, to).await
    }

    async fn broker_settings(&self, broker: i32, keys: &[&str]) -> Result<Settings> {
        self.client()?.settings_of(broker, keys).await
    }

    async fn log_dirs(&self, broker: i32, partitions: &[PartitionId]) -> Result<Vec<LogDir>> {
        self.client()?.log_dirs_of(Broker::Id(broker), partitions).await
    }

    async fn commits(&self, group: &str) -> Result<Commits> {
        self.client()?.commits_anywhere(group).await
    }

    async fn offsets(&self, leader: i32, which: Offset, of: &[PartitionId]) -> Result<Offsets> {
        self.client()?.offsets(Broker::Id(leader), which, of).await
    }

    async fn open_transaction(&self, of: &PartitionId, at: i64) -> Result<Option<OpenTransaction>> {
        self.client()?.open_transaction(of, at).await
    }

    async fn may_see_all_transactions(&self) -> Result<bool> {
        Ok(self.client()?.transaction_access().await? == TransactionAccess::Whole)
    }

    async fn coordinated_by(&self, broker: i32) -> Result<BTreeSet<i32>> {
        self.client()?.coordinated_by(broker).await
    }

    async fn known_producer(&self, broker: i32, id: i64) -> Result<Option<KnownProducer>> {
        self.client()?.known_producer(broker, id).await
    }

    async fn abort(&self, partition: &PartitionId, open: &OpenTransaction) -> Result<()> {
        self.client()?.abort(partition, open).await
    }
}
