//! The groups that the local broker coordinates.

mod share;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Buf;
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupDescribeRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId,
        ListGroupsRequest, OffsetFetchRequest, ShareGroupDescribeRequest,
        consumer_group_describe_response, describe_groups_response,
        list_groups_response::ListedGroup, offset_fetch_request::OffsetFetchRequestGroup,
        offset_fetch_response::OffsetFetchResponseGroup,
    },
};

use super::{Acl, Broker, ByName, Client, Error, PartitionId, Result, wire::text};

/// Keeps each request short, since it occupies one of the broker's handler threads.
const GROUPS_AT_ONCE: usize = 100;
/// Kafka allows no longer name.
const LONGEST_TOPIC: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: Arc<str>,
    pub protocol: Protocol,
    /// Kafka's own name for it, such as `Stable` or `Empty`.
    pub state: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// This includes a group that only commits, and assigns its own partitions.
    Classic,
    /// The protocol of KIP-848.
    Consumer,
    Streams,
    Share,
    /// A group that reads no topic, such as Connect's workers.
    Other,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.state == "Empty"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub count: usize,
    /// The topics that any of them subscribes to. `None` if Kafka does not say, as in a rebalance.
    pub topics: Option<BTreeSet<Arc<str>>>,
    /// A static member is under its instance id, because its restart causes no rebalance.
    pub by_id: BTreeMap<Arc<str>, Member>,
    /// It rises with each change to the group. A classic group does not show it.
    pub epoch: Option<i32>,
    pub is_rebalancing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub client_id: Arc<str>,
    pub host: Arc<str>,
}

/// A partition with no commit is left out.
pub type Commits = BTreeMap<PartitionId, i64>;

impl Client {
    /// Without Describe on the cluster, Kafka silently leaves out those that the agent may not see.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        let reply = self.call(Broker::Local, &ListGroupsRequest::default()).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        Ok(reply.groups.iter().map(group).collect())
    }

    /// The result has every group asked for. Kafka silently leaves out the topics that the agent
    /// may not see.
    pub async fn commits(&self, groups: &[&str]) -> Result<ByName<Commits>> {
        let mut found = unanswered(groups.iter().copied());
        for names in groups.chunks(GROUPS_AT_ONCE) {
            let asked = names.iter().map(|name| {
                OffsetFetchRequestGroup::default().with_group_id(text(name)).with_topics(None)
            });
            let request = OffsetFetchRequest::default().with_groups(asked.collect());
            for group in self.call(Broker::Local, &request).await?.groups {
                answer(&mut found, &group.group_id, group.error_code, commits(&group));
            }
        }
        Ok(found)
    }

    /// The commits of a group that any broker coordinates.
    pub async fn commits_anywhere(&self, group: &str) -> Result<Commits> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
        let reply = self.call_any(&request).await?;
        let found = reply.coordinators.first().ok_or(Error::OMITTED)?;
        Error::check(found.error_code, || Acl::DescribeGroup(group.into()))?;
        let coordinator = Broker::Id(found.node_id.0);
        self.locate(coordinator).await?;
        let asked = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![asked]);
        let reply = self.call(coordinator, &request).await?;
        let answer = reply.groups.first().ok_or(Error::OMITTED)?;
        Error::check(answer.error_code, || Acl::DescribeGroup(group.into()))?;
        commits(answer)
    }

    /// The members of each group. A group whose protocol does not say is left out.
    pub async fn members(&self, groups: &[Group]) -> Result<ByName<Members>> {
        let (empty, live): (Vec<_>, Vec<_>) = groups.iter().partition(|each| each.is_empty());
        let named = |protocol| -> Vec<GroupId> {
            let groups = live.iter().filter(|group| group.protocol == protocol);
            groups.map(|group| text(&group.name)).collect()
        };
        let classic = named(Protocol::Classic);
        let consumer = named(Protocol::Consumer);
        let share = named(Protocol::Share);
        let asked = classic.iter().chain(&consumer).chain(&share);
        let mut found = unanswered(asked.map(|name| name.as_str()));
        found.extend(empty.iter().map(|group| (group.name.clone(), Ok(Members::default()))));

        for names in classic.chunks(GROUPS_AT_ONCE) {
            let request = DescribeGroupsRequest::default().with_groups(names.to_vec());
            let reply = self.call(Broker::Local, &request).await?;
            // A group that has just changed to the other protocol also shows as "Dead".
            for group in reply.groups.iter().filter(|group| group.group_state != *"Dead") {
                answer(&mut found, &group.group_id, group.error_code, Ok(classic_members(group)));
            }
        }
        for names in consumer.chunks(GROUPS_AT_ONCE) {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(names.to_vec());
            for group in self.call(Broker::Local, &request).await?.groups {
                let members = consumer_members(&group);
                answer_members(&mut found, &group.group_id, group.error_code, members);
            }
        }
        for names in share.chunks(GROUPS_AT_ONCE) {
            let request = ShareGroupDescribeRequest::default().with_group_ids(names.to_vec());
            for group in self.call(Broker::Local, &request).await?.groups {
                let members = share::members(&group);
                answer_members(&mut found, &group.group_id, group.error_code, members);
            }
        }
        Ok(found)
    }
}

