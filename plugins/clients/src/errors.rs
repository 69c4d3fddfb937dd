//! The errors that `requests-rejected` reports.
//!
//! Each counts only in the requests with which an application does its work. Monitoring tools and
//! this agent are refused in others, such as Metadata and FindCoordinator, when they test an ACL.

pub(crate) struct Error {
    pub name: &'static str,
    pub requests: &'static [&'static str],
    pub cause: &'static str,
    pub by_topic: Option<ByTopic>,
    pub advice: &'static str,
}

/// The meter of a topic that Kafka also marks for an error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ByTopic {
    RejectedBytes,
    /// Other errors mark it too.
    FailedAppends,
}

const COMMITS: [&str; 2] = ["OffsetCommit", "TxnOffsetCommit"];

pub(crate) const ERRORS: [Error; 15] = [
    Error {
        name: "MESSAGE_TOO_LARGE",
        requests: &["Produce"],
        cause: "too-large",
        by_topic: Some(ByTopic::RejectedBytes),
        advice: "Compare the topic's max.message.bytes with the producer's max.request.size and batch.size. Have the producer send smaller batches, or raise the topic's limit. Records that the producer gave up on are lost.",
    },
    Error {
        name: "RECORD_LIST_TOO_LARGE",
        requests: &["Produce"],
        cause: "too-large",
        by_topic: None,
        advice: "A batch is larger than a whole segment. Find the topic whose segment.bytes is below its max.message.bytes, and raise segment.bytes.",
    },
    Error {
        name: "OFFSET_METADATA_TOO_LARGE",
        requests: &COMMITS,
        cause: "too-large",
        by_topic: None,
        advice: "A consumer cannot commit. Have it attach less metadata to its offsets, or raise offset.metadata.max.bytes.",
    },
    Error {
        name: "INVALID_RECORD",
        requests: &["Produce"],
        cause: "invalid-records",
        by_topic: Some(ByTopic::FailedAppends),
        advice: "Search the broker's log for \"Error processing append\", which gives the partition and the reason. Often a record for a compacted topic has no key. Fix the producer.",
    },
    Error {
        name: "INVALID_TIMESTAMP",
        requests: &["Produce"],
        cause: "invalid-records",
        by_topic: Some(ByTopic::FailedAppends),
        advice: "Check the producer's clock, and that its timestamps are in milliseconds. Do not simply raise message.timestamp.after.max.ms, because a timestamp in the future stops retention.",
    },
    Error {
        name: "CORRUPT_MESSAGE",
        requests: &["Produce"],
        cause: "invalid-records",
        by_topic: None,
        advice: "Batches arrive damaged. Look for a new client library, or a proxy that changes records. The producer's log names the topic.",
    },
    Error {
        name: "TOPIC_AUTHORIZATION_FAILED",
        requests: &["Produce", "Fetch", "ShareFetch", "AddPartitionsToTxn", "OffsetCommit"],
        cause: "not-authorized",
        by_topic: None,
        advice: "Search kafka-authorizer.log for \"Denied\" to find the user and the topic. If the user should have access, grant Write or Read on the topic.",
    },
    Error {
        name: "GROUP_AUTHORIZATION_FAILED",
        requests: &[
            "JoinGroup",
            "ConsumerGroupHeartbeat",
            "ShareGroupHeartbeat",
            "StreamsGroupHeartbeat",
            "OffsetCommit",
            "AddOffsetsToTxn",
        ],
        cause: "not-authorized",
        by_topic: None,
        advice: "Search kafka-authorizer.log for \"Denied\" to find the user and the group. If the user should have access, grant Read on the group.",
    },
    Error {
        name: "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
        requests: &["InitProducerId", "Produce", "AddPartitionsToTxn", "EndTxn"],
        cause: "not-authorized",
        by_topic: None,
        advice: "Search kafka-authorizer.log for \"Denied\" to find the user and the transactional id. If the user should have access, grant Write on that id.",
    },
    Error {
        name: "CLUSTER_AUTHORIZATION_FAILED",
        requests: &["InitProducerId"],
        cause: "not-authorized",
        by_topic: None,
        advice: "A producer may write to no topic at all. Search kafka-authorizer.log for \"Denied\" to find the user. If the user should have access, grant Write on its topics.",
    },
    Error {
        name: "UNSUPPORTED_COMPRESSION_TYPE",
        requests: &["Produce", "Fetch"],
        cause: "client-settings",
        by_topic: None,
        advice: "A client is too old for zstd. Upgrade it.",
    },
    Error {
        name: "INCONSISTENT_GROUP_PROTOCOL",
        requests: &["JoinGroup"],
        cause: "client-settings",
        by_topic: None,
        advice: "A consumer cannot join its group. Give it a partition.assignment.strategy that the other members have, and check that no other application uses its group.id.",
    },
    Error {
        name: "INVALID_SESSION_TIMEOUT",
        requests: &["JoinGroup"],
        cause: "client-settings",
        by_topic: None,
        advice: "A consumer cannot join its group. Set its session.timeout.ms between the broker's group.min.session.timeout.ms and group.max.session.timeout.ms.",
    },
    Error {
        name: "GROUP_MAX_SIZE_REACHED",
        requests: &["JoinGroup", "ConsumerGroupHeartbeat", "ShareGroupHeartbeat"],
        cause: "client-settings",
        by_topic: None,
        advice: "A group is full. Run fewer members, or raise group.max.size, group.consumer.max.size or group.share.max.size.",
    },
    Error {
        name: "INVALID_TRANSACTION_TIMEOUT",
        requests: &["InitProducerId"],
        cause: "client-settings",
        by_topic: None,
        advice: "A producer cannot start. Set its transaction.timeout.ms to no more than the broker's transaction.max.timeout.ms.",
    },
];
