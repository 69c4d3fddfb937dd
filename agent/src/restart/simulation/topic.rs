//! The topic, and all that can go wrong between it and an agent.

use std::{
    cell::RefCell,
    future::{pending, poll_fn},
    rc::Rc,
    task::Poll,
    time::Duration,
};

use super::{EPOCH, Host, World};
use crate::{
    kafka::{self, Fetched, Record},
    restart::{
        Answer, Gate,
        right::{Error, Rights, StopOp, StopRecord, StopTable, StopTopic},
    },
    series::WallTime,
};

/// Each number is the chance, in a thousand, that it happens to one call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub are_on: bool,
    pub loses_topic: bool,
    loss: u32,
    /// The caller gives up, and the record lands later.
    late_record: u32,
    /// The agent stands still for up to 20 seconds.
    freeze: u32,
    crash: u32,
}

#[derive(Default)]
pub(super) struct Topic {
    /// Its id and its records.
    log: Option<(u128, Vec<Record>)>,
    late: Vec<(u64, Vec<u8>)>,
    lost_at: Option<u64>,
    /// The next call of each of these hosts fails, as after a change of leader.
    lost_the_leader: u32,
    /// What all the records add up to.
    table: StopTable,
    /// Each right that the table accepted: its node, its id and its time.
    takes: Vec<(i32, WallTime, u64)>,
}

/// The cluster as one agent reaches it.
pub(super) struct Link {
    pub world: Rc<RefCell<World>>,
    pub host: usize,
}

impl Faults {
    pub(super) fn random(rng: &mut fastrand::Rng) -> Self {
        let are_on = rng.u8(..6) > 0;
        let mut chance = |most| if are_on && rng.bool() { rng.u32(..most) } else { 0 };
        let (loss, late_record, freeze, crash) = (chance(60), chance(250), chance(60), chance(15));
        Self { are_on, loses_topic: are_on && rng.u8(..4) == 0, loss, late_record, freeze, crash }
    }
}

impl Topic {
    pub(super) fn table(&self) -> &StopTable {
        &self.table
    }

    pub(super) fn holders(&self, now: u64) -> impl Iterator<Item = (i32, WallTime)> {
        self.table.held(WallTime::from_millis(EPOCH + now))
    }

    /// Whether the right was recorded before `time`, and still is.
    pub(super) fn had(&self, node: i32, id: WallTime, time: u64) -> bool {
        self.takes.iter().any(|take| (take.0, take.1) == (node, id) && take.2 < time)
    }

    pub(super) fn taken_at(&self, node: i32, id: WallTime) -> Option<u64> {
        self.takes.iter().find(|take| (take.0, take.1) == (node, id)).map(|take| take.2)
    }

    /// A renewal rests on a record that may be older than the loss.
    pub(super) fn is_whole_since(&self, time: u64, is_renewal: bool) -> bool {
        self.lost_at.is_none_or(|at| at < time && !is_renewal)
    }

    pub(super) fn has_late_records(&self) -> bool {
        !self.late.is_empty()
    }

    /// It is deleted, or its leader loses what it had not flushed.
    pub(super) fn lose(&mut self, now: u64, rng: &mut fastrand::Rng) {
        let log = self.log.take().filter(|_| rng.bool());
        let late = std::mem::take(&mut self.late);
        *self = Self { late, lost_at: Some(now), lost_the_leader: rng.u32(..), ..Self::default() };
        let Some((id, mut records)) = log else { return };
        records.truncate(records.len().saturating_sub(rng.usize(..6)));
        self.log = Some((id, Vec::new()));
        for Record { at, value, .. } in records {
            let _ = self.land(at.as_millis() - EPOCH, value);
        }
    }

    /// Returns the record's offset, and whether the table accepted it.
    fn land(&mut self, now: u64, value: Vec<u8>) -> Result<(i64, bool), Error> {
        let (_, records) = self.log.as_mut().ok_or_else(silence)?;
        let (offset, at) = (records.len() as i64, WallTime::from_millis(EPOCH + now));
        let is_accepted = self.table.apply(at, &value);
        if let Ok(StopRecord { node, op: StopOp::Take { id, .. }, .. }) =
            serde_json::from_slice(&value)
            && is_accepted
        {
            self.takes.push((node, id, now));
        }
        records.push(Record { offset, at, key: Vec::new(), value });
        Ok((offset, is_accepted))
    }
}

