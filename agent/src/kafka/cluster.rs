//! Brokers, topics, reassignments and the metadata quorum.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, ListPartitionReassignmentsRequest, MetadataRequest,
    MetadataResponse, describe_quorum_request, describe_quorum_response::ReplicaState,
    metadata_request::MetadataRequestTopic, metadata_response::MetadataResponseTopic,
};
use serde::{Deserialize, Serialize};

use super::{
    Acl, Broker, ByName, Client, Error, PartitionId, Rejection, Result,
    error::{is_unknown_topic, quote},
    outstanding::DEADLINE,
    wire::text,
};
use crate::{config, series::WallTime};

type Partitions = BTreeMap<PartitionId, Partition>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub id: Option<String>,
    /// The brokers that are alive and not fenced, at their advertised addresses.
    pub brokers: BTreeMap<i32, Address>,
    /// The racks of those brokers that have one.
    pub racks: BTreeMap<i32, String>,
    /// The id of the broker at `kafka.bootstrap`, if it is known.
    pub local: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Changes when a topic is deleted and made again.
    pub id: u128,
    pub partitions: BTreeMap<i32, Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub leader: Option<i32>,
    /// The preferred leader first.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub offline: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassignment {
    /// This includes the replicas that are being added and removed.
    pub replicas: Vec<i32>,
    pub adding: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub leader: i32,
    pub high_watermark: i64,
    pub voters: Vec<QuorumMember>,
    pub observers: Vec<QuorumMember>,
}

/// A field is `None` until the member has fetched from this leader. Times are the leader's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumMember {
    pub id: i32,
    pub end_offset: Option<i64>,
    pub last_fetch: Option<WallTime>,
    pub last_caught_up: Option<WallTime>,
}

impl Client {
    /// Whether the local broker serves a request. [`Error::Unreachable`] means that nothing
    /// answers, [`Error::Config`] that it was not asked, and any other error that it is alive.
    pub async fn ping(&self) -> Result<()> {
        self.update_peers(self.call(Broker::Local, &metadata_request(Some(&[]))).await?).map(drop)
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        let reply = self.metadata(Some(&[])).await?;
        let brokers = brokers(&reply);
        if self.known_local_id().is_none()
            && let Some(id) = self.find_local_id(&brokers).await
        {
            self.set_local_id(id);
        }
        let racks = reply.brokers.iter();
        let racks =
            racks.filter_map(|each| Some((each.node_id.0, each.rack.as_ref()?.to_string())));
        let racks = racks.collect();
        let id = reply.cluster_id.map(|id| id.to_string());
        Ok(Cluster { id, brokers, racks, local: self.known_local_id() })
    }

    /// The named topics, or all that the agent may see. One that does not exist is left out.
    pub async fn topics(&self, names: Option<&[&str]>) -> Result<ByName<Topic>> {
        Ok(topics(self.metadata(names).await?))
    }

    pub async fn live_brokers(&self) -> Result<BTreeSet<i32>> {
        Ok(brokers(&self.metadata(Some(&[])).await?).into_keys().collect())
    }

    /// A topic that does not exist is left out, and one that cannot be described is an error.
    pub async fn partitions(&self, topics: &[&str]) -> Result<Partitions> {
        partitions(self.metadata(Some(topics)).await?)
    }

    /// The partitions of every topic that the agent may see.
    pub async fn all_partitions(&self) -> Result<Partitions> {
        partitions(self.metadata(None).await?)
    }

    /// As [`Self::partitions`], in the view of one broker.
    pub async fn partitions_seen_by(&self, broker: Broker, topics: &[&str]) -> Result<Partitions> {
        partitions(self.call(broker, &metadata_request(Some(topics))).await?)
    }

