use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    future::{pending, poll_fn},
    rc::Rc,
    task::Poll,
    time::Duration,
};

use super::{
    topic::{self, retention},
    world::{COPIERS, EPOCH, Faults, Host, LEASE, Late, World, Write, silence},
};
use crate::{
    kafka::{
        Client, Commits, Entity, Fetched, KnownProducer, LogDir, Offset, Offsets, OpenTransaction,
        Partition, PartitionId, Quotas, Result, Setting, SettingSource, Settings,
        TRANSACTION_STATE,
    },
    remedy::{
        Cluster, ReconcilerConfig,
        cluster::ByTopic,
        kinds::clear_throttle::{LISTS, RATES},
        kinds::limit_remote_fetch::FETCH_RATE,
        kinds::limit_remote_fetch::FetchLimit,
        kinds::resize_pool::Pool,
        target::quota::Quota,
        target::replica_order::ReplicaOrder,
        target::{Target, Value},
    },
    series::Timestamp,
};

/// The cluster as one agent reaches it.
#[derive(Clone)]
pub(super) struct SimulatedCluster {
    pub world: Rc<RefCell<World>>,
    pub host: usize,
}

impl SimulatedCluster {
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
            let faults = world.faults;
            let crashes = world.chance(faults.crash);
            let delay = if world.chance(faults.freeze) { 2 * LEASE } else { 20 };
            let has_crashed = {
                let mut disk = world.hosts[self.host].disk.state();
                disk.has_crashed |= crashes;
                disk.has_crashed
            };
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
        self.world.borrow_mut().calls += 1;
        let reply = serve(&mut self.world.borrow_mut());
        self.travel(|faults| faults.lost_reply).await?;
        reply
    }

    async fn call_topic<T>(&self, serve: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let serve = |world: &mut World| {
            let host = &mut world.hosts[self.host];
            let is_cut = std::mem::take(&mut host.lost_the_leader) || host.cut_from_topic;
            if is_cut { Err(silence()) } else { serve(world) }
        };
        let reply = self.call(serve).await;
        self.world.borrow_mut().hosts[self.host].lacks_topic = reply.is_err();
        reply
    }

    async fn look<T>(
        &self,
        at: impl Fn(&Target) -> bool,
        read: impl FnOnce(&World) -> T,
    ) -> Result<T> {
        self.call(|world| {
            let saw = world.now.saturating_sub(world.staleness);
            let seen = &mut world.hosts[self.host].saw;
            for write in world.writes.iter().filter(|it| it.by.is_none() && at(&it.target)) {
                if let Some(seen) = seen.get_mut(&write.target) {
                    *seen = saw;
                } else {
                    seen.insert(write.target.clone(), saw);
                }
            }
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
            topic::check_undo(world, &target, &value);
            let write = self.as_write(world, target, value);
            deliver(world, Late::Write(write)).map(drop)
        })
        .await
    }

    fn as_write(&self, world: &World, target: Target, value: Value) -> Write {
        let Host { saw, lacks_topic, .. } = &world.hosts[self.host];
        let (saw, lacks_topic) = (saw.get(&target).copied().unwrap_or(0), *lacks_topic);
        Write { by: Some(self.host), at: 0, target, value, saw, lacks_topic }
    }

    /// Each order that is not an undo must be in a batch that the journal holds.
    fn check_journal_for_batch(&self, orders: &[(PartitionId, Vec<i32>)]) {
        let mut world = self.world.borrow_mut();
        let disk = world.hosts[self.host].disk.clone();
        let is_undo = |(id, replicas): &(PartitionId, Vec<i32>)| {
            let edits = world.places[&ReplicaOrder::of(id)].iter().map(|&it| &world.writes[it]);
            edits.filter(|it| it.by.is_none()).any(|it| it.value == Value::Order(replicas.clone()))
        };
        if disk.state().has_crashed || orders.iter().all(is_undo) {
            return;
        }
        let journal = disk.open();
        let batches = journal.state().leases.iter().flat_map(|(target, _)| target.partitions());
        let journalled = BTreeSet::from_iter(batches);
        if let Some((id, _)) = orders.iter().find(|(id, _)| !journalled.contains(id)) {
            world.violations.push(format!("host {} demoted {id} with no journal entry", self.host));
        }
    }

    fn check_journal(&self, target: &Target, value: &Value) {
        let mut world = self.world.borrow_mut();
        let disk = world.hosts[self.host].disk.clone();
        let is_a_persons = *value == Value::Unset
            || world
                .writes
                .iter()
                .any(|it| it.by.is_none() && (&it.target, &it.value) == (target, value));
        if is_a_persons || disk.state().has_crashed {
            return;
        }
        let lease = disk.lease(target);
        if !lease
            .is_some_and(|lease| lease.written_values.contains(value) || lease.original == *value)
        {
            world
                .violations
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
        Target::FetchLimit(FetchLimit { broker })
    } else {
        Target::Pool(Pool { broker, key: key.into() })
    }
}