impl World {
    pub(super) fn advance(&mut self, to: u64) {
        while self.topic.late.last().is_some_and(|(at, _)| *at <= to) {
            let (at, record) = self.topic.late.pop().unwrap();
            let _ = self.topic.land(at, record);
        }
        self.now = to;
    }

    fn chance(&mut self, in_a_thousand: u32) -> bool {
        self.rng.u32(..1000) < in_a_thousand
    }
}

impl Link {
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Host, u64) -> T) -> T {
        let world = &mut *self.world.borrow_mut();
        change(&mut world.hosts[self.host], world.now)
    }

    pub(super) async fn rest_until_ordered(&self, until: u64) {
        poll_fn(|_| {
            self.with(|host, now| {
                host.is_resting = now < until && host.command.is_none();
                host.wake = until;
                if host.is_resting { Poll::Pending } else { Poll::Ready(()) }
            })
        })
        .await;
    }

    pub(super) async fn check(&self, rights: Rights) -> Answer {
        let (gate, node) = (Gate::SafeToStop { except: Vec::new() }, self.host as i32 + 1);
        self.sleep(Duration::from_millis(300)).await;
        let answer =
            |world: &mut World| Ok(world.cluster.answer(&gate, [node].into(), &rights, world.now));
        self.call(answer).await.unwrap_or_else(Answer::unknown)
    }

    /// One way of a call.
    async fn travel(&self) -> Result<(), Error> {
        let (crashes, delay, is_lost) = {
            let world = &mut *self.world.borrow_mut();
            let Faults { crash, freeze, loss, .. } = world.faults;
            let longest = if world.chance(freeze) { 20_000 } else { 20 };
            (world.chance(crash), world.rng.u64(1..=longest), world.chance(loss))
        };
        if crashes {
            self.with(|host, _| host.has_crashed = true);
            pending::<()>().await;
        }
        self.sleep(Duration::from_millis(delay)).await;
        if is_lost { Err(silence()) } else { Ok(()) }
    }

    async fn call<T>(
        &self,
        serve: impl FnOnce(&mut World) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.travel().await?;
        let reply = {
            let world = &mut *self.world.borrow_mut();
            if world.hosts[self.host].is_cut_off { Err(silence()) } else { serve(world) }
        };
        self.travel().await?;
        reply
    }

    /// Only a request for records finds out that the leader has changed.
    async fn call_leader<T>(
        &self,
        serve: impl FnOnce(&mut World) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call(|world| {
            let lost_the_leader = world.topic.lost_the_leader & (1 << self.host) != 0;
            world.topic.lost_the_leader &= !(1 << self.host);
            if lost_the_leader { Err(silence()) } else { serve(world) }
        })
        .await
    }
}

impl StopTopic for Link {
    async fn exists(&self) -> Result<bool, Error> {
        self.call(|world| Ok(world.topic.log.is_some())).await
    }

    async fn prepare(&self) -> Result<(), Error> {
        self.call(|world| {
            world.topic.log.get_or_insert((world.rng.u128(..), Vec::new()));
            Ok(())
        })
        .await
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched, Error> {
        self.call_leader(|world| {
            let (topic_id, all) = world.topic.log.as_ref().ok_or_else(silence)?;
            let records = all.iter().skip(from.unwrap_or(0) as usize).cloned().collect();
            Ok(Fetched { topic_id: *topic_id, start: 0, end: all.len() as i64, records })
        })
        .await
    }

    async fn append(&self, record: &[u8]) -> Result<i64, Error> {
        self.call_leader(|world| {
            if world.chance(world.faults.late_record) {
                world.topic.late.push((world.now + world.rng.u64(1..10_000), record.into()));
                world.topic.late.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
                return Err(silence());
            }
            let (offset, is_accepted) = world.topic.land(world.now, record.into())?;
            world.tally.lost_races += u64::from(!is_accepted);
            Ok(offset)
        })
        .await
    }

    async fn sleep(&self, time: Duration) {
        let until = self.world.borrow().now + time.as_millis() as u64;
        poll_fn(|_| {
            self.with(|host, now| {
                host.wake = until;
                if now >= until { Poll::Ready(()) } else { Poll::Pending }
            })
        })
        .await;
    }
}

fn silence() -> Error {
    kafka::Error::Unreachable { broker: String::new(), cause: String::new() }.into()
}
