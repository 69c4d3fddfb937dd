//! Asks JMX and the Kafka listener for the facts that a gate needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::Runtime,
    time::{timeout, timeout_at},
};

use super::{
    BrokerFacts, Facts, Gate, MIN_ISR, Replica, peers,
    quorum::{CAUGHT_UP_WITHIN, QuorumFacts},
    remote_metadata,
    right::{self, LiveTopic, Rights, StopLog},
    words::list,
};
use crate::{
    collect::{OneShotSession, RUNNING},
    config::Config,
    kafka::{Client, Error, PartitionId, SettingSource, ZooKeeperSession, known_brokers},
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

/// Together these are within the time that the control socket allows.
const RIGHTS_TIMEOUT: Duration = Duration::from_secs(8);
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
    #[error("it is not known who holds the right to stop, since {0}")]
    Rights(#[from] right::Error),
    #[error("no live broker has broker.rack={rack}; {known}")]
    NoSuchRack { rack: String, known: String },
    #[error("the agent may not see every topic; allow it Describe on every topic")]
    HiddenTopics,
}

impl GatherError {
    /// The other brokers may still be able to answer.
    pub(super) fn is_of_the_local_node(&self) -> bool {
        use GatherError::{Jmx, NodeDown, NotKafka, Starting, Stopping};
        matches!(self, NodeDown(_) | Starting | Stopping | Jmx(_) | NotKafka)
    }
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
    rights: &'a Rights,
    /// It is `None` where the facts come from other brokers.
    jmx: Option<OneShotSession<'a>>,
    deadline: Instant,
}

/// This only reads, so it has this host's clock to go by and not the log's.
pub(super) fn rights(config: &Config, gate: &Gate) -> Result<Rights> {
    if !config.cluster.enabled || *gate == Gate::Ready {
        return Ok(Rights::default());
    }
    let topic = LiveTopic(any_broker(config)?);
    let runtime = runtime::new()?;
    let mut log = StopLog::default();
    let read = runtime.block_on(async { timeout(RIGHTS_TIMEOUT, log.read(&topic)).await });
    runtime.shutdown_background();
    read.unwrap_or(Err(right::Error::TimedOut))?;
    let now = WallTime::now().max(log.table.now);
    if !log.table.is_complete(now) {
        return Err(right::Error::NewerFormat.into());
    }
    Ok(log.table.rights(now))
}

fn any_broker(config: &Config) -> Result<Client> {
    let client = config.kafka.as_ref().map(Client::with_failover).ok_or(GatherError::NoListener)?;
    client.remember_peers(&known_brokers::load(&config.state_dir));
    Ok(client)
}

/// Needs nothing of the local node.
pub(super) fn facts_from_others(
    config: &Config,
    gate: &Gate,
    id: i32,
    rights: &Rights,
) -> Result<Facts> {
    let (client, runtime) = (&any_broker(config)?, runtime::new()?);
    let deadline = Instant::now() + KAFKA_TIMEOUT;
    let facts =
        Gatherer { gate, client, runtime: &runtime, rights, jmx: None, deadline }.others(id);
    runtime.shutdown_background();
    facts
}

pub(super) fn facts(config: &Config, gate: &Gate, rights: &Rights) -> Result<Facts> {
    if matches!(gate, Gate::RackSafeToStop { .. }) {
        return facts_from_others(config, gate, -1, rights);
    }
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
            Gatherer { gate, client, runtime: &runtime, rights, jmx: Some(jmx), deadline }.facts()
        }
    };
    // A name lookup that hangs must not delay the answer.
    runtime.shutdown_background();
    facts
}

