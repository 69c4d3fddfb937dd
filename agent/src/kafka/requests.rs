//! The requests that the client can send. Another one is a line in the table.

use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, HeaderVersion, Message},
};

use super::Error;

pub(super) trait Request: Message + Encodable + HeaderVersion {
    const KEY: ApiKey;
    /// It must be a compact ("flexible") version, which is what the decoder's guard understands.
    const SINCE: Since;
    /// Whether it changes anything.
    const WRITES: bool;
    type Response: Decodable + HeaderVersion;
}

/// The oldest version of a request that will do, and the Kafka release that brought it.
#[derive(Clone, Copy)]
pub(super) struct Since(pub(super) i16, pub(super) &'static str);

impl Since {
    pub(super) fn unsupported<R: Request>(self) -> Error {
        Error::Unsupported { request: format!("{:?}", R::KEY), needs: self.1 }
    }
}

macro_rules! requests {
    ($(writes = $writes:literal {
        $($key:ident: $request:ty => $response:ty, $version:literal, $release:literal;)*
    })*) => {
        $($(impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const SINCE: Since = Since($version, $release);
            const WRITES: bool = $writes;
            type Response = $response;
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
        ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 3, "2.4";
        SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1, "1.0";
        SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 2, "2.5";
        Metadata: MetadataRequest => MetadataResponse, 10, "2.8";
        DescribeCluster: DescribeClusterRequest => DescribeClusterResponse, 0, "2.8";
        DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, 4, "2.8";
        DescribeLogDirs: DescribeLogDirsRequest => DescribeLogDirsResponse, 3, "3.2";
        DescribeQuorum: DescribeQuorumRequest => DescribeQuorumResponse, 1, "3.3 in KRaft mode";
        ListPartitionReassignments:
            ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, 0, "2.4";
        ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 6, "2.8";
        ListGroups: ListGroupsRequest => ListGroupsResponse, 4, "2.6";
        OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 8, "3.0";
        DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, 5, "2.4";
        ConsumerGroupDescribe:
            ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, 0, "3.7";
        DescribeClientQuotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, 1, "2.8";
        Fetch: FetchRequest => FetchResponse, 13, "3.1";
    }
    writes = true {
        AlterClientQuotas: AlterClientQuotasRequest => AlterClientQuotasResponse, 1, "2.8";
        IncrementalAlterConfigs:
            IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse, 1, "2.4";
        AlterPartitionReassignments:
            AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, 0, "2.4";
        ElectLeaders: ElectLeadersRequest => ElectLeadersResponse, 2, "2.4";
        CreateTopics: CreateTopicsRequest => CreateTopicsResponse, 5, "2.4";
        Produce: ProduceRequest => ProduceResponse, 9, "2.8";
        DeleteRecords: DeleteRecordsRequest => DeleteRecordsResponse, 2, "2.6";
    }
}
