//! The requests of a probe, and its topic.
//!
//! A probe's requests wait apart from all others, so they hold up no round and no action.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteTopicsRequest, DeleteTopicsResponse, FetchRequest, ProduceRequest,
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic},
        delete_topics_request::DeleteTopicState,
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use uuid::Uuid;

use super::{
    Acl, Broker, Client, Dependency, Error, Result, Topic, batch,
    cluster::{self, metadata_request},
    pool::WRITE_TIMEOUT_MS,
    wire::text,
};
use crate::{locked, series::WallTime};

/// It is no setting, because the agent deletes this topic.
pub const PROBE_TOPIC: &str = "__brokerguard_probe";

/// A follower that is slow must not fail the write to its leader.
const LEADER_ONLY: i16 = 1;
/// A record can be read only once the followers have it. The wait holds no request handler.
const FOLLOWERS_WAIT_MS: i32 = 5_000;
const FETCH_BYTES: i32 = 1_024;

/// What one broker says about the cluster and the probe topic.
#[derive(Clone, Debug)]
pub struct ProbeView {
    /// The brokers that are alive, with their racks.
    pub brokers: BTreeMap<i32, Option<String>>,
    /// `None` if it does not exist.
    pub topic: Result<Option<Topic>>,
    pub took: Duration,
}

/// A partition of the probe topic, at its leader.
#[derive(Clone, Copy)]
pub struct ProbeLog {
    pub broker: Broker,
    pub topic_id: u128,
    pub index: i32,
}

impl Client {
    /// How long the local broker took to answer the last [`Self::ping`].
    pub fn ping_time(&self) -> Option<Duration> {
        self.0.local.round_trip(Dependency::Memory)
    }

    /// It is `false` until the local broker has answered.
    pub fn uses_zookeeper(&self) -> bool {
        *locked(&self.0.local.broker.uses_zookeeper) == Some(true)
    }

    pub async fn probe_view(&self, broker: Broker) -> Result<ProbeView> {
        let request = metadata_request(Some(&[PROBE_TOPIC]));
        let (reply, took) = self.timed_call(broker, &request, Dependency::ProbeMetadata).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        let brokers = reply.brokers.iter();
        let brokers = brokers.map(|it| (it.node_id.0, it.rack.as_deref().map(String::from)));
        let brokers = brokers.collect();
        let topic = cluster::topics(reply).remove(PROBE_TOPIC).transpose();
        Ok(ProbeView { brokers, topic, took })
    }

    /// Returns the record's offset, and how long the broker took.
    pub async fn probe_write(&self, log: ProbeLog, value: &[u8]) -> Result<(i64, Duration)> {
        let data = PartitionProduceData::default()
            .with_index(log.index)
            .with_records(Some(batch::encode(value, WallTime::now())?));
        let topic = TopicProduceData::default()
            .with_name(text(PROBE_TOPIC))
            .with_topic_id(Uuid::from_u128(log.topic_id))
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(LEADER_ONLY)
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topic_data(vec![topic]);
        let (reply, took) = self.timed_call(log.broker, &request, Dependency::ProbeRecords).await?;
        let result = reply.responses.first().and_then(|topic| topic.partition_responses.first());
        let result = result.ok_or(Error::OMITTED)?;
        let acl = Acl::WriteTopic(PROBE_TOPIC.into());
        Error::check_write(result.error_code, result.error_message.as_deref(), acl)?;
        Ok((result.base_offset, took))
    }

    /// Returns the value at `offset`, or `None` if the followers do not have it yet.
    pub async fn probe_read(
        &self,
        log: ProbeLog,
        offset: i64,
    ) -> Result<(Option<Vec<u8>>, Duration)> {
        let wanted = FetchPartition::default()
            .with_partition(log.index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default()
            .with_topic_id(Uuid::from_u128(log.topic_id))
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_min_bytes(1)
            .with_max_wait_ms(FOLLOWERS_WAIT_MS)
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic]);
        let (reply, took) = self.timed_call(log.broker, &request, Dependency::ProbeRecords).await?;
        let acl = || Acl::ReadTopic(PROBE_TOPIC.into());
        Error::check(reply.error_code, acl)?;
        let result = reply.responses.first().and_then(|topic| topic.partitions.first());
        let result = result.ok_or(Error::OMITTED)?;
        Error::check(result.error_code, acl)?;
        let records = batch::decode(result.records.as_deref().unwrap_or_default(), offset);
        Ok((records.into_iter().next().map(|record| record.value), took))
    }

    /// It also succeeds if the topic exists.
    pub async fn create_probe_topic(
        &self,
        replicas: &[Vec<i32>],
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let assignments = (0..).zip(replicas).map(|(index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.iter().map(|&id| id.into()).collect())
        });
        let layout = CreatableTopic::default()
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect());
        self.create_topic_with(PROBE_TOPIC, layout, settings).await
    }

    /// It goes by the id, so it cannot delete a topic that another agent has made in the meantime.
    pub async fn delete_probe_topic(&self, id: u128) -> Result<()> {
        let topic = DeleteTopicState::default().with_name(None).with_topic_id(Uuid::from_u128(id));
        let request = DeleteTopicsRequest::default()
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topics(vec![topic]);
        let code = |it: &DeleteTopicsResponse| it.responses.first().map_or(0, |t| t.error_code);
        let reply = self.call_controller(&request, code).await?;
        let result = reply.responses.first().ok_or(Error::OMITTED)?;
        if result.error_code == ResponseError::UnknownTopicId.code() {
            return Ok(());
        }
        let acl = Acl::DeleteTopic(PROBE_TOPIC.into());
        Error::check_write(result.error_code, result.error_message.as_deref(), acl)
    }

    /// The brokers that have a replica of any other topic. This lists every partition of the cluster.
    pub async fn brokers_in_use(&self) -> Result<BTreeSet<i32>> {
        let request = metadata_request(None);
        let (reply, _) = self.timed_call(Broker::Local, &request, Dependency::ProbeTopics).await?;
        let mut topics = cluster::topics(reply);
        topics.remove(PROBE_TOPIC);
        let partitions = topics.into_values().flatten().flat_map(|it| it.partitions.into_values());
        Ok(partitions.flat_map(|partition| partition.replicas).collect())
    }
}
