//! The producer ids that the local replicas remember.

use std::sync::Arc;

use kafka_protocol::messages::{
    DescribeProducersRequest, describe_producers_request::TopicRequest,
    describe_producers_response::ProducerState,
};

use super::{Acl, Broker, Client, Error, ReplyError, Result, wire::text};
use crate::series::WallTime;

/// Each producer takes this many bytes of a reply.
const ENCODED_BYTES: usize = 37;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    /// The timestamp of its last record, which the producer itself may have chosen.
    pub last_write: Option<WallTime>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Producers {
    /// A producer is listed once for each partition that remembers it.
    Listed(Vec<Producer>),
    /// The list was too long to read, so this is an estimate from its length.
    Counted(usize),
}

impl Client {
    /// The broker copies every id into its reply, and no request can limit that. So the caller must
    /// know that the heap has room, which it can know only of the local broker.
    pub async fn producers(&self, topic: &Arc<str>, partitions: &[i32]) -> Result<Producers> {
        let asked = TopicRequest::default()
            .with_name(text(topic))
            .with_partition_indexes(partitions.to_vec());
        let request = DescribeProducersRequest::default().with_topics(vec![asked]);
        let reply = match self.call(Broker::Local, &request).await {
            Err(Error::BadReply(ReplyError::TooManyProducers(bytes))) => {
                return Ok(Producers::Counted(bytes / ENCODED_BYTES));
            }
            reply => reply?,
        };
        let answers = &reply.topics.first().ok_or(Error::OMITTED)?.partitions;
        if answers.len() != partitions.len() {
            return Err(Error::OMITTED);
        }
        let mut producers = Vec::new();
        for answer in answers {
            Error::check(answer.error_code, || Acl::ReadTopic(topic.clone()))?;
            producers.extend(answer.active_producers.iter().map(producer));
        }
        Ok(Producers::Listed(producers))
    }
}

fn producer(state: &ProducerState) -> Producer {
    Producer {
        id: state.producer_id.0,
        last_write: state.last_timestamp.try_into().ok().map(WallTime::from_millis),
        transaction_start: Some(state.current_txn_start_offset).filter(|&offset| offset >= 0),
    }
}