impl Cluster for SimulatedCluster {
    fn reconfigure(&mut self, _: &ReconcilerConfig) {}

    fn now(&self) -> Timestamp {
        let world = self.world.borrow();
        Timestamp::from_millis(
            (EPOCH + world.now).saturating_add_signed(world.hosts[self.host].skew),
        )
    }

    async fn sleep(&self, time: Duration) {
        self.rest(time.as_millis() as u64).await;
    }

    fn client(&self) -> Result<&Client> {
        Err(silence())
    }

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

    async fn live_brokers(&self) -> Result<BTreeSet<i32>> {
        let own = self.host as i32 + 1;
        self.call(|world| Ok(world.brokers.iter().copied().chain([own]).collect())).await
    }

    async fn largest_batch(&self) -> Result<u64> {
        self.call(|world| world.largest_batch.ok_or_else(silence)).await
    }

    async fn quotas(&self) -> Result<Quotas> {
        let quota = |(target, value): (&Target, &Value)| match target {
            Target::Quota(quota) => Some((quota.clone(), value.number()? as f64)),
            _ => None,
        };
        let read = |world: &World| {
            let mut quotas = Quotas::new();
            for (Quota { entity, key }, limit) in world.shown().iter().filter_map(quota) {
                quotas.entry(entity).or_default().insert(key, limit);
            }
            quotas
        };
        self.look(|target| matches!(target, Target::Quota(_)), read).await
    }

