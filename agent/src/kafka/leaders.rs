//! Moves a partition's leadership without moving its data.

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
        let order = ReassignablePartition::default()
            .with_partition_index(partition.index)
            .with_replicas(Some(replicas.iter().map(|&id| id.into()).collect()));
        let topic = ReassignableTopic::default()
            .with_name(text(&partition.topic))
            .with_partitions(vec![order]);
        let plain = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topics(vec![topic]);
        let guarded = plain.clone().with_allow_replication_factor_change(false);
        let code = |reply: &AlterPartitionReassignmentsResponse| reply.error_code;
        let reply = match self.call_controller(&guarded, code).await {
            // The guard cannot be encoded for a broker before Kafka 4.1, so nothing was sent.
            Err(Error::Unsupported { .. }) => self.call_controller(&plain, code).await?,
            reply => reply?,
        };
        Error::check_write(reply.error_code, reply.error_message.as_deref(), Acl::AlterCluster)?;
        let result = reply.responses.first().and_then(|topic| topic.partitions.first());
        let result = result.ok_or(Error::OMITTED)?;
        Error::check_write(result.error_code, result.error_message.as_deref(), Acl::AlterCluster)
    }

    /// Succeeds also if the first replica leads already.
    pub async fn elect_preferred(&self, partition: &PartitionId) -> Result<()> {
        let topic = TopicPartitions::default()
            .with_topic(text(&partition.topic))
            .with_partitions(vec![partition.index]);
        let request = ElectLeadersRequest::default()
            .with_election_type(PREFERRED)
            .with_timeout_ms(WRITE_TIMEOUT_MS)
            .with_topic_partitions(Some(vec![topic]));
        let code = |reply: &ElectLeadersResponse| outcome(reply).map_or(0, |(code, _)| code);
        let reply = self.call_controller(&request, code).await?;
        match outcome(&reply).ok_or(Error::OMITTED)? {
            (code, _) if code == ResponseError::ElectionNotNeeded.code() => Ok(()),
            (code, message) => Error::check_write(code, message, Acl::AlterCluster),
        }
    }
}

fn outcome(reply: &ElectLeadersResponse) -> Option<(i16, Option<&str>)> {
    if reply.error_code != 0 {
        return Some((reply.error_code, None));
    }
    let result = reply.replica_election_results.first()?.partition_result.first()?;
    Some((result.error_code, result.error_message.as_deref()))
}
