//! Topics, their replicas and their offsets.

use std::fmt::Display;

use super::Driver;
use crate::conversation::Request;

/// A topic to create. A bare name converts to one with one partition and one replica.
#[must_use]
#[derive(Clone, Debug)]
pub struct Topic(Request);

impl Topic {
    pub fn new(name: &str) -> Self {
        Self(Request::new("create-topic").with("topic", name)).partitions(1).replicas(1)
    }

    pub fn partitions(self, count: usize) -> Self {
        Self(self.0.with("partitions", count))
    }

    pub fn replicas(self, count: usize) -> Self {
        Self(self.0.with("replicas", count))
    }

    /// The brokers of each partition, with its preferred leader first.
    pub fn assignment(self, partitions: &[&[u32]]) -> Self {
        let request = self.partitions(partitions.len()).0;
        Self(partitions.iter().enumerate().fold(request, |request, (partition, replicas)| {
            request.with(&format!("assign.{partition}"), commas(replicas))
        }))
    }

    pub fn set(self, key: &str, value: impl Display) -> Self {
        Self(self.0.with(&format!("config.{key}"), value))
    }

    /// With 1 MiB segments, which leave the local disk a second after their upload.
    pub fn tiered(self) -> Self {
        self.set("remote.storage.enable", true)
            .set("segment.bytes", 1 << 20)
            .set("local.retention.ms", 1000)
            .set("file.delete.delay.ms", 1000)
    }
}

impl From<&str> for Topic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Driver {
    /// Returns once every partition's leader serves.
    pub fn create_topic(&self, topic: impl Into<Topic>) {
        self.jvm.ask(topic.into().0);
    }

    pub fn delete_topic(&self, topic: &str) {
        self.jvm.ask(Request::new("delete-topic").with("topic", topic));
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.jvm.ask(Request::new("topics")).split(',').any(|name| name == topic)
    }

    /// Returns once the move has begun.
    pub fn reassign(&self, topic: &str, partition: u32, replicas: &[u32]) {
        self.jvm.ask(about("reassign", topic, partition).with("replicas", commas(replicas)));
    }

    /// Makes the first replica the leader, as soon as it is in sync.
    pub fn elect_preferred(&self, topic: &str, partition: u32) {
        self.jvm.ask(about("elect", topic, partition).with("type", "PREFERRED"));
    }

    pub fn elect_unclean(&self, topic: &str, partition: u32) {
        self.jvm.ask(about("elect", topic, partition).with("type", "UNCLEAN"));
    }

    pub fn leader(&self, topic: &str, partition: u32) -> Option<u32> {
        self.jvm.ask(about("leader", topic, partition)).parse().ok()
    }

    pub fn replicas(&self, topic: &str, partition: u32) -> Vec<u32> {
        self.brokers(about("replicas", topic, partition))
    }

    pub fn in_sync_replicas(&self, topic: &str, partition: u32) -> Vec<u32> {
        self.brokers(about("in-sync", topic, partition))
    }

    /// The high watermark.
    pub fn end_offset(&self, topic: &str, partition: u32) -> u64 {
        self.jvm.ask(about("end-offset", topic, partition)).parse().expect("an offset")
    }

    /// For a group with no members. It is created if need be.
    pub fn commit(&self, group: &str, topic: &str, partition: u32, offset: u64) {
        self.jvm.ask(about("commit", topic, partition).with("group", group).with("offset", offset));
    }

    pub fn committed(&self, group: &str, topic: &str, partition: u32) -> Option<u64> {
        self.jvm.ask(about("committed", topic, partition).with("group", group)).parse().ok()
    }

    fn brokers(&self, request: Request) -> Vec<u32> {
        self.jvm.ask(request).split_terminator(',').map(|id| id.parse().expect("an id")).collect()
    }
}

fn about(verb: &str, topic: &str, partition: u32) -> Request {
    Request::new(verb).with("topic", topic).with("partition", partition)
}

fn commas(ids: &[u32]) -> String {
    ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}