    async fn set_quota(&self, entity: &Entity, key: &str, value: Option<u64>) -> Result<()> {
        self.write(Target::Quota(Quota { entity: entity.clone(), key: key.into() }), value.into())
            .await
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
                (SettingSource::Broker, own),
                (SettingSource::Cluster, default),
                (SettingSource::BuiltIn, Some(built_in)),
            ];
            let level = |(source, value): (_, Option<u64>)| {
                Some(Setting { source, value: Some(value?.to_string()) })
            };
            Some(levels.into_iter().filter_map(level).collect())
        };
        self.look(|it| *it == target, read).await
    }

    async fn set_setting(&self, broker: i32, key: &str, value: Option<u64>) -> Result<()> {
        if let Some(key) = RATES.into_iter().find(|rate| *rate == key) {
            let delete = |world: &mut World| Ok(world.orders.rates.remove(&(broker, key)));
            return self.call(delete).await.map(drop);
        }
        self.write(setting_target(broker, key), value.into()).await
    }

    async fn partitions(&self, topics: &[&str]) -> Result<BTreeMap<PartitionId, Partition>> {
        if topics == [TRANSACTION_STATE] {
            let own = self.host as i32 + 1;
            return self.call(|world| Ok(world.transactions.at(world.now).state_topic(own))).await;
        }
        let read = |world: &World| {
            let partition = |(target, value): (&Target, &Value)| {
                let (Target::Order(ReplicaOrder { topic, partition }), Value::Order(replicas)) =
                    (target, value)
                else {
                    return None;
                };
                let isr =
                    replicas.iter().copied().filter(|&id| Some(id) != world.out_of_sync).collect();
                let leader = world.leaders.get(partition).copied();
                Some((
                    PartitionId::new(topic.as_str(), *partition),
                    Partition { leader, replicas: replicas.clone(), isr, offline: Vec::new() },
                ))
            };
            world.shown().iter().filter_map(partition).collect()
        };
        self.look(|it| it.as_order().is_some(), read).await
    }

    async fn moving(&self) -> Result<Vec<PartitionId>> {
        self.call(|world| {
            Ok(world.moving.iter().map(|&index| PartitionId::new("orders", index)).collect())
        })
        .await
    }

    async fn reorder(&self, partition: &PartitionId, replicas: &[i32]) -> Result<()> {
        self.write(ReplicaOrder::of(partition), Value::Order(replicas.into())).await
    }

    async fn elect(&self, partition: &PartitionId) -> Result<()> {
        self.call(|world| {
            if let Some(Value::Order(replicas)) =
                world.values(world.now).get(&ReplicaOrder::of(partition)).cloned()
            {
                world.leaders.insert(partition.index, replicas[0]);
            }
            Ok(())
        })
        .await
    }

    fn avoid_own_broker(&self, avoids: bool) {
        self.world.borrow_mut().hosts[self.host].avoids_own_broker = avoids;
    }

    async fn all_partitions(&self) -> Result<BTreeMap<PartitionId, Partition>> {
        self.partitions(&[]).await
    }

    async fn reorder_all(&self, orders: &[(PartitionId, Vec<i32>)]) -> Result<()> {
        self.check_journal_for_batch(orders);
        self.call(|world| {
            world.refusal.clone().map_or(Ok(()), Err)?;
            if world.controller_down {
                return Err(silence());
            }
            let writes = orders.iter().map(|(id, replicas)| {
                self.as_write(world, ReplicaOrder::of(id), Value::Order(replicas.clone()))
            });
            let batch = Late::Batch(writes.collect());
            deliver(world, batch).map(drop)
        })
        .await
    }

    async fn elect_all(&self, partitions: &[PartitionId]) -> Result<()> {
        self.call(|world| {
            for id in partitions {
                if let Some(Value::Order(replicas)) =
                    world.values(world.now).get(&ReplicaOrder::of(id)).cloned()
                    && Some(replicas[0]) != world.out_of_sync
                {
                    world.leaders.insert(id.index, replicas[0]);
                }
            }
            Ok(())
        })
        .await
    }

    async fn topic_settings(&self, _: &[&str], keys: &[&str]) -> Result<ByTopic<Settings>> {
        let is_asked = |it: &Target| it.as_retention().is_some_and(|it| keys == [it.limit.key()]);
        self.look(is_asked, |world| topic::settings(world, keys)).await
    }

    async fn set_topic_settings(&self, _: &[&str], to: &[(&str, Option<&str>)]) -> Result<()> {
        let (key, value) = to[0];
        if LISTS.contains(&key) {
            return self.call(topic::delete_lists).await;
        }
        let value = value.map(|text| text.parse().unwrap_or(u64::MAX));
        self.write(retention(key), value.into()).await
    }

    async fn broker_settings(&self, broker: i32, _: &[&str]) -> Result<Settings> {
        self.call(|world| Ok(world.orders.broker_settings(broker))).await
    }

    async fn log_dirs(&self, broker: i32, partitions: &[PartitionId]) -> Result<Vec<LogDir>> {
        self.call(|world| world.orders.log_dirs(broker, partitions)).await
    }

    async fn commits(&self, group: &str) -> Result<Commits> {
        self.call(|world| world.orders.commits(group)).await
    }

    async fn offsets(&self, _: i32, which: Offset, of: &[PartitionId]) -> Result<Offsets> {
        self.call(|_| Ok(topic::offsets(which, of))).await
    }

    async fn open_transaction(&self, _: &PartitionId, at: i64) -> Result<Option<OpenTransaction>> {
        self.call(|world| Ok(world.transactions.at(world.now).open_at(at))).await
    }

    async fn may_see_all_transactions(&self) -> Result<bool> {
        self.call(|world| Ok(world.transactions.seems_visible())).await
    }

    async fn coordinated_by(&self, broker: i32) -> Result<BTreeSet<i32>> {
        self.call(|world| Ok(world.transactions.at(world.now).coordinated_by(broker))).await
    }

    async fn known_producer(&self, broker: i32, _: i64) -> Result<Option<KnownProducer>> {
        self.call(|world| Ok(world.transactions.at(world.now).known_to(broker))).await
    }

    async fn abort(&self, _: &PartitionId, open: &OpenTransaction) -> Result<()> {
        self.call(|world| {
            world.transactions.markers += 1;
            if let Some(delay) = world.transactions.marker_delay {
                world.late.push((world.now + delay, Late::Marker(*open)));
                return Err(silence());
            }
            deliver(world, Late::Marker(*open)).map(drop)
        })
        .await
    }
}
