//! Log dirs, and where the logs in them start and end.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use kafka_protocol::messages::{
    DescribeLogDirsRequest, ListOffsetsRequest,
    describe_log_dirs_request::DescribableLogDirTopic,
    describe_log_dirs_response::DescribeLogDirsResult,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};

use super::{
    Acl, Broker, Client, Each, Error, PartitionId, Result,
    outstanding::DEADLINE,
    requests::{MinVersion, Request},
    wire::text,
};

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
    EarliestLocal,
    /// The last offset that was uploaded.
    LatestTiered,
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
            Offset::Latest => (-1, ListOffsetsRequest::MIN_VERSION),
            Offset::Earliest => (-2, ListOffsetsRequest::MIN_VERSION),
            Offset::EarliestLocal => (-4, MinVersion(8, "3.5")),
            Offset::LatestTiered => (-5, MinVersion(9, "3.9")),
        };
        // Kafka refuses a partition that is named twice; the map names each once.
        let mut offsets: Offsets =
            partitions.iter().map(|id| (id.clone(), Err(Error::OMITTED))).collect();
        if offsets.is_empty() {
            return Ok(offsets);
        }
        let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
        for id in offsets.keys() {
            let partition = ListOffsetsPartition::default().with_partition_index(id.index);
            by_topic.entry(&id.topic).or_default().push(partition.with_timestamp(timestamp));
        }
        let topics = by_topic.into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(text(name)).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_timeout_ms(DEADLINE.as_millis() as i32)
            .with_topics(topics.collect());

        self.locate(broker).await?;
        for topic in self.attempt(broker, &request, since).await??.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for each in topic.partitions {
                let id = PartitionId::new(name.clone(), each.partition_index);
                if let Some(offset) = offsets.get_mut(&id) {
                    *offset = Error::check(each.error_code, || Acl::DescribeTopic(id.topic))
                        .map(|()| Some(each.offset).filter(|&offset| offset >= 0));
                }
            }
        }
        Ok(offsets)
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
