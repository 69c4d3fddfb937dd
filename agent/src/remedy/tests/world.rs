//! A cluster of three brokers, and all that can go wrong between it and an agent.

use std::collections::BTreeMap;

use super::{disk::SimulatedDisk, topic::Topic, transactions::Transactions};
use crate::{
    kafka::{Entity, Error, Fetched, Name, OpenTransaction, Record, Result},
    remedy::{
        kinds::resize_pool::Pool,
        target::quota::Quota,
        target::replica_order::ReplicaOrder,
        target::{Target, Value},
    },
    series::WallTime,
};

pub(super) const RATE: &str = "producer_byte_rate";
pub(super) const COPIERS: &str = "remote.log.manager.copier.thread.pool.size";
pub(super) const LEASE: u64 = 30_000;
pub(super) const EPOCH: u64 = 1_800_000_000_000;

pub(super) fn quota(user: Option<Name>, client: Option<&str>) -> Target {
    let entity = Entity { user, client_id: client.map(|id| Name::Exact(id.into())) };
    Target::Quota(Quota { entity, key: RATE.into() })
}

pub(crate) fn client(id: &str) -> Target {
    quota(None, Some(id))
}

pub(super) fn pool(broker: i32) -> Target {
    Target::Pool(Pool { broker, key: COPIERS.into() })
}

pub(super) fn order(partition: i32) -> Target {
    Target::Order(ReplicaOrder { topic: "orders".into(), partition })
}

/// Each is the chance, in a thousand, that it happens to one call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub lost_request: u32,
    pub lost_reply: u32,
    /// The caller gives up, and the write lands later.
    pub late_write: u32,
    /// The agent stands still for up to two leases.
    pub freeze: u32,
    pub crash: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Write {
    /// None for a person.
    pub by: Option<usize>,
    pub at: u64,
    pub target: Target,
    pub value: Value,
    /// When the cluster was as its writer last saw it.
    pub saw: u64,
    /// Its writer's last call to the lease topic had failed.
    pub lacks_topic: bool,
}

#[derive(Default)]
pub(super) struct Host {
    pub wake: u64,
    pub skew: i64,
    pub disk: SimulatedDisk,
    pub cut_from_topic: bool,
    pub lacks_topic: bool,
    pub lost_the_leader: bool,
    pub saw: BTreeMap<Target, u64>,
    pub avoids_own_broker: bool,
}

#[derive(Default)]
pub(super) struct World {
    pub now: u64,
    pub rng: fastrand::Rng,
    pub faults: Faults,
    /// How many requests the brokers have served.
    pub calls: usize,
    /// How long a broker shows the old value.
    pub staleness: u64,
    pub hosts: [Host; 3],
    pub writes: Vec<Write>,
    /// Where each target is in `writes`.
    pub places: BTreeMap<Target, Vec<usize>>,
    /// The brokers that serve clients, beside each agent's own.
    pub brokers: Vec<i32>,
    /// What the clients of each host's broker send in all, if not the usual.
    pub traffic: [Option<u64>; 3],
    /// `None` if the topics' settings cannot be read.
    pub largest_batch: Option<u64>,
    pub leaders: BTreeMap<i32, i32>,
    pub out_of_sync: Option<i32>,
    pub moving: Vec<i32>,
    pub cluster_default: Option<u64>,
    pub controller_down: bool,
    pub refusal: Option<Error>,
    /// A person's write, which lands just after the next of an agent.
    pub racing_edit: Option<(Target, Value)>,
    pub topic: Option<Fetched>,
    /// Of writes that were sent without being logged, or journalled, first.
    pub violations: Vec<String>,
    pub late: Vec<(u64, Late)>,
    pub orders: Topic,
    pub transactions: Transactions,
}

pub(super) enum Late {
    Write(Write),
    Batch(Vec<Write>),
    Marker(OpenTransaction),
    Record(Vec<u8>),
}

/// What is set at one moment. It borrows, since a schedule looks at the values thousands of times.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    world: &'a World,
    at: u64,
}

impl<'a> Values<'a> {
    pub(super) fn get(self, target: &Target) -> Option<&'a Value> {
        self.latest(self.world.places.get(target)?)
    }

    pub(super) fn contains_key(self, target: &Target) -> bool {
        self.get(target).is_some()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = (&'a Target, &'a Value)> {
        let places = self.world.places.iter();
        places.filter_map(move |(target, places)| Some((target, self.latest(places)?)))
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'a Target> {
        self.iter().map(|(target, _)| target)
    }

    fn latest(self, places: &[usize]) -> Option<&'a Value> {
        let mut writes = places.iter().rev().map(|&place| &self.world.writes[place]);
        let write = writes.find(|write| write.at <= self.at)?;
        Some(&write.value).filter(|value| **value != Value::Unset)
    }
}

impl World {
    pub(super) fn values(&self, at: u64) -> Values<'_> {
        Values { world: self, at }
    }

    fn note(&mut self, write: Write) {
        self.places.entry(write.target.clone()).or_default().push(self.writes.len());
        self.writes.push(write);
    }

    pub(super) fn edit(&mut self, target: Target, value: Value) {
        self.note(Write {
            by: None,
            at: self.now,
            target,
            value,
            saw: self.now,
            lacks_topic: false,
        });
    }

    pub(super) fn advance(&mut self, to: u64) {
        if self.late.iter().any(|(at, _)| *at <= to) {
            self.late.sort_by_key(|(at, _)| *at);
            for (at, late) in Vec::from_iter(self.late.extract_if(.., |(at, _)| *at <= to)) {
                self.now = at;
                let _ = self.land(late);
            }
        }
        self.now = to;
    }

    /// As when the topic's leader loses what it had not flushed. An agent's next call may fail.
    pub(super) fn truncate(&mut self, count: usize) {
        let Some(topic) = &mut self.topic else { return };
        topic.records.truncate(topic.records.len().saturating_sub(count));
        topic.end = topic.start + topic.records.len() as i64;
        self.hosts.iter_mut().for_each(|host| host.lost_the_leader = self.rng.bool());
    }

    pub(super) fn chance(&mut self, in_a_thousand: u32) -> bool {
        self.rng.u32(..1000) < in_a_thousand
    }

    pub(super) fn land(&mut self, late: Late) -> Result<i64> {
        match late {
            Late::Write(write) => {
                self.note(Write { at: self.now, ..write });
                self.racing_edit
                    .take()
                    .into_iter()
                    .for_each(|(target, value)| self.edit(target, value));
                Ok(0)
            }
            Late::Batch(writes) => {
                for write in writes {
                    self.note(Write { at: self.now, ..write });
                }
                Ok(0)
            }
            Late::Marker(marker) => self.transactions.at(self.now).write_marker(marker).map(|()| 0),
            Late::Record(value) => {
                let (at, topic) = (
                    WallTime::from_millis(EPOCH + self.now),
                    self.topic.as_mut().ok_or_else(silence)?,
                );
                topic.records.push(Record { offset: topic.end, at, key: Vec::new(), value });
                topic.end += 1;
                Ok(topic.end - 1)
            }
        }
    }

    pub(super) fn shown(&self) -> Values<'_> {
        self.values(self.now.saturating_sub(self.staleness))
    }
}

pub(super) fn silence() -> Error {
    Error::Unreachable { broker: "the broker".into(), cause: "simulated".into() }
}
