//! A partition used as a small shared log: create, append, read and trim.

use std::slice;

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, CreateTopicsResponse, DeleteRecordsRequest, FetchRequest,
        ProduceRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use uuid::Uuid;

use super::{
    Acl, Broker, Client, Error, Offset, PartitionId, Record, Result, batch, pool::WRITE_TIMEOUT_MS,
    wire::text,
};
use crate::{locked, series::WallTime};

const ALL_IN_SYNC: i16 = -1;
const LEADER_ONLY: i16 = 1;
const FETCH_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub offset: i64,
    /// The broker's time, if the topic uses `LogAppendTime`.
    pub at: Option<WallTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// Changes when the topic is deleted and made again.
    pub topic_id: u128,
    pub start: i64,
    /// The high watermark.
    pub end: i64,
    pub records: Vec<Record>,
}

#[derive(Clone, Copy)]
pub(super) struct Leader {
    broker: Broker,
    topic_id: Uuid,
}

impl Client {
    /// Creates a topic with one partition. It also succeeds if the topic exists, with any settings.
    pub async fn create_topic(
        &self,
        name: &str,
        replicas: i16,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let layout =
            CreatableTopic::default().with_num_partitions(1).with_replication_factor(replicas);
        self.create_topic_with(name, layout, settings).await
    }

    /// `layout` gives the partitions and their replicas.
    pub(super) async fn create_topic_with(
        &self,
        name: &str,
        layout: CreatableTopic,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let settings = settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let topic = layout.with_name(text(name)).with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topics(vec![topic]);
        let code = |reply: &CreateTopicsResponse| reply.topics.first().map_or(0, |t| t.error_code);
        let reply = self.call_controller(&request, code).await?;
        let result = reply.topics.first().ok_or(Error::OMITTED)?;
        if result.error_code == ResponseError::TopicAlreadyExists.code() {
            return Ok(());
        }
        let message = result.error_message.as_deref();
        Error::check_write(result.error_code, message, Acl::CreateTopic(name.into()))
    }

    /// Returns the record's offset once every in-sync replica has it. After an error, the record
    /// may be in the log all the same.
    pub async fn append(&self, partition: &PartitionId, value: &[u8]) -> Result<i64> {
        let batch = batch::encode(value, WallTime::now())?;
        Ok(self.produce(partition, batch, ALL_IN_SYNC).await?.offset)
    }

