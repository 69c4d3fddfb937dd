//! The requests that the client can send. To add one, add a line to the table.

use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, HeaderVersion, Message},
};

use super::{Dependency, Error, configs::is_about_brokers};

pub(super) trait Request:
    Message + Encodable + HeaderVersion + Clone + Send + Sync + 'static
{
    const KEY: ApiKey;
    /// It must be a compact ("flexible") version, which is what the decoder's guard understands.
    const MIN_VERSION: MinVersion;
    const WRITES: bool;
    type Response: Decodable + HeaderVersion + Send + 'static;

    fn dependency(&self, uses_zookeeper: bool) -> Dependency;
}

/// The oldest usable version of a request, and the Kafka release that introduced it.
#[derive(Clone, Copy)]
pub(super) struct MinVersion(pub(super) i16, pub(super) &'static str);

impl MinVersion {
    pub(super) fn unsupported<R: Request>(self) -> Error {
        Error::Unsupported { request: format!("{:?}", R::KEY), needs: self.1 }
    }
}

/// Each line ends with what the request can wait for under KRaft, and then under ZooKeeper.
macro_rules! requests {
    ($(writes = $writes:literal {
        $($key:ident: $request:ty => $response:ty, $version:literal, $release:literal,
            $kraft:ident / $zookeeper:ident $(unless $is_in_memory:path)?;)*
    })*) => {
        $($(impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const MIN_VERSION: MinVersion = MinVersion($version, $release);
            const WRITES: bool = $writes;
            type Response = $response;

            fn dependency(&self, uses_zookeeper: bool) -> Dependency {
                $(if $is_in_memory(self) {
                    return Dependency::Memory;
                })?
                if uses_zookeeper { Dependency::$zookeeper } else { Dependency::$kraft }
            }
        })*)*

        /// Each request's key, and whether some bytes decode as its reply, so many versions after the oldest.
        #[cfg(any(test, fuzzing))]
        pub(super) const DECODERS: &[(ApiKey, fn(bytes::Bytes, u8) -> bool)] =
            &[$($((ApiKey::$key, |frame, later| {
                let version = <$request>::VERSIONS.max.min($version + i16::from(later));
                super::wire::decode::<$request>(frame, version, 0).is_ok()
            }),)*)*];
    };
}

requests! {
    writes = false {
        ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 3, "2.4",
            Memory / Memory;
        SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1, "1.0",
            Memory / Memory;
        SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 2, "2.5",
            Memory / Memory;
        Metadata: MetadataRequest => MetadataResponse, 10, "2.8",
            Memory / Memory;
        DescribeCluster: DescribeClusterRequest => DescribeClusterResponse, 0, "2.8",
            Memory / Memory;
        FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 4, "3.0",
            Memory / Memory;
        DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, 4, "2.8",
            Memory / ZooKeeper unless is_about_brokers;
        DescribeLogDirs: DescribeLogDirsRequest => DescribeLogDirsResponse, 3, "3.2",
            LogDirs / LogDirs;
        DescribeQuorum: DescribeQuorumRequest => DescribeQuorumResponse, 1, "3.3 in KRaft mode",
            Controller / Controller;
        ListPartitionReassignments:
            ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, 0, "2.4",
            Controller / ZooKeeper;
        ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 6, "2.8",
            Offsets / Offsets;
        DescribeProducers: DescribeProducersRequest => DescribeProducersResponse, 0, "2.8",
            Offsets / Offsets;
        ListTransactions: ListTransactionsRequest => ListTransactionsResponse, 0, "3.0",
            Transactions / Transactions;
        DescribeTransactions: DescribeTransactionsRequest => DescribeTransactionsResponse, 0, "3.0",
            Transactions / Transactions;
        DescribeAcls: DescribeAclsRequest => DescribeAclsResponse, 2, "2.5",
            Memory / Memory;
        ListGroups: ListGroupsRequest => ListGroupsResponse, 4, "2.6",
            Groups / Groups;
        OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 8, "3.0",
            Groups / Groups;
        DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, 5, "2.4",
            Groups / Groups;
        ConsumerGroupDescribe:
            ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, 0, "3.7",
            Groups / Groups;
        DescribeClientQuotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, 1, "2.8",
            Memory / ZooKeeper;
        Fetch: FetchRequest => FetchResponse, 13, "3.1",
            Records / Records;
    }
    writes = true {
        AlterClientQuotas: AlterClientQuotasRequest => AlterClientQuotasResponse, 1, "2.8",
            Controller / ZooKeeper;
        IncrementalAlterConfigs:
            IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, 1, "2.4",
            Controller / ZooKeeper;
        AlterPartitionReassignments:
            AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, 0, "2.4",
            Controller / ZooKeeper;
        ElectLeaders: ElectLeadersRequest => ElectLeadersResponse, 2, "2.4",
            Controller / ZooKeeper;
        CreateTopics: CreateTopicsRequest => CreateTopicsResponse, 5, "2.4",
            Controller / ZooKeeper;
        DeleteTopics: DeleteTopicsRequest => DeleteTopicsResponse, 6, "2.8",
            Controller / ZooKeeper;
        Produce: ProduceRequest => ProduceResponse, 9, "2.8",
            Records / Records;
        WriteTxnMarkers: WriteTxnMarkersRequest => WriteTxnMarkersResponse, 1, "2.8",
            Records / Records;
        DeleteRecords: DeleteRecordsRequest => DeleteRecordsResponse, 2, "2.6",
            Records / Records;
    }
}
