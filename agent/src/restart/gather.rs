//! Asks JMX and the Kafka listener for the facts that a gate needs.

use std::{
    collections::BTreeMap,
    io, thread,
    time::{Duration, Instant},
};

use tokio::{runtime::Runtime, time::timeout_at};

use super::{
    BrokerFacts, Facts, Gate, MIN_ISR, Replica, peers,
    quorum::{CAUGHT_UP_WITHIN, QuorumFacts},
    remote_metadata,
};
use crate::{
    collect::{OneShotSession, RUNNING},
    config::Config,
    kafka::{Client, Error, PartitionId, SettingSource, ZooKeeperSession},
    model::{Node, SourceHealth},
    runtime,
    series::WallTime,
};

const STATE: &str = "kafka.server:type=KafkaServer,name=BrokerState";
const REPLICA_COUNT: &str = "kafka.server:type=ReplicaManager,name=PartitionCount";
const BROKER_APPLIED: (&str, &str) =
    ("kafka.server:type=broker-metadata-metrics", "last-applied-record-offset");
const CONTROLLER_APPLIED: (&str, &str) =
    ("kafka.controller:type=KafkaController,name=LastAppliedRecordOffset", "Value");
const TIERED: &str = "remote.storage.enable";

/// This is well within the time that the control socket allows.
const KAFKA_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub(super) enum GatherError {
    #[error("{0}")]
    NodeDown(String),
    #[error("the broker is starting")]
    Starting,
    #[error("the broker is stopping")]
    Stopping,
    #[error("it is not connected to ZooKeeper; restore that connection first")]
    NoZooKeeper(i32),
    #[error(
        "this check needs the Kafka listener, because JMX does not show other nodes; add [kafka], which may name any broker if this node is only a controller"
    )]
    NoListener,
    #[error(transparent)]
    Runtime(#[from] io::Error),
    #[error("{}", .0.reason().unwrap_or_default())]
    Jmx(SourceHealth),
    #[error("Kafka listener: {0}")]
    Kafka(#[from] Error),
    #[error("Kafka listener: no answer in time; check the broker and the controllers")]
    TimedOut,
    #[error("kafka.bootstrap and jmx.address belong to different clusters; correct one of them")]
    DifferentClusters,
    #[error(
        "the JVM at jmx.address shows no Kafka node yet; it is starting, or it is another program"
    )]
    NotKafka,
    #[error(
        "no bean shows whether the node uses KRaft or ZooKeeper; check its metrics.jmx.exclude and metric.reporters"
    )]
    UnknownMode,
    #[error("the broker lacks the bean {0}; check its metrics.jmx.exclude")]
    MissingBean(&'static str),
    #[error("the quorum has just elected another leader; run the check again")]
    LeaderChanged,
    #[error("the broker does not report {MIN_ISR} for {0}")]
    NoMinIsr(std::sync::Arc<str>),
    #[error(
        "there are tiered topics, but the agent cannot see __remote_log_metadata; Kafka is still creating it, an ACL hides it, or the broker uses another metadata manager"
    )]
    NoRemoteMetadata,
}

type Result<T> = std::result::Result<T, GatherError>;

impl From<SourceHealth> for GatherError {
    fn from(health: SourceHealth) -> Self {
        Self::Jmx(health)
    }
}

struct Gatherer<'a> {
    gate: &'a Gate,
    client: &'a Client,
    runtime: &'a Runtime,
    jmx: OneShotSession<'a>,
    deadline: Instant,
}

pub(super) fn facts(config: &Config, gate: &Gate) -> Result<Facts> {
    let client = &config.kafka.as_ref().map(Client::new).ok_or(GatherError::NoListener)?;
    let runtime = runtime::new()?;
    let is_silent = || matches!(runtime.block_on(client.ping()), Err(Error::Unreachable { .. }));
    let facts = match OneShotSession::open(&config.jmx, WallTime::now().to_steady()) {
        Err(SourceHealth::Unreachable { reason }) if is_silent() => {
            Err(GatherError::NodeDown(reason))
        }
        Err(health) => Err(health.into()),
        Ok(jmx) => {
            let deadline = Instant::now() + KAFKA_TIMEOUT;
            Gatherer { gate, client, runtime: &runtime, jmx, deadline }.facts()
        }
    };
    // A name lookup that hangs must not delay the answer.
    runtime.shutdown_background();
    facts
}

