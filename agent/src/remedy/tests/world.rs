//! A cluster of three brokers, and all that can go wrong between it and an agent.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    future::{pending, poll_fn},
    io,
    rc::Rc,
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use crate::{
    kafka::{
        Address, Entity, Error, Fetched, Name, Partition, PartitionId, Quotas, Record, Result,
        Setting, Source,
    },
    remedy::{
        Cluster, Journal, Terms,
        journal::Disk,
        levers::FETCH_RATE,
        target::{Target, Value},
    },
    series::Timestamp,
};

pub(super) const RATE: &str = "producer_byte_rate";
pub(super) const COPIERS: &str = "remote.log.manager.copier.thread.pool.size";
pub(super) const LEASE: u64 = 30_000;
const EPOCH: u64 = 1_800_000_000_000;

pub(super) fn quota(user: Option<Name>, client: Option<&str>) -> Target {
    let entity = Entity { user, client_id: client.map(|id| Name::Exact(id.into())) };
    Target::Quota { entity, key: RATE.into() }
}

pub(in crate::remedy) fn client(id: &str) -> Target {
    quota(None, Some(id))
}

pub(super) fn pool(broker: i32) -> Target {
    Target::Pool { broker, key: COPIERS.into() }
}

pub(super) fn order(partition: i32) -> Target {
    Target::Order { topic: "orders".into(), partition }
}

/// Each is the chance, in a thousand, that it befalls one call.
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
}

#[derive(Default)]
pub(super) struct Host {
    pub wake: u64,
    pub skew: i64,
    pub drive: Drive,
    pub cut_from_topic: bool,
    lost_the_leader: bool,
    saw: BTreeMap<Target, u64>,
}

#[derive(Default)]
pub(super) struct World {
    pub now: u64,
    pub rng: fastrand::Rng,
    pub faults: Faults,
    /// How long a broker shows the old value.
    pub staleness: u64,
    pub hosts: [Host; 3],
    pub writes: Vec<Write>,
    pub leaders: BTreeMap<i32, i32>,
    pub out_of_sync: Option<i32>,
    pub moving: Vec<i32>,
    pub cluster_default: Option<u64>,
    pub controller_down: bool,
    pub refusal: Option<Error>,
    /// A person's write, which lands just after the next of an agent.
    pub ambush: Option<(Target, Value)>,
    pub topic: Option<Fetched>,
    /// Of writes that were sent without being logged, or journalled, first.
    pub breaches: Vec<String>,
    late: Vec<(u64, Late)>,
}

enum Late {
    Write(Write),
    Record(Vec<u8>),
}

impl World {
    pub(super) fn values(&self, at: u64) -> BTreeMap<Target, Value> {
        let landed = self.writes.iter().filter(|write| write.at <= at);
        let mut values = BTreeMap::new();
        values.extend(landed.map(|write| (&write.target, &write.value)));
        values.retain(|_, value| **value != Value::Unset);
        values.into_iter().map(|(target, value)| (target.clone(), value.clone())).collect()
    }

    pub(super) fn edit(&mut self, target: Target, value: Value) {
        self.writes.push(Write { by: None, at: self.now, target, value, saw: self.now });
    }

    pub(super) fn advance(&mut self, to: u64) {
        self.late.sort_by_key(|(at, _)| *at);
        for (at, late) in Vec::from_iter(self.late.extract_if(.., |(at, _)| *at <= to)) {
            self.now = at;
            let _ = self.land(late);
        }
        self.now = to;
    }

    /// As when the topic's leader loses what it had not flushed. Each agent's next call fails.
    pub(super) fn truncate(&mut self, count: usize) {
        let Some(topic) = &mut self.topic else { return };
        topic.records.truncate(topic.records.len().saturating_sub(count));
        topic.end = topic.start + topic.records.len() as i64;
        self.hosts.iter_mut().for_each(|host| host.lost_the_leader = true);
    }

    pub(super) fn chance(&mut self, in_a_thousand: u32) -> bool {
        self.rng.u32(..1000) < in_a_thousand
    }

    fn land(&mut self, late: Late) -> Result<i64> {
        match late {
            Late::Write(write) => {
                self.writes.push(Write { at: self.now, ..write });
                self.ambush.take().into_iter().for_each(|(target, value)| self.edit(target, value));
                Ok(0)
            }
            Late::Record(value) => {
                let (at, topic) = (
                    Timestamp::from_millis(EPOCH + self.now),
                    self.topic.as_mut().ok_or_else(silence)?,
                );
                topic.records.push(Record { offset: topic.end, at, value });
                topic.end += 1;
                Ok(topic.end - 1)
            }
        }
    }

    fn shown(&self) -> BTreeMap<Target, Value> {
        self.values(self.now.saturating_sub(self.staleness))
    }
}

fn silence() -> Error {
    Error::Unreachable { broker: "the broker".into(), cause: "simulated".into() }
}

/// A host's disk. Once its host has crashed, it takes nothing more.
#[derive(Clone, Default)]
pub(in crate::remedy) struct Drive(pub Arc<Mutex<Platter>>);