    /// Sets a key of a compacted topic, or deletes it. It returns once the leader has the record,
    /// so a slow follower holds up no request, and a change of leader may lose the record.
    pub async fn put(
        &self,
        partition: &PartitionId,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Appended> {
        let batch = batch::encode_keyed(Some(key), value, WallTime::now())?;
        self.produce(partition, batch, LEADER_ONLY).await
    }

    async fn produce(&self, partition: &PartitionId, batch: Bytes, acks: i16) -> Result<Appended> {
        let leader = self.leader(partition).await?;
        let data =
            PartitionProduceData::default().with_index(partition.index).with_records(Some(batch));
        let topic = TopicProduceData::default()
            .with_name(text(&partition.topic))
            .with_topic_id(leader.topic_id)
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topic_data(vec![topic]);
        let appended = self.call(leader.broker, &request).await.and_then(|reply| {
            let result = reply.responses.first().and_then(|t| t.partition_responses.first());
            let result = result.ok_or(Error::OMITTED)?;
            let acl = Acl::WriteTopic(partition.topic.clone());
            Error::check_write(result.error_code, result.error_message.as_deref(), acl)?;
            let at = result.log_append_time_ms.try_into().ok().map(WallTime::from_millis);
            Ok(Appended { offset: result.base_offset, at })
        });
        appended.inspect_err(|_| self.forget_leader(partition))
    }

    /// About 1 MiB of what is there now, from the log's start unless `from` is given. An offset
    /// outside the log gives no records.
    pub async fn read(&self, partition: &PartitionId, from: Option<i64>) -> Result<Fetched> {
        let known = locked(&self.0.leaders).get(partition).copied();
        if let Some(leader) = known {
            match self.fetch(leader, partition, from).await {
                Ok(fetched) => return Ok(fetched),
                Err(_) => self.forget_leader(partition),
            }
        }
        let fetched = self.fetch(self.leader(partition).await?, partition, from).await;
        fetched.inspect_err(|_| self.forget_leader(partition))
    }

    pub async fn trim(&self, partition: &PartitionId, before: i64) -> Result<()> {
        // To Kafka, -1 means all of them.
        let cut = DeleteRecordsPartition::default()
            .with_partition_index(partition.index)
            .with_offset(before.max(0));
        let topic = DeleteRecordsTopic::default()
            .with_name(text(&partition.topic))
            .with_partitions(vec![cut]);
        let request = DeleteRecordsRequest::default()
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topics(vec![topic]);
        let leader = self.leader(partition).await?;
        let trimmed = self.call(leader.broker, &request).await.and_then(|reply| {
            let result = reply.topics.first().and_then(|topic| topic.partitions.first());
            let code = result.ok_or(Error::OMITTED)?.error_code;
            Error::check(code, || Acl::DeleteTopic(partition.topic.clone()))
        });
        trimmed.inspect_err(|_| self.forget_leader(partition))
    }

    async fn fetch(&self, leader: Leader, id: &PartitionId, from: Option<i64>) -> Result<Fetched> {
        let from = match from {
            Some(from) => from,
            None => self.offset(leader, id, Offset::Earliest).await?,
        };
        let wanted = FetchPartition::default()
            .with_partition(id.index)
            .with_fetch_offset(from)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic =
            FetchTopic::default().with_topic_id(leader.topic_id).with_partitions(vec![wanted]);
        let request = FetchRequest::default().with_max_bytes(FETCH_BYTES).with_topics(vec![topic]);
        let reply = self.call(leader.broker, &request).await?;
        let acl = || Acl::ReadTopic(id.topic.clone());
        Error::check(reply.error_code, acl)?;
        let result = reply.responses.first().and_then(|topic| topic.partitions.first());
        let result = result.ok_or(Error::OMITTED)?;
        let topic_id = leader.topic_id.as_u128();
        if result.error_code != ResponseError::OffsetOutOfRange.code() {
            Error::check(result.error_code, acl)?;
            let end = result.high_watermark;
            if from <= end {
                let records = batch::decode(result.records.as_deref().unwrap_or_default(), from);
                return Ok(Fetched { topic_id, start: result.log_start_offset, end, records });
            }
        }
        // A new leader's watermark may lag. A fetch returns the old one, but ListOffsets fails.
        let start = self.offset(leader, id, Offset::Earliest).await?;
        let end = self.offset(leader, id, Offset::Latest).await?;
        Ok(Fetched { topic_id, start, end, records: Vec::new() })
    }

    async fn offset(&self, leader: Leader, id: &PartitionId, which: Offset) -> Result<i64> {
        let mut offsets = self.offsets(leader.broker, which, slice::from_ref(id)).await?;
        offsets.remove(id).ok_or(Error::OMITTED)??.ok_or(Error::OMITTED)
    }

    async fn leader(&self, id: &PartitionId) -> Result<Leader> {
        if let Some(&known) = locked(&self.0.leaders).get(id) {
            return Ok(known);
        }
        let unknown = || Error::failed(ResponseError::UnknownTopicOrPartition);
        let mut topics = self.topics(Some(&[&id.topic])).await?;
        let topic = topics.remove(&id.topic).ok_or_else(unknown)??;
        let broker = topic.partitions.get(&id.index).ok_or_else(unknown)?.leader;
        let broker = Broker::Id(broker.ok_or(Error::failed(ResponseError::LeaderNotAvailable))?);
        self.locate(broker).await?;
        let leader = Leader { broker, topic_id: Uuid::from_u128(topic.id) };
        locked(&self.0.leaders).insert(id.clone(), leader);
        Ok(leader)
    }

    fn forget_leader(&self, id: &PartitionId) {
        locked(&self.0.leaders).remove(id);
    }
}