impl Gatherer<'_> {
    fn facts(&mut self) -> Result<Facts> {
        let node = self.jmx.node.clone();
        let id = self.serving_id(&node)?;
        if node.broker {
            self.client.set_local_id(id);
        }
        let cluster = self.wait(self.client.cluster())??;
        let cluster_ids = cluster.id.as_ref().zip(node.cluster_id.as_ref());
        if cluster_ids.is_some_and(|(one, other)| one != other) {
            return Err(GatherError::DifferentClusters);
        }
        let registered = cluster.brokers.contains_key(&id);
        if registered && !node.broker {
            return Err(GatherError::MissingBean(STATE));
        }

        // The quorum comes first, so that the replicas are read from metadata known to be current.
        let mut facts = Facts { id, quorum: None, broker: None };
        if node.is_kraft() {
            facts.quorum = Some(self.quorum(&node)?);
        }
        if node.broker {
            let mut broker = self.wait(broker_facts(self.client, &node, id, self.gate))??;
            broker.registered = registered;
            let count = self.jmx.value(REPLICA_COUNT, "Value")?.as_number();
            broker.count = count.ok_or(GatherError::MissingBean(REPLICA_COUNT))? as usize;
            for (&partition, lag) in &mut broker.metadata_lag {
                let bean = remote_metadata::lag_bean(id, partition);
                let read = self.jmx.value(&bean, "records-lag")?;
                *lag = read.as_number().filter(|lag| lag.is_finite());
            }
            facts.broker = Some(broker);
        }
        Ok(facts)
    }

    /// Returns the id of a node that runs and is connected to ZooKeeper, if it uses ZooKeeper.
    fn serving_id(&mut self, node: &Node) -> Result<i32> {
        if node.broker {
            match self.jmx.value(STATE, "Value")?.as_number() {
                Some(RUNNING) => {}
                None | Some(..RUNNING) => return Err(GatherError::Starting),
                Some(_) => return Err(GatherError::Stopping),
            }
        } else if !node.controller {
            return Err(GatherError::NotKafka);
        }
        let id = node.node_id.ok_or(GatherError::NotKafka)?;
        if node.kraft.is_none() {
            return Err(GatherError::UnknownMode);
        }
        if node.is_zookeeper() {
            let session = self.jmx.zookeeper_session()?;
            self.client.set_zookeeper_session(session);
            if session != ZooKeeperSession::Connected {
                return Err(GatherError::NoZooKeeper(id));
            }
        }
        Ok(id)
    }

    /// Polls until every voter has fetched and this node has applied the metadata, or for as long
    /// as that may take in a healthy cluster.
    fn quorum(&mut self, node: &Node) -> Result<QuorumFacts> {
        let (bean, attribute) = if node.broker { BROKER_APPLIED } else { CONTROLLER_APPLIED };
        let mut facts = QuorumFacts::new(self.wait(self.client.quorum())??);
        let started = Instant::now();
        loop {
            let applied = self.jmx.value(bean, attribute)?.as_number();
            facts.applied_offset = applied.map(|offset| offset as i64);
            let voters_proven = facts.latest.voters.iter().all(|voter| facts.is_proven(voter));
            let is_complete =
                facts.unapplied() == Some(0) && (voters_proven || *self.gate == Gate::Ready);
            if is_complete || started.elapsed() >= CAUGHT_UP_WITHIN {
                return Ok(facts);
            }
            thread::sleep(POLL_INTERVAL);
            let latest = self.wait(self.client.quorum())??;
            if latest.leader != facts.latest.leader {
                return Err(GatherError::LeaderChanged);
            }
            facts.latest = latest;
        }
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let bounded = async { timeout_at(self.deadline.into(), work).await };
        self.runtime.block_on(bounded).map_err(|_| GatherError::TimedOut)
    }
}

async fn broker_facts(client: &Client, node: &Node, id: i32, gate: &Gate) -> Result<BrokerFacts> {
    // A topic that cannot be described shows as replicas that are missing from the count.
    let topics = client.topics(None).await?.into_iter();
    let mut topics: BTreeMap<_, _> =
        topics.filter_map(|(name, topic)| Some((name, topic.ok()?))).collect();
    let metadata_partitions = topics.get(remote_metadata::TOPIC).map(|it| it.partitions.len());
    topics.retain(|_, topic| {
        topic.partitions.retain(|_, partition| partition.replicas.contains(&id));
        !topic.partitions.is_empty()
    });
    let names = Vec::from_iter(topics.keys().map(|name| &**name));
    let settings = client.topic_settings(&names, &[MIN_ISR, TIERED]).await?;

    let mut broker = BrokerFacts::default();
    for (name, settings) in settings {
        let settings = settings?;
        let Some(topic) = topics.remove(&name) else { continue };
        let setting = |key| settings.get(key).and_then(|setting| setting.value.as_deref());
        let min_isr = setting(MIN_ISR).and_then(|value| value.parse().ok());
        let min_isr = min_isr.ok_or_else(|| GatherError::NoMinIsr(name.clone()))?;
        let topic_sets_min_isr =
            settings.get(MIN_ISR).is_some_and(|it| it.source == SettingSource::Topic);
        for (index, partition) in topic.partitions {
            if *gate == Gate::Ready && node.tiered && setting(TIERED) == Some("true") {
                let count = metadata_partitions.ok_or(GatherError::NoRemoteMetadata)?;
                let needed = remote_metadata::partition_for(topic.id, index, count);
                broker.metadata_lag.insert(needed, None);
            }
            let id = PartitionId::new(name.clone(), index);
            let replica = Replica { id, partition, min_isr, topic_sets_min_isr, is_new: false };
            broker.replicas.push(replica);
        }
    }

    let in_sync = broker.replicas.iter().map(|replica| &replica.partition.isr);
    if *gate != Gate::Ready {
        let others = in_sync.flatten().copied().filter(|&peer| peer != id).collect();
        broker.peers = peers::ask(client, others).await;
        if node.is_zookeeper() {
            peers::confirm_in_sync(client, &mut broker).await?;
        }
    } else if !in_sync.into_iter().all(|isr| isr.contains(&id)) {
        let moves = client.reassignments().await?;
        for replica in &mut broker.replicas {
            replica.is_new = moves.get(&replica.id).is_some_and(|it| it.adding.contains(&id));
        }
    }
    Ok(broker)
}