#[derive(Default)]
pub(in crate::remedy) struct Platter {
    pub bytes: Vec<u8>,
    /// After this many more bytes, the power fails.
    pub tears_after: Option<usize>,
    pub has_crashed: bool,
    pub is_failing: bool,
}

impl Drive {
    pub(in crate::remedy) fn blank(size: usize, instance: u32) -> Self {
        let bytes = Journal::blank(size, instance);
        Self(Arc::new(Mutex::new(Platter { bytes, ..Platter::default() })))
    }

    pub(in crate::remedy) fn platter(&self) -> std::sync::MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    pub(in crate::remedy) fn open(&self) -> Journal {
        Journal::on(Box::new(self.clone()), "the journal")
    }
}

impl Disk for Drive {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.platter().bytes.clone())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.platter();
        if platter.is_failing {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let room = if platter.has_crashed { 0 } else { platter.tears_after.unwrap_or(usize::MAX) };
        let length = bytes.len().min(room);
        platter.bytes[offset..][..length].copy_from_slice(&bytes[..length]);
        platter.has_crashed |= length < bytes.len();
        platter.tears_after = platter.tears_after.map(|left| left - length);
        Ok(())
    }
}

/// The cluster as one agent reaches it.
#[derive(Clone)]
pub(super) struct Link {
    pub world: Rc<RefCell<World>>,
    pub host: usize,
}

