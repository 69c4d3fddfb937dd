//! Moves the leaderships of partitions without moving their data.

use std::slice;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
        ElectLeadersRequest, ElectLeadersResponse,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        elect_leaders_request::TopicPartitions,
    },
};

use super::{Acl, Client, Error, PartitionId, Result, pool::WRITE_TIMEOUT_MS, wire::text};

const PREFERRED: i8 = 0;

impl Client {
    /// Any list other than the current replicas in a new order moves data. From Kafka 4.1, a list
    /// of another length is refused.
    pub async fn reorder(&self, partition: &PartitionId, replicas: &[i32]) -> Result<()> {
        self.reorder_all(&[(partition.clone(), replicas.into())]).await
    }

    /// As [`Self::reorder`], in one request. The partitions must be sorted by topic.
    pub async fn reorder_all(&self, orders: &[(PartitionId, Vec<i32>)]) -> Result<()> {
        let topics = orders.chunk_by(|one, other| one.0.topic == other.0.topic).map(|orders| {
            let partitions = orders.iter().map(|(id, replicas)| {
                ReassignablePartition::default()
                    .with_partition_index(id.index)
                    .with_replicas(Some(replicas.iter().map(|&id| id.into()).collect()))
            });
            ReassignableTopic::default()
                .with_name(text(&orders[0].0.topic))
                .with_partitions(partitions.collect())
        });
        let plain = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topics(topics.collect());
        let guarded = plain.clone().with_allow_replication_factor_change(false);
        let code = |reply: &AlterPartitionReassignmentsResponse| reply.error_code;
        let reply = match self.call_controller(&guarded, code).await {
            // The guard cannot be encoded for a broker before Kafka 4.1, so nothing was sent.
            Err(Error::Unsupported { .. }) => self.call_controller(&plain, code).await?,
            reply => reply?,
        };
        Error::check_write(reply.error_code, reply.error_message.as_deref(), Acl::AlterCluster)?;
        let results = reply.responses.iter().flat_map(|topic| &topic.partitions).map(|each| {
            Error::check_write(each.error_code, each.error_message.as_deref(), Acl::AlterCluster)
        });
        Error::check_all(results.collect(), orders.len())
    }

    /// Succeeds also if the first replica leads already.
    pub async fn elect_preferred(&self, partition: &PartitionId) -> Result<()> {
        self.elect_all(slice::from_ref(partition)).await
    }

    /// As [`Self::elect_preferred`], in one request. The partitions must be sorted by topic.
    pub async fn elect_all(&self, partitions: &[PartitionId]) -> Result<()> {
        let topics = partitions.chunk_by(|one, other| one.topic == other.topic).map(|ids| {
            TopicPartitions::default()
                .with_topic(text(&ids[0].topic))
                .with_partitions(ids.iter().map(|id| id.index).collect())
        });
        let request = ElectLeadersRequest::default()
            .with_election_type(PREFERRED)
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topic_partitions(Some(topics.collect()));
        let code = |reply: &ElectLeadersResponse| outcomes(reply).first().map_or(0, |it| it.0);
        let reply = self.call_controller(&request, code).await?;
        Error::check_write(reply.error_code, None, Acl::AlterCluster)?;
        let results = outcomes(&reply).into_iter().map(|(code, message)| {
            if code == ResponseError::ElectionNotNeeded.code() {
                return Ok(());
            }
            Error::check_write(code, message, Acl::AlterCluster)
        });
        Error::check_all(results.collect(), partitions.len())
    }
}

fn outcomes(reply: &ElectLeadersResponse) -> Vec<(i16, Option<&str>)> {
    if reply.error_code != 0 {
        return vec![(reply.error_code, None)];
    }
    let results = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
    results.map(|result| (result.error_code, result.error_message.as_deref())).collect()
}

impl Error {
    /// Sums up the results for the items of one write. If some were changed, the error is not final.
    pub(super) fn check_all(results: Vec<Result<()>>, asked: usize) -> Result<()> {
        let changed = results.iter().filter(|result| result.is_ok()).count();
        match results.into_iter().find_map(Result::err) {
            None if changed < asked => Err(Self::OMITTED),
            None => Ok(()),
            Some(error) if changed == 0 => Err(error),
            Some(error) => Err(Self::Unapplied(format!("only for {changed} of {asked} ({error})"))),
        }
    }
}