fn unanswered<'a, T>(groups: impl Iterator<Item = &'a str>) -> ByName<T> {
    groups.map(|name| (name.into(), Err(Error::OMITTED))).collect()
}

fn answer<T>(found: &mut ByName<T>, group: &str, code: i16, value: Result<T>) {
    if let Some(slot) = found.get_mut(group) {
        *slot = Error::check(code, || Acl::DescribeGroup(group.into())).and(value);
    }
}

/// Kafka hides the whole group if the agent may not see one of its topics.
fn answer_members(found: &mut ByName<Members>, group: &str, code: i16, members: Members) {
    if code == ResponseError::TopicAuthorizationFailed.code() {
        answer(found, group, 0, Err(Error::Denied(Acl::DescribeTopic("*".into()))));
    } else {
        answer(found, group, code, Ok(members));
    }
}

fn group(listed: &ListedGroup) -> Group {
    let kind = listed.group_type.to_ascii_lowercase();
    let protocol = match (kind.as_str(), listed.protocol_type.as_str()) {
        ("" | "classic", "" | "consumer") => Protocol::Classic,
        ("consumer", _) => Protocol::Consumer,
        ("streams", _) => Protocol::Streams,
        ("share", _) => Protocol::Share,
        _ => Protocol::Other,
    };
    Group { name: listed.group_id.as_str().into(), protocol, state: listed.group_state.to_string() }
}

fn classic_members(group: &describe_groups_response::DescribedGroup) -> Members {
    let each = group.members.iter().map(|member| subscription(&member.member_metadata));
    let subscriptions = each.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    let topics = subscriptions.map(|all| all.into_iter().flatten().collect());
    let by_id = group.members.iter().map(|each| {
        let id = each.group_instance_id.as_ref().unwrap_or(&each.member_id);
        member(id, &each.client_id, &each.client_host)
    });
    Members {
        count: group.members.len(),
        topics,
        by_id: by_id.collect(),
        epoch: None,
        is_rebalancing: matches!(&*group.group_state, "PreparingRebalance" | "CompletingRebalance"),
    }
}

/// Kafka writes a slash before the host's address.
fn member(id: &str, client_id: &str, host: &str) -> (Arc<str>, Member) {
    (id.into(), Member { client_id: client_id.into(), host: host.trim_start_matches('/').into() })
}

/// The topics at the start of a classic member's metadata, which is empty during a rebalance.
/// A client wrote it, and the protocol crate's decoder would trust its count.
fn subscription(mut metadata: &[u8]) -> Option<Vec<Arc<str>>> {
    let _version = metadata.try_get_i16().ok()?;
    let mut topics = Vec::new();
    for _ in 0..u32::try_from(metadata.try_get_i32().ok()?).ok()? {
        let length = usize::from(metadata.try_get_u16().ok()?);
        if !(1..=LONGEST_TOPIC).contains(&length) {
            return None;
        }
        topics.push(str::from_utf8(metadata.split_off(..length)?).ok()?.into());
    }
    Some(topics)
}

/// What a pattern matches shows only in the assignments, once the group is stable.
fn consumer_members(group: &consumer_group_describe_response::DescribedGroup) -> Members {
    let mut topics = BTreeSet::new();
    let mut has_pattern = false;
    for member in &group.members {
        has_pattern |= member.subscribed_topic_regex.as_ref().is_some_and(|it| !it.is_empty());
        let assigned = member.assignment.topic_partitions.iter().map(|each| &each.topic_name);
        let names = member.subscribed_topic_names.iter().chain(assigned);
        topics.extend(names.map(|name| Arc::from(name.as_str())));
    }
    let is_known = !topics.is_empty() && (!has_pattern || group.group_state == *"Stable");
    let by_id = group.members.iter().map(|each| {
        let id = each.instance_id.as_ref().unwrap_or(&each.member_id);
        member(id, &each.client_id, &each.client_host)
    });
    Members {
        count: group.members.len(),
        topics: is_known.then_some(topics),
        by_id: by_id.collect(),
        epoch: Some(group.group_epoch),
        is_rebalancing: matches!(&*group.group_state, "Assigning" | "Reconciling"),
    }
}

fn commits(group: &OffsetFetchResponseGroup) -> Result<Commits> {
    let mut commits = Commits::new();
    for topic in &group.topics {
        let name: Arc<str> = topic.name.as_str().into();
        for each in &topic.partitions {
            Error::check(each.error_code, || Acl::DescribeTopic(name.clone()))?;
            if each.committed_offset >= 0 {
                let id = PartitionId::new(name.clone(), each.partition_index);
                commits.insert(id, each.committed_offset);
            }
        }
    }
    Ok(commits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_that_is_cut_short_or_overstated_is_unknown() {
        let metadata = b"\0\x03\0\0\0\x02\0\x03old\0\x03new";
        assert_eq!(subscription(metadata), Some(vec!["old".into(), "new".into()]));
        for length in 0..metadata.len() {
            assert_eq!(subscription(&metadata[..length]), None);
        }
        assert_eq!(subscription(b"\0\0\x7f\xff\xff\xff\0\x01a"), None);
        assert_eq!(subscription(b"\0\0\xff\xff\xff\xff"), None);
    }
}
