use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    future::{pending, poll_fn},
    rc::Rc,
    task::Poll,
    time::Duration,
};

use super::world::{COPIERS, EPOCH, Faults, Host, LEASE, Late, World, Write, silence};
use crate::{
    kafka::{
        Client, Entity, Fetched, Partition, PartitionId, Quotas, Result, Setting, SettingSource,
    },
    remedy::{
        Cluster, ReconcilerConfig,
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
            let Host { saw, lacks_topic, .. } = &world.hosts[self.host];
            let (saw, lacks_topic) = (saw.get(&target).copied().unwrap_or(0), *lacks_topic);
            deliver(
                world,
                Late::Write(Write { by: Some(self.host), at: 0, target, value, saw, lacks_topic }),
            )
            .map(drop)
        })
        .await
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
        self.write(setting_target(broker, key), value.into()).await
    }

    async fn partitions(&self, _: &[&str]) -> Result<BTreeMap<PartitionId, Partition>> {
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
}
