//! The groups that the local broker coordinates.

use std::{collections::BTreeMap, sync::Arc};

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    OffsetFetchRequest, list_groups_response::ListedGroup,
    offset_fetch_request::OffsetFetchRequestGroup, offset_fetch_response::OffsetFetchResponseGroup,
};

use super::{Acl, Broker, Client, Each, Error, PartitionId, Result, wire::text};

/// Keeps each request short, since it occupies one of the broker's handler threads.
const GROUPS_AT_ONCE: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: Arc<str>,
    pub protocol: Protocol,
    /// As Kafka spells it: `Stable`, `Empty` and so on.
    pub state: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Also a group that only commits, and assigns its partitions by hand.
    Classic,
    /// KIP-848.
    Consumer,
    Streams,
    /// Commits no offsets: a share group, or Connect's workers.
    Other,
}

/// A partition with no commit is left out.
pub type Commits = BTreeMap<PartitionId, i64>;

impl Client {
    /// Without Describe on the cluster, Kafka silently leaves out those that the agent may not see.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        let request = ListGroupsRequest::default();
        let reply = self.call(Broker::Local, &request).await?;
        Error::check(reply.error_code, || Acl::DescribeCluster)?;
        Ok(reply.groups.iter().map(group).collect())
    }

    /// Has every group that was asked for. Kafka silently leaves out the topics that the agent may
    /// not see.
    pub async fn commits(&self, groups: &[&str]) -> Result<Each<Arc<str>, Commits>> {
        let mut found = unanswered(groups.iter().copied());
        for names in groups.chunks(GROUPS_AT_ONCE) {
            let asked = names.iter().map(|name| {
                OffsetFetchRequestGroup::default().with_group_id(text(name)).with_topics(None)
            });
            let request = OffsetFetchRequest::default().with_groups(asked.collect());
            for group in self.call(Broker::Local, &request).await?.groups {
                let commits = commits(&group);
                answer(&mut found, &group.group_id, group.error_code, commits);
            }
        }
        Ok(found)
    }

    /// How many members each group has. A group whose protocol does not say is left out.
    pub async fn members(&self, groups: &[Group]) -> Result<Each<Arc<str>, usize>> {
        let (empty, live): (Vec<_>, Vec<_>) = groups.iter().partition(|each| each.state == "Empty");
        let named = |protocol| -> Vec<GroupId> {
            let groups = live.iter().filter(|group| group.protocol == protocol);
            groups.map(|group| text(&group.name)).collect()
        };
        let (classic, consumer) = (named(Protocol::Classic), named(Protocol::Consumer));
        let mut found = unanswered(classic.iter().chain(&consumer).map(|name| name.as_str()));
        found.extend(empty.iter().map(|group| (group.name.clone(), Ok(0))));

        for names in classic.chunks(GROUPS_AT_ONCE) {
            let request = DescribeGroupsRequest::default().with_groups(names.to_vec());
            let reply = self.call(Broker::Local, &request).await?;
            // "Dead" is also how a group reads that has just changed to the other protocol.
            for group in reply.groups.iter().filter(|group| group.group_state != *"Dead") {
                answer(&mut found, &group.group_id, group.error_code, Ok(group.members.len()));
            }
        }
        for names in consumer.chunks(GROUPS_AT_ONCE) {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(names.to_vec());
            for group in self.call(Broker::Local, &request).await?.groups {
                answer(&mut found, &group.group_id, group.error_code, Ok(group.members.len()));
            }
        }
        Ok(found)
    }
}

fn unanswered<'a, T>(groups: impl Iterator<Item = &'a str>) -> Each<Arc<str>, T> {
    groups.map(|name| (name.into(), Err(Error::OMITTED))).collect()
}

fn answer<T>(found: &mut Each<Arc<str>, T>, group: &str, code: i16, value: Result<T>) {
    if let Some(slot) = found.get_mut(group) {
        *slot = Error::check(code, || Acl::DescribeGroup(group.into())).and(value);
    }
}

fn group(listed: &ListedGroup) -> Group {
    let kind = listed.group_type.to_ascii_lowercase();
    let protocol = match (kind.as_str(), listed.protocol_type.as_str()) {
        ("" | "classic", "" | "consumer") => Protocol::Classic,
        ("consumer", _) => Protocol::Consumer,
        ("streams", _) => Protocol::Streams,
        _ => Protocol::Other,
    };
    Group { name: listed.group_id.as_str().into(), protocol, state: listed.group_state.to_string() }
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
