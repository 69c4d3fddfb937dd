//! Log dirs, and where the logs in them start and end.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use kafka_protocol::messages::{
    DescribeLogDirsRequest, ListOffsetsRequest,
    describe_log_dirs_request::DescribableLogDirTopic,
    describe_log_dirs_response::DescribeLogDirsResult,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    list_offsets_response::ListOffsetsPartitionResponse as Found,
};

use super::{
    Acl, Broker, Client, Each, Error, PartitionId, Result,
    outstanding::DEADLINE,
    requests::{MinVersion, Request},
    wire::text,
};
use crate::series::WallTime;

/// Only the leader answers to this replica id, and only up to the high watermark.
const CONSUMER: i32 = -1;
/// Every replica answers to this one, up to the end of its log.
const ANY_REPLICA: i32 = -2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDir {
    pub path: PathBuf,
    /// It is set if the dir is offline.
    pub error: Option<Error>,
    pub total_bytes: Option<u64>,
    pub usable_bytes: Option<u64>,
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub partition: PartitionId,
    pub bytes: u64,
    /// A copy that is being moved into this dir.
    pub future: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    /// The log's start, in the remote store if it is tiered.
    Earliest,
    /// The high watermark.
    Latest,
    /// The start of the oldest open transaction, or the high watermark if there is none.
    LastStable,
    EarliestLocal,
    /// The last offset that was uploaded.
    LatestTiered,
    /// The first record whose timestamp is this or later. Kafka may read the remote store for it.
    At(WallTime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordTime {
    /// Do not ask this of a tiered topic, for which Kafka reads the remote store. In a log without
    /// timestamps, Kafka reads through a whole segment.
    First,
    /// It covers the local log only.
    Largest,
}

/// It has an entry for every partition asked for. `None` means that there is no such offset.
pub type Offsets = Each<PartitionId, Option<i64>>;

impl Client {
    pub async fn log_dirs(&self) -> Result<Vec<LogDir>> {
        self.describe_log_dirs(Broker::Local, None).await
    }

    /// A broker's log dirs, with only these partitions. With none, the reply is always small.
    pub async fn log_dirs_of(
        &self,
        broker: Broker,
        partitions: &[PartitionId],
    ) -> Result<Vec<LogDir>> {
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|ids| {
            let topic = DescribableLogDirTopic::default().with_topic(text(&ids[0].topic));
            topic.with_partitions(ids.iter().map(|id| id.index).collect())
        });
        self.locate(broker).await?;
        self.describe_log_dirs(broker, Some(topics.collect())).await
    }

    async fn describe_log_dirs(
        &self,
        broker: Broker,
        topics: Option<Vec<DescribableLogDirTopic>>,
    ) -> Result<Vec<LogDir>> {
        let request = DescribeLogDirsRequest::default().with_topics(topics);
        let reply = self.call(broker, &request).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        Ok(reply.results.iter().map(log_dir).collect())
    }

    /// Asks as a consumer does, so `broker` answers only for the partitions that it leads.
    pub async fn offsets(
        &self,
        broker: Broker,
        which: Offset,
        partitions: &[PartitionId],
    ) -> Result<Offsets> {
        let (timestamp, since) = match which {
            Offset::Latest | Offset::LastStable => (-1, ListOffsetsRequest::MIN_VERSION),
            Offset::Earliest => (-2, ListOffsetsRequest::MIN_VERSION),
            Offset::EarliestLocal => (-4, MinVersion(8, "3.5")),
            Offset::LatestTiered => (-5, MinVersion(9, "3.9")),
            Offset::At(time) => (time.as_millis().cast_signed(), ListOffsetsRequest::MIN_VERSION),
        };
        let request = ListOffsetsRequest::default()
            .with_replica_id(CONSUMER.into())
            .with_isolation_level(i8::from(which == Offset::LastStable));
        let offset = |found: &Found| Some(found.offset).filter(|&offset| offset >= 0);
        self.list_offsets(broker, request, (timestamp, since), partitions, offset).await
    }

    /// The last stable offset of each partition, or `None` if no transaction holds it back.
    pub async fn held_offsets(
        &self,
        broker: Broker,
        partitions: &[PartitionId],
    ) -> Result<Offsets> {
        // In this order, a record that arrives between the two requests cannot look like a hold.
        let mut offsets = self.offsets(broker, Offset::Latest, partitions).await?;
        let stable = self.offsets(broker, Offset::LastStable, partitions).await?;
        for (end, stable) in offsets.values_mut().zip(stable.into_values()) {
            *end = end.clone().and_then(|end| Ok(stable?.filter(|&stable| Some(stable) < end)));
        }
        Ok(offsets)
    }

    /// Asks the local replicas, whether they lead or follow. `None` means that no record has a time.
    pub async fn record_times(
        &self,
        which: RecordTime,
        partitions: &[PartitionId],
    ) -> Result<Each<PartitionId, Option<WallTime>>> {
        let target = match which {
            RecordTime::First => (0, ListOffsetsRequest::MIN_VERSION),
            RecordTime::Largest => (-3, MinVersion(7, "3.0")),
        };
        let request = ListOffsetsRequest::default().with_replica_id(ANY_REPLICA.into());
        let time = |found: &Found| found.timestamp.try_into().ok().map(WallTime::from_millis);
        self.list_offsets(Broker::Local, request, target, partitions, time).await
    }

    async fn list_offsets<T>(
        &self,
        broker: Broker,
        request: ListOffsetsRequest,
        (timestamp, since): (i64, MinVersion),
        partitions: &[PartitionId],
        pick: impl Fn(&Found) -> T,
    ) -> Result<Each<PartitionId, T>> {
        // Kafka refuses a partition that is named twice; the map names each once.
        let mut answers: Each<_, _> =
            partitions.iter().map(|id| (id.clone(), Err(Error::OMITTED))).collect();
        if answers.is_empty() {
            return Ok(answers);
        }
        let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
        for id in answers.keys() {
            let partition = ListOffsetsPartition::default().with_partition_index(id.index);
            by_topic.entry(&id.topic).or_default().push(partition.with_timestamp(timestamp));
        }
        let topics = by_topic.into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(text(name)).with_partitions(partitions)
        });
        let request =
            request.with_timeout_ms(DEADLINE.as_millis() as i32).with_topics(topics.collect());

        self.locate(broker).await?;
        for topic in self.attempt(broker, &request, since).await??.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for each in topic.partitions {
                let id = PartitionId::new(name.clone(), each.partition_index);
                if let Some(answer) = answers.get_mut(&id) {
                    *answer = Error::check(each.error_code, || Acl::DescribeTopic(id.topic))
                        .map(|()| pick(&each));
                }
            }
        }
        Ok(answers)
    }
}

fn log_dir(dir: &DescribeLogDirsResult) -> LogDir {
    let replicas = dir.topics.iter().flat_map(|topic| {
        let name: Arc<str> = topic.name.as_str().into();
        topic.partitions.iter().map(move |each| Replica {
            partition: PartitionId::new(name.clone(), each.partition_index),
            bytes: each.partition_size.try_into().unwrap_or(0),
            future: each.is_future_key,
        })
    });
    LogDir {
        path: dir.log_dir.as_str().into(),
        error: Error::check(dir.error_code, || Acl::DescribeCluster).err(),
        total_bytes: dir.total_bytes.try_into().ok(),
        usable_bytes: dir.usable_bytes.try_into().ok(),
        replicas: replicas.collect(),
    }
}