    pub async fn reassignments(&self) -> Result<BTreeMap<PartitionId, Reassignment>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_timeout_ms(DEADLINE.as_millis() as i32)
            .with_topics(None);
        let reply = self.call_controller(&request, |reply| reply.error_code).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        let mut moves = BTreeMap::new();
        for topic in &reply.topics {
            for each in &topic.partitions {
                let id = PartitionId::new(topic.name.as_str(), each.partition_index);
                let adding = ids(&each.adding_replicas);
                moves.insert(id, Reassignment { replicas: ids(&each.replicas), adding });
            }
        }
        Ok(moves)
    }

    /// The active controller's view, which a broker fetches for us.
    pub async fn quorum(&self) -> Result<Quorum> {
        let log = describe_quorum_request::TopicData::default()
            .with_topic_name(text("__cluster_metadata"))
            .with_partitions(vec![Default::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![log]);
        let reply = self.call_any(&request).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        let log = reply.topics.first().and_then(|topic| topic.partitions.first());
        let log = log.ok_or(Error::OMITTED)?;
        Error::check(log.error_code, || Acl::DescribeCluster)?;
        Ok(Quorum {
            leader: log.leader_id.0,
            high_watermark: log.high_watermark,
            voters: log.current_voters.iter().map(member).collect(),
            observers: log.observers.iter().map(member).collect(),
        })
    }

    pub(super) async fn metadata(&self, topics: Option<&[&str]>) -> Result<MetadataResponse> {
        self.update_peers(self.call_any(&metadata_request(topics)).await?)
    }

    fn update_peers(&self, reply: MetadataResponse) -> Result<MetadataResponse> {
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        self.set_peers(&brokers(&reply));
        Ok(reply)
    }

    async fn find_local_id(&self, brokers: &BTreeMap<i32, Address>) -> Option<i32> {
        let alike = brokers.iter().filter(|(_, address)| address.is_same(&self.0.local.address));
        match Vec::from_iter(alike)[..] {
            [(&id, _)] => Some(id),
            _ => self.ask_local_id().await.ok(),
        }
    }
}

impl Address {
    /// The address of `kafka.bootstrap`.
    pub fn of(config: &config::Kafka) -> Self {
        Self { host: config.bootstrap.0.clone(), port: config.bootstrap.1 }
    }

    fn is_same(&self, other: &Self) -> bool {
        let canonical = |host: &str| match host.parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().to_string(),
            Err(_) if host == "localhost" => "127.0.0.1".into(),
            Err(_) => host.to_ascii_lowercase(),
        };
        self.port == other.port && canonical(&self.host) == canonical(&other.host)
    }

    pub(super) fn unreachable(&self, cause: impl ToString) -> Error {
        Error::Unreachable { broker: format!("the broker at {self}"), cause: cause.to_string() }
    }

    pub(super) fn rejected(&self, reason: Rejection) -> Error {
        Error::Rejected { broker: self.clone(), reason }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match quote(&self.host) {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

pub(super) fn metadata_request(topics: Option<&[&str]>) -> MetadataRequest {
    let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(named).collect()))
        .with_allow_auto_topic_creation(false)
}

fn brokers(reply: &MetadataResponse) -> BTreeMap<i32, Address> {
    let brokers = reply.brokers.iter().filter_map(|broker| {
        let port = broker.port.try_into().ok()?;
        Some((broker.node_id.0, Address { host: broker.host.to_string(), port }))
    });
    brokers.collect()
}

pub(super) fn topics(reply: MetadataResponse) -> ByName<Topic> {
    let existing = reply.topics.into_iter().filter(|topic| !is_unknown_topic(topic.error_code));
    existing.filter_map(topic).collect()
}

fn partitions(reply: MetadataResponse) -> Result<Partitions> {
    let mut found = BTreeMap::new();
    for (name, topic) in topics(reply) {
        let partitions = topic?.partitions.into_iter();
        found.extend(partitions.map(|(at, each)| (PartitionId::new(name.clone(), at), each)));
    }
    Ok(found)
}

fn topic(topic: MetadataResponseTopic) -> Option<(Arc<str>, Result<Topic>)> {
    let name: Arc<str> = topic.name?.as_str().into();
    // A partition's own error only repeats that it has no leader.
    let partitions = topic.partitions.iter().map(|each| {
        let partition = Partition {
            leader: Some(each.leader_id.0).filter(|&id| id >= 0),
            replicas: ids(&each.replica_nodes),
            isr: ids(&each.isr_nodes),
            offline: ids(&each.offline_replicas),
        };
        (each.partition_index, partition)
    });
    let checked = Error::check(topic.error_code, || Acl::DescribeTopic(name.clone()));
    let topic = Topic { id: topic.topic_id.as_u128(), partitions: partitions.collect() };
    Some((name, checked.map(|()| topic)))
}

fn member(state: &ReplicaState) -> QuorumMember {
    let time = |millis: i64| millis.try_into().ok().map(WallTime::from_millis);
    QuorumMember {
        id: state.replica_id.0,
        end_offset: Some(state.log_end_offset).filter(|&offset| offset >= 0),
        last_fetch: time(state.last_fetch_timestamp),
        last_caught_up: time(state.last_caught_up_timestamp),
    }
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}
