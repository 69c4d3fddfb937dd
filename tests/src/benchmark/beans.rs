//! The beans that the peers are asked for: fewer broker-wide ones than the agent reads.

/// A name or a pattern, and its attributes.
pub(super) type Bean = (String, &'static [&'static str]);

const SIZES: &str = "kafka.log:type=Log,name=Size,topic=*,partition=*";

const VALUE: &[&str] = &["Value"];
const COUNT: &[&str] = &["Count"];
const TIMES: &[&str] = &["Count", "Mean", "50thPercentile", "99thPercentile"];

/// Each start of a name, with the words that end it.
const HEALTH: [(&str, &str, &[&str]); 14] = [
    ("kafka.server:type=KafkaServer,name=", "BrokerState", VALUE),
    (
        "kafka.server:type=ReplicaManager,name=",
        "PartitionCount LeaderCount UnderReplicatedPartitions UnderMinIsrPartitionCount \
         AtMinIsrPartitionCount ReassigningPartitions",
        VALUE,
    ),
    (
        "kafka.server:type=ReplicaManager,name=",
        "IsrShrinksPerSec IsrExpandsPerSec FailedIsrUpdatesPerSec",
        COUNT,
    ),
    (
        "kafka.server:type=ReplicaFetcherManager,clientId=Replica,name=",
        "MaxLag FailedPartitionsCount DeadThreadCount",
        VALUE,
    ),
    (
        "kafka.server:type=BrokerTopicMetrics,name=",
        "BytesInPerSec BytesOutPerSec MessagesInPerSec ReplicationBytesInPerSec \
         ReplicationBytesOutPerSec TotalProduceRequestsPerSec TotalFetchRequestsPerSec \
         FailedProduceRequestsPerSec FailedFetchRequestsPerSec",
        COUNT,
    ),
    ("kafka.server:type=KafkaRequestHandlerPool,name=", "RequestHandlerAvgIdlePercent", COUNT),
    (
        "kafka.server:type=DelayedOperationPurgatory,name=PurgatorySize,delayedOperation=",
        "Produce Fetch",
        VALUE,
    ),
    ("kafka.log:type=LogManager,name=", "OfflineLogDirectoryCount", VALUE),
    (
        "kafka.controller:type=KafkaController,name=",
        "ActiveControllerCount OfflinePartitionsCount PreferredReplicaImbalanceCount \
         ActiveBrokerCount FencedBrokerCount",
        VALUE,
    ),
    ("java.lang:type=", "OperatingSystem", &["ProcessCpuTime", "OpenFileDescriptorCount"]),
    ("java.lang:type=", "Memory", &["HeapMemoryUsage", "NonHeapMemoryUsage"]),
    ("kafka.network:type=RequestMetrics,request=Produce,name=", PHASES, TIMES),
    ("kafka.network:type=RequestMetrics,request=FetchConsumer,name=", PHASES, TIMES),
    ("kafka.network:type=RequestMetrics,request=FetchFollower,name=", PHASES, TIMES),
];
const PHASES: &str = "TotalTimeMs RequestQueueTimeMs LocalTimeMs RemoteTimeMs ThrottleTimeMs \
                      ResponseQueueTimeMs ResponseSendTimeMs";

pub(super) fn same_series() -> Vec<Bean> {
    [without_sizes(), vec![(SIZES.into(), VALUE)]].concat()
}

/// Health is named bean by bean, since each pattern makes the JVM scan a whole domain.
pub(super) fn without_sizes() -> Vec<Bean> {
    let health = HEALTH.into_iter().flat_map(|(start, ends, attributes)| {
        ends.split_whitespace().map(move |end| (format!("{start}{end}"), attributes))
    });
    let meters = ["Bytes*PerSec", "MessagesInPerSec"]
        .map(|name| (format!("kafka.server:type=BrokerTopicMetrics,name={name},topic=*"), COUNT));
    health.chain(meters).collect()
}
