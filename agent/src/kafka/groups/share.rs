//! The offsets and the members of share groups.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::ensure;
use kafka_protocol::{
    messages::{
        ApiKey, DescribeShareGroupOffsetsRequest, ShareGroupDescribeRequest,
        ShareGroupDescribeResponse,
        describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
        share_group_describe_response::DescribedGroup,
    },
    protocol::{
        Decodable, Encodable, HeaderVersion, Message, VersionRange,
        buf::{ByteBuf, ByteBufMut},
    },
};

use super::{GROUPS_AT_ONCE, Members, answer, unanswered};
use crate::kafka::{
    Acl, Broker, ByName, Client, Dependency, Error, PartitionId, Result,
    requests::{MinVersion, Request},
    wire::text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareOffset {
    /// The group is done with every record before this offset, and may be done with some after it.
    pub start: i64,
    pub lag: i64,
}

/// Kafka gives `None` both for a partition that the group has not read yet, and for one whose state
/// it could not get.
type ShareOffsets = BTreeMap<PartitionId, Option<ShareOffset>>;

impl Client {
    /// The result has every group asked for. Before Kafka 4.2, this is [`Error::Unsupported`].
    pub async fn share_offsets(&self, groups: &[&str]) -> Result<ByName<ShareOffsets>> {
        let mut found = unanswered(groups.iter().copied());
        for names in groups.chunks(GROUPS_AT_ONCE) {
            let asked = names.iter().map(|name| {
                let group = DescribeShareGroupOffsetsRequestGroup::default();
                group.with_group_id(text(name)).with_topics(None)
            });
            let request = DescribeShareGroupOffsetsRequest::default().with_groups(asked.collect());
            for group in self.call(Broker::Local, &LagRequest(request)).await?.0 {
                answer(&mut found, &group.name, group.error_code, group.offsets);
            }
        }
        Ok(found)
    }
}

/// Members that come and go do not pause a share group, so they are only counted.
pub(super) fn members(group: &DescribedGroup) -> Members {
    let names = group.members.iter().flat_map(|member| &member.subscribed_topic_names);
    let topics = Some(names.map(|name| Arc::from(name.as_str())).collect());
    Members { count: group.members.len(), topics, ..Members::default() }
}

impl Request for ShareGroupDescribeRequest {
    const KEY: ApiKey = ApiKey::ShareGroupDescribe;
    const MIN_VERSION: MinVersion = MinVersion(1, "4.1");
    const WRITES: bool = false;
    type Response = ShareGroupDescribeResponse;

    fn dependency(&self, _: bool) -> Dependency {
        Dependency::Groups
    }
}

/// Version 1 of DescribeShareGroupOffsets, which the protocol crate lacks. The request is the same
/// as in version 0, and the reply adds the lag.
#[derive(Clone)]
struct LagRequest(DescribeShareGroupOffsetsRequest);

#[derive(Debug, PartialEq)]
struct LagReply(Vec<GroupReply>);

#[derive(Debug, PartialEq)]
struct GroupReply {
    name: String,
    error_code: i16,
    offsets: Result<ShareOffsets>,
}

impl Request for LagRequest {
    const KEY: ApiKey = ApiKey::DescribeShareGroupOffsets;
    const MIN_VERSION: MinVersion = MinVersion(1, "4.2");
    const WRITES: bool = false;
    type Response = LagReply;

    fn dependency(&self, _: bool) -> Dependency {
        Dependency::OtherBrokers
    }
}

impl Message for LagRequest {
    const VERSIONS: VersionRange = VersionRange { min: 1, max: 1 };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl Encodable for LagRequest {
    fn encode<B: ByteBufMut>(&self, buf: &mut B, _: i16) -> anyhow::Result<()> {
        self.0.encode(buf, 0)
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        self.0.compute_size(0)
    }
}

impl HeaderVersion for LagRequest {
    fn header_version(_: i16) -> i16 {
        2
    }
}

impl HeaderVersion for LagReply {
    fn header_version(_: i16) -> i16 {
        1
    }
}

impl Decodable for LagReply {
    fn decode<B: ByteBuf>(buf: &mut B, _: i16) -> anyhow::Result<Self> {
        let _throttle_time = buf.try_get_i32()?;
        let mut groups = Vec::new();
        for _ in 0..length(buf)? {
            let name = string(buf)?;
            let mut offsets = ShareOffsets::new();
            let mut checked = Ok(());
            for _ in 0..length(buf)? {
                checked = checked.and(read_topic(buf, &mut offsets)?);
            }
            let error_code = read_error(buf)?;
            groups.push(GroupReply { name, error_code, offsets: checked.map(|()| offsets) });
        }
        skip_tags(buf)?;
        Ok(Self(groups))
    }
}

/// Returns the first error that Kafka gives for one of the topic's partitions.
fn read_topic(buf: &mut impl ByteBuf, offsets: &mut ShareOffsets) -> anyhow::Result<Result<()>> {
    let topic: Arc<str> = string(buf)?.into();
    let _topic_id = buf.try_get_u128()?;
    let mut checked = Ok(());
    for _ in 0..length(buf)? {
        let id = PartitionId::new(topic.clone(), buf.try_get_i32()?);
        let start = buf.try_get_i64()?;
        let _leader_epoch = buf.try_get_i32()?;
        let lag = buf.try_get_i64()?;
        checked = checked.and(Error::check(read_error(buf)?, || Acl::DescribeTopic(topic.clone())));
        offsets.insert(id, (start >= 0 && lag >= 0).then_some(ShareOffset { start, lag }));
    }
    skip_tags(buf)?;
    Ok(checked)
}

/// A group and a partition both end with an error code, its message and tagged fields.
fn read_error(buf: &mut impl ByteBuf) -> anyhow::Result<i16> {
    let code = buf.try_get_i16()?;
    let _message = string(buf)?;
    skip_tags(buf)?;
    Ok(code)
}

fn string(buf: &mut impl ByteBuf) -> anyhow::Result<String> {
    let length = length(buf)?;
    Ok(String::from_utf8(buf.try_get_bytes(length)?.to_vec())?)
}

/// Null counts as empty.
fn length(buf: &mut impl ByteBuf) -> anyhow::Result<usize> {
    Ok(varint(buf)?.saturating_sub(1))
}

fn skip_tags(buf: &mut impl ByteBuf) -> anyhow::Result<()> {
    for _ in 0..varint(buf)? {
        let _tag = varint(buf)?;
        let size = varint(buf)?;
        buf.try_get_bytes(size)?;
    }
    Ok(())
}

fn varint(buf: &mut impl ByteBuf) -> anyhow::Result<usize> {
    let mut value = 0;
    let mut shift = 0;
    loop {
        ensure!(shift < 28, "a length is too large");
        let byte = buf.try_get_u8()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
        shift += 7;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::wire;

    /// From Kafka 4.4, after the header. The group has 123 records left on partition 0, and has
    /// never read partition 1.
    const REPLY: &str = "\
        0000000002027102056a6f6273ab618b7bd0a5428aa17062815733f45e0300000000000000000000000000000000\
        000000000000007b0000000000000001ffffffffffffffff00000000ffffffffffffffff00000000000000000000";

    fn frame() -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&REPLY[at..at + 2], 16).unwrap();
        [0; 5].into_iter().chain((0..REPLY.len()).step_by(2).map(byte)).collect()
    }

    fn decode(frame: &[u8]) -> Result<LagReply> {
        wire::decode::<LagRequest>(frame.to_vec().into(), 1, 0)
    }

    #[test]
    fn a_real_reply_is_decoded() {
        let offsets = [(0, Some(ShareOffset { start: 0, lag: 123 })), (1, None)];
        let offsets = offsets.map(|(index, offset)| (PartitionId::new("jobs", index), offset));
        let group = GroupReply { name: "q".into(), error_code: 0, offsets: Ok(offsets.into()) };
        assert_eq!(decode(&frame()), Ok(LagReply(vec![group])));
    }

    #[test]
    fn a_reply_that_is_cut_short_or_overstated_is_refused() {
        let frame = frame();
        for length in 0..frame.len() {
            assert!(decode(&frame[..length]).is_err(), "{length}");
        }
        // These are the lengths of the groups, the name, the topics, the topic and the partitions.
        for at in [9, 10, 12, 13, 34] {
            let overstated = [&frame[..at], &[0xff, 0xff, 0xff, 0x7f], &frame[at + 1..]].concat();
            assert!(decode(&overstated).is_err(), "{at}");
        }
    }
}