impl Link {
    pub(super) async fn rest(&self, millis: u64) {
        let until = self.world.borrow().now + millis;
        poll_fn(|_| {
            let mut world = self.world.borrow_mut();
            world.hosts[self.host].wake = until;
            if world.now >= until { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// One way of a call.
    async fn travel(&self, loss: fn(&Faults) -> u32) -> Result<()> {
        let (delay, is_lost) = {
            let world = &mut *self.world.borrow_mut();
            let (faults, drive) = (world.faults, world.hosts[self.host].drive.clone());
            drive.platter().has_crashed |= world.chance(faults.crash);
            let delay = if world.chance(faults.freeze) { 2 * LEASE } else { 20 };
            let has_crashed = drive.platter().has_crashed;
            (Some(world.rng.u64(1..=delay)).filter(|_| !has_crashed), world.chance(loss(&faults)))
        };
        match delay {
            Some(delay) => self.rest(delay).await,
            None => pending().await,
        }
        if is_lost { Err(silence()) } else { Ok(()) }
    }

    async fn call<T>(&self, serve: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.travel(|faults| faults.lost_request).await?;
        let reply = serve(&mut self.world.borrow_mut());
        self.travel(|faults| faults.lost_reply).await?;
        reply
    }

    async fn call_topic<T>(&self, serve: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.call(|world| {
            let host = &mut world.hosts[self.host];
            if std::mem::take(&mut host.lost_the_leader) || host.cut_from_topic {
                Err(silence())
            } else {
                serve(world)
            }
        })
        .await
    }

    async fn look<T>(
        &self,
        at: impl Fn(&Target) -> bool,
        read: impl FnOnce(&World) -> T,
    ) -> Result<T> {
        self.call(|world| {
            let saw = world.now.saturating_sub(world.staleness);
            let edited =
                world.writes.iter().filter(|write| write.by.is_none() && at(&write.target));
            let seen = Vec::from_iter(edited.map(|write| (write.target.clone(), saw)));
            world.hosts[self.host].saw.extend(seen);
            Ok(read(world))
        })
        .await
    }

    async fn write(&self, target: Target, value: Value) -> Result<()> {
        self.check_journal(&target, &value);
        self.call(|world| {
            world.refusal.clone().map_or(Ok(()), Err)?;
            if world.controller_down {
                return Err(silence());
            }
            let saw = world.hosts[self.host].saw.get(&target).copied().unwrap_or(0);
            deliver(world, Late::Write(Write { by: Some(self.host), at: 0, target, value, saw }))
                .map(drop)
        })
        .await
    }

    fn check_journal(&self, target: &Target, value: &Value) {
        let mut world = self.world.borrow_mut();
        let drive = world.hosts[self.host].drive.clone();
        let is_a_persons = *value == Value::Unset
            || world
                .writes
                .iter()
                .any(|it| it.by.is_none() && (&it.target, &it.value) == (target, value));
        if is_a_persons || drive.platter().has_crashed {
            return;
        }
        let journal = drive.open();
        let lease = journal.memory().lease(target);
        if !lease.is_some_and(|lease| lease.ours.contains(value) || lease.earlier == *value) {
            world
                .breaches
                .push(format!("host {} set {target} to {value} with no journal entry", self.host));
        }
    }
}

fn deliver(world: &mut World, late: Late) -> Result<i64> {
    if !world.chance(world.faults.late_write) {
        return world.land(late);
    }
    let at = world.now + world.rng.u64(1..LEASE / 3);
    world.late.push((at, late));
    Err(silence())
}

fn setting_target(broker: i32, key: &str) -> Target {
    if key == FETCH_RATE {
        Target::FetchLimit { broker }
    } else {
        Target::Pool { broker, key: key.into() }
    }
}

impl Cluster for Link {
    fn reconfigure(&mut self, _: &Terms) {}

    fn now(&self) -> Timestamp {
        let world = self.world.borrow();
        Timestamp::from_millis(
            (EPOCH + world.now).saturating_add_signed(world.hosts[self.host].skew),
        )
    }

    async fn sleep(&self, time: Duration) {
        self.rest(time.as_millis() as u64).await;
    }

    fn peers(&self) -> BTreeMap<i32, Address> {
        BTreeMap::new()
    }

    fn remember_peers(&self, _: &BTreeMap<i32, Address>) {}

    fn principal(&self) -> Option<String> {
        Some("agent".into())
    }

    async fn has_log(&self) -> Result<bool> {
        self.call_topic(|world| Ok(world.topic.is_some())).await
    }

    async fn create_log(&self, _: Option<i32>) -> Result<()> {
        self.call_topic(|world| {
            let topic_id = world.rng.u128(..);
            world.topic.get_or_insert(Fetched { topic_id, start: 0, end: 0, records: Vec::new() });
            Ok(())
        })
        .await
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched> {
        self.call_topic(|world| {
            let topic = world.topic.as_ref().ok_or_else(silence)?;
            let skipped =
                usize::try_from(from.unwrap_or(topic.start) - topic.start).unwrap_or(usize::MAX);
            let records = topic.records.iter().skip(skipped).cloned().collect();
            Ok(Fetched { records, ..*topic })
        })
        .await
    }

    async fn append(&self, record: &[u8]) -> Result<i64> {
        self.call_topic(|world| deliver(world, Late::Record(record.into()))).await
    }

    async fn trim(&self, before: i64) -> Result<()> {
        self.call_topic(|world| {
            let topic = world.topic.as_mut().filter(|it| before <= it.end).ok_or_else(silence)?;
            topic.records.retain(|record| record.offset >= before);
            topic.start = topic.start.max(before);
            Ok(())
        })
        .await
    }

    async fn quotas(&self) -> Result<Quotas> {
        let quota = |(target, value): (Target, Value)| match target {
            Target::Quota { entity, key } => Some((entity, key, value.number()? as f64)),
            _ => None,
        };
        let read = |world: &World| {
            let mut quotas = Quotas::new();
            for (entity, key, limit) in world.shown().into_iter().filter_map(quota) {
                quotas.entry(entity).or_default().insert(key, limit);
            }
            quotas
        };
        self.look(|target| matches!(target, Target::Quota { .. }), read).await
    }

    async fn set_quota(&self, entity: &Entity, key: &str, value: Option<u64>) -> Result<()> {
        self.write(Target::Quota { entity: entity.clone(), key: key.into() }, value.into()).await
    }

    async fn setting(&self, broker: i32, key: &str) -> Result<Option<Vec<Setting>>> {
        let target = setting_target(broker, key);
        let built_in = match key {
            "quota.window.num" => 4,
            "quota.window.size.seconds" => 1,
            FETCH_RATE => i64::MAX as u64,
            _ => 10,
        };
        let read = |world: &World| {
            let own = world.shown().get(&target).and_then(Value::number);
            let default = world.cluster_default.filter(|_| key == COPIERS);
            let levels = [
                (Source::Broker, own),
                (Source::Cluster, default),
                (Source::BuiltIn, Some(built_in)),
            ];
            let level = |(source, value): (_, Option<u64>)| {
                Some(Setting { source, value: Some(value?.to_string()) })
            };
            Some(levels.into_iter().filter_map(level).collect())
        };
        self.look(|it| *it == target, read).await
    }

    async fn set_setting(&self, broker: i32, key: &str, value: Option<u64>) -> Result<()> {
        self.write(setting_target(broker, key), value.into()).await
    }

    async fn partitions(&self, _: &[&str]) -> Result<BTreeMap<PartitionId, Partition>> {
        let read = |world: &World| {
            let partition = |(target, value)| {
                let (Target::Order { topic, partition }, Value::Order(replicas)) = (target, value)
                else {
                    return None;
                };
                let isr =
                    replicas.iter().copied().filter(|&id| Some(id) != world.out_of_sync).collect();
                let leader = world.leaders.get(&partition).copied();
                Some((
                    PartitionId::new(topic, partition),
                    Partition { leader, replicas, isr, offline: Vec::new() },
                ))
            };
            world.shown().into_iter().filter_map(partition).collect()
        };
        self.look(Target::is_order, read).await
    }

    async fn moving(&self) -> Result<Vec<PartitionId>> {
        self.call(|world| {
            Ok(world.moving.iter().map(|&index| PartitionId::new("orders", index)).collect())
        })
        .await
    }

    async fn reorder(&self, partition: &PartitionId, replicas: &[i32]) -> Result<()> {
        self.write(Target::order(partition), Value::Order(replicas.into())).await
    }

    async fn elect(&self, partition: &PartitionId) -> Result<()> {
        self.call(|world| {
            if let Some(Value::Order(replicas)) =
                world.values(world.now).get(&Target::order(partition))
            {
                world.leaders.insert(partition.index, replicas[0]);
            }
            Ok(())
        })
        .await
    }
}
