//! What it takes to prove that a transaction hangs, and to abort it.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest, ProducerId,
    WriteTxnMarkersRequest,
    describe_producers_request::TopicRequest,
    write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic},
};

use super::{Acl, Broker, Client, Error, PartitionId, Result, wire::text};

/// Each transactional id belongs to one of its partitions, whose leader is the id's coordinator.
pub const TRANSACTION_STATE: &str = "__transaction_state";

/// A transaction as its partition has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// It is -1 if the partition has seen no marker of this producer.
    pub coordinator_epoch: i32,
    /// It changes with each record that the producer adds.
    pub last_sequence: i32,
}

/// A producer as its coordinator has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownProducer {
    pub transactional_id: Arc<str>,
    pub epoch: i16,
    /// Its transaction has these partitions, which are still to get a marker.
    pub partitions: Vec<PartitionId>,
}

impl Client {
    /// The transaction that began at this offset of a partition that the local broker leads.
    pub async fn open_transaction(
        &self,
        partition: &PartitionId,
        start: i64,
    ) -> Result<Option<OpenTransaction>> {
        let asked = TopicRequest::default()
            .with_name(text(&partition.topic))
            .with_partition_indexes(vec![partition.index]);
        let request = DescribeProducersRequest::default().with_topics(vec![asked]);
        let reply = self.call(Broker::Local, &request).await?;
        let answer = reply.topics.first().and_then(|topic| topic.partitions.first());
        let answer = answer.ok_or(Error::OMITTED)?;
        Error::check(answer.error_code, || Acl::ReadTopic(partition.topic.clone()))?;
        let mut producers = answer.active_producers.iter();
        let Some(state) = producers.find(|it| it.current_txn_start_offset == start) else {
            return Ok(None);
        };
        let epoch = state.producer_epoch.try_into();
        Ok(Some(OpenTransaction {
            producer_id: state.producer_id.0,
            producer_epoch: epoch
                .map_err(|_| Error::Malformed("has a producer epoch too large"))?,
            coordinator_epoch: state.coordinator_epoch,
            last_sequence: state.last_sequence,
        }))
    }

    /// The partitions of [`TRANSACTION_STATE`] that this broker itself believes that it leads.
    pub async fn coordinated_by(&self, broker: i32) -> Result<BTreeSet<i32>> {
        self.locate(Broker::Id(broker)).await?;
        let all = self.partitions_seen_by(Broker::Id(broker), &[TRANSACTION_STATE]).await?;
        let led = all.into_iter().filter(|(_, partition)| partition.leader == Some(broker));
        Ok(led.map(|(id, _)| id.index).collect())
    }

    /// In whatever state it is. A coordinator that is still loading answers with an error.
    pub async fn known_producer(&self, broker: i32, id: i64) -> Result<Option<KnownProducer>> {
        let broker = Broker::Id(broker);
        self.locate(broker).await?;
        let request =
            ListTransactionsRequest::default().with_producer_id_filters(vec![ProducerId(id)]);
        let reply = self.call(broker, &request).await?;
        if reply.error_code != 0 {
            return Err(Error::Failed(reply.error_code));
        }
        let Some(listed) = reply.transaction_states.into_iter().next() else { return Ok(None) };
        let request = DescribeTransactionsRequest::default()
            .with_transactional_ids(vec![listed.transactional_id]);
        let reply = self.call(broker, &request).await?;
        let state = reply.transaction_states.first().ok_or(Error::OMITTED)?;
        if state.error_code != 0 {
            return Err(Error::Failed(state.error_code));
        }
        // The transactional id got a new producer id between the two requests.
        if state.producer_id.0 != id {
            return Err(Error::OMITTED);
        }
        let partitions = state.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| PartitionId::new(topic.topic.as_str(), index))
        });
        Ok(Some(KnownProducer {
            transactional_id: state.transactional_id.as_str().into(),
            epoch: state.producer_epoch,
            partitions: partitions.collect(),
        }))
    }

    /// Writes an abort marker to a partition that the local broker leads. The broker refuses it if
    /// the partition has since seen a later epoch of the producer or of its coordinator.
    pub async fn abort(&self, partition: &PartitionId, open: &OpenTransaction) -> Result<()> {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(text(&partition.topic))
            .with_partition_indexes(vec![partition.index]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(ProducerId(open.producer_id))
            .with_producer_epoch(open.producer_epoch)
            .with_coordinator_epoch(open.coordinator_epoch.max(0))
            .with_transaction_result(false)
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let reply = self.call(Broker::Local, &request).await?;
        let result = reply.markers.first().and_then(|it| it.topics.first()?.partitions.first());
        Error::check(result.ok_or(Error::OMITTED)?.error_code, || Acl::AlterCluster)
    }
}