impl<'a> Gatherer<'a> {
    fn jmx(&mut self) -> Result<&mut OneShotSession<'a>> {
        self.jmx.as_mut().ok_or(GatherError::NotKafka)
    }

    fn others(&mut self, id: i32) -> Result<Facts> {
        let racks = self.wait(self.client.cluster())??.racks;
        let mut leaving = BTreeSet::from([id]);
        if let Gate::RackSafeToStop { rack, .. } = self.gate {
            leaving = racks.iter().filter(|(_, it)| *it == rack).map(|(&id, _)| id).collect();
            if leaving.is_empty() {
                let known = match list(BTreeSet::from_iter(racks.values())) {
                    none if none.is_empty() => "none has a rack".into(),
                    racks => format!("the racks are {racks}"),
                };
                return Err(GatherError::NoSuchRack { rack: rack.clone(), known });
            }
        }
        // No broker's own count of its replicas can show that some are hidden.
        if !self.wait(self.client.may_describe_any_topic())?? {
            return Err(GatherError::HiddenTopics);
        }
        let quorum = match self.quorum(None) {
            // Only a broker under ZooKeeper lacks this request.
            Err(GatherError::Kafka(Error::Unsupported { .. })) => None,
            quorum => Some(quorum?),
        };
        let broker = self.wait(self.broker_facts(&leaving, None))??;
        Ok(Facts { id, leaving, is_from_others: true, quorum, broker: Some(broker) })
    }

    fn facts(&mut self) -> Result<Facts> {
        let node = self.jmx()?.node.clone();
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
        let mut facts =
            Facts { id, leaving: [id].into(), is_from_others: false, quorum: None, broker: None };
        if node.is_kraft() {
            facts.quorum = Some(self.quorum(Some(&node))?);
        }
        if node.broker {
            let mut broker = self.wait(self.broker_facts(&facts.leaving, Some(&node)))??;
            broker.registered = registered;
            let count = self.jmx()?.value(REPLICA_COUNT, "Value")?.as_number();
            broker.count = count.ok_or(GatherError::MissingBean(REPLICA_COUNT))? as usize;
            for (&partition, lag) in &mut broker.metadata_lag {
                let bean = remote_metadata::lag_bean(id, partition);
                let read = self.jmx()?.value(&bean, "records-lag")?;
                *lag = read.as_number().filter(|lag| lag.is_finite());
            }
            facts.broker = Some(broker);
        }
        Ok(facts)
    }

    /// Returns the id of a node that runs and is connected to ZooKeeper, if it uses ZooKeeper.
    fn serving_id(&mut self, node: &Node) -> Result<i32> {
        if node.broker {
            match self.jmx()?.value(STATE, "Value")?.as_number() {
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
            let session = self.jmx()?.zookeeper_session()?;
            self.client.set_zookeeper_session(session);
            if session != ZooKeeperSession::Connected {
                return Err(GatherError::NoZooKeeper(id));
            }
        }
        Ok(id)
    }

    /// Polls until every voter has fetched and the node, if one is given, has applied the metadata, or for as long
    /// as that may take in a healthy cluster.
    fn quorum(&mut self, node: Option<&Node>) -> Result<QuorumFacts> {
        let mut facts = QuorumFacts::new(self.wait(self.client.quorum())??);
        let started = Instant::now();
        loop {
            if let Some(node) = node {
                let (bean, attribute) =
                    if node.broker { BROKER_APPLIED } else { CONTROLLER_APPLIED };
                let applied = self.jmx()?.value(bean, attribute)?.as_number();
                facts.applied_offset = applied.map(|offset| offset as i64);
            }
            let voters_proven = facts.latest.voters.iter().all(|voter| facts.is_proven(voter));
            let is_complete = (node.is_none() || facts.unapplied() == Some(0))
                && (voters_proven || *self.gate == Gate::Ready);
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

    /// `node` is the local one, if it is the one that leaves and it answers.
    async fn broker_facts(
        &self,
        leaving: &BTreeSet<i32>,
        node: Option<&Node>,
    ) -> Result<BrokerFacts> {
        let Self { client, gate, rights, .. } = *self;
        let leaves = |ids: &[i32]| ids.iter().any(|id| leaving.contains(id));
        let mut broker = BrokerFacts::default();
        // A topic that cannot be described shows as replicas that are missing from the count.
        let topics = client.topics(None).await?.into_iter();
        let mut topics: BTreeMap<_, _> =
            topics.filter_map(|(name, topic)| Some((name, topic.ok()?))).collect();
        let metadata_partitions = topics.get(remote_metadata::TOPIC).map(|it| it.partitions.len());
        topics.retain(|name, topic| {
            for (index, partition) in topic.partitions.extract_if(.., |_, it| !leaves(&it.replicas))
            {
                if rights.held.iter().any(|holder| partition.leader == Some(holder.node_id)) {
                    let id = PartitionId::new(name.clone(), index);
                    let replica = Replica {
                        id,
                        partition,
                        min_isr: 1,
                        topic_sets_min_isr: false,
                        is_new: false,
                    };
                    broker.led_by_holders.push(replica);
                }
            }
            !topic.partitions.is_empty()
        });
        let names = Vec::from_iter(topics.keys().map(|name| &**name));
        let settings = client.topic_settings(&names, &[MIN_ISR, TIERED]).await?;

        for (name, settings) in settings {
            let settings = settings?;
            let Some(topic) = topics.remove(&name) else { continue };
            let setting = |key| settings.get(key).and_then(|setting| setting.value.as_deref());
            let min_isr = setting(MIN_ISR).and_then(|value| value.parse().ok());
            let min_isr = min_isr.ok_or_else(|| GatherError::NoMinIsr(name.clone()))?;
            let topic_sets_min_isr =
                settings.get(MIN_ISR).is_some_and(|it| it.source == SettingSource::Topic);
            for (index, partition) in topic.partitions {
                if *gate == Gate::Ready
                    && node.is_some_and(|it| it.tiered)
                    && setting(TIERED) == Some("true")
                {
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
            let others = in_sync.flatten().copied().filter(|peer| !leaving.contains(peer));
            // A holder counts as gone, and may be too frozen to answer.
            let others = others.filter(|&peer| rights.held.iter().all(|it| it.node_id != peer));
            let others = others.collect();
            broker.peers = peers::ask(client, others).await;
            // Of two peers, at least one is not the broker that gave the metadata.
            let witnesses = node.map_or(2, |node| usize::from(node.is_zookeeper()));
            for peer in Vec::from_iter(broker.peers.keys().copied().take(witnesses)) {
                peers::confirm_in_sync(client, &mut broker, peer).await?;
            }
        } else if !in_sync.into_iter().all(|isr| leaves(isr)) {
            let moves = client.reassignments().await?;
            for replica in &mut broker.replicas {
                replica.is_new = moves.get(&replica.id).is_some_and(|it| leaves(&it.adding));
            }
        }
        Ok(broker)
    }
}
