//! Operators, brokers and agents around the real keeper, table and check, on simulated time.
//!
//! The schedules of `remedy/tests/schedules.rs` drive it. Whether a grant was safe is judged from
//! what the operators were told and what the brokers did, and not from the table.

mod cluster;
mod topic;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use cluster::{BrokerState, Cluster};
use topic::{Faults, Link, Topic};

use super::{
    Gate,
    right::{Application, Keeper, Outcome, StopTopic},
};
use crate::{
    model::{Health, Maintenance},
    series::{Timestamp, WallTime},
};

const EPOCH: u64 = 1_800_000_000_000;
const INTERVAL: u64 = 10_000;

/// How often the schedules reached each case, which shows that they still test something.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    granted: u64,
    granted_beside_another: u64,
    refused: u64,
    lost_races: u64,
    forced: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        self.granted += other.granted;
        self.granted_beside_another += other.granted_beside_another;
        self.refused += other.refused;
        self.lost_races += other.lost_races;
        self.forced += other.forced;
    }

    pub(crate) fn has_every_case(&self) -> bool {
        ![self.granted_beside_another, self.refused, self.lost_races, self.forced].contains(&0)
    }
}

#[derive(Clone, Copy, Debug)]
enum Command {
    Start { length: u64, force: bool },
    End,
}

/// An operator was told that the node may stop.
#[derive(Clone, Copy, Debug)]
struct Permit {
    id: WallTime,
    until: u64,
    /// It passed the check, and the topic has not been lost since it was asked for.
    is_binding: bool,
}

#[derive(Default)]
struct Host {
    wake: u64,
    skew: i64,
    has_crashed: bool,
    is_cut_off: bool,
    is_resting: bool,
    command: Option<Command>,
    /// What `alerts.json` holds.
    maintenance: Option<Maintenance>,
    permit: Option<Permit>,
    /// The agent knows these to be out of use: ended ones, and failed ones until it restarts.
    ended: Vec<WallTime>,
    failed: Vec<WallTime>,
}

struct World {
    now: u64,
    rng: fastrand::Rng,
    faults: Faults,
    cluster: Cluster,
    topic: Topic,
    hosts: Vec<Host>,
    tally: Tally,
    violations: Vec<String>,
}

pub(crate) struct Stops {
    world: Rc<RefCell<World>>,
    agents: Vec<Option<Pin<Box<dyn Future<Output = ()>>>>>,
}

impl Stops {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (cluster, faults) = (Cluster::random(&mut rng), Faults::random(&mut rng));
        let mut skew = || rng.i64(-3_600_000..3_600_000) * i64::from(rng.bool());
        let hosts = Vec::from_iter(cluster.ids().map(|_| Host { skew: skew(), ..Host::default() }));
        let agents = hosts.iter().map(|_| None).collect();
        let (topic, tally) = (Topic::default(), Tally::default());
        let world =
            World { now: 0, rng, faults, cluster, topic, hosts, tally, violations: Vec::new() };
        let mut stops = Self { world: Rc::new(RefCell::new(world)), agents };
        stops.start_agents();
        stops
    }

    /// Some broker that is out of sync, if any is.
    pub(crate) fn away(&self) -> Option<i32> {
        let cluster = &self.world.borrow().cluster;
        cluster.ids().find(|&id| cluster.broker(id).away_since.is_some())
    }

    pub(crate) fn kill_agent(&mut self, host: usize) {
        self.agents[host] = None;
    }

    pub(crate) fn take_random_step(&mut self) {
        let mut guard = self.world.borrow_mut();
        let world = &mut *guard;
        let (now, host) = (world.now, world.rng.usize(..world.hosts.len()));
        match world.rng.u8(..32) {
            0..4 => world.ask_to_stop(host),
            4..6 => {
                let other = world.rng.usize(..world.hosts.len());
                world.ask_to_stop(host);
                world.ask_to_stop(other);
            }
            6..10 => {
                let has_begun =
                    |host: &&mut Host| host.maintenance.is_some_and(|it| it.ended.is_none());
                if let Some(host) = world.hosts.iter_mut().skip(host / 2).find(has_begun) {
                    host.order(Command::End, now);
                }
            }
            10..16 => {
                for (id, host) in (1..).zip(&world.hosts) {
                    if let Some(permit) = host.permit.filter(|permit| now < permit.until)
                        && world.rng.bool()
                    {
                        world.cluster.stop(id, now, permit.is_binding, world.rng.u64(..9_000));
                    }
                }
            }
            16 => world.cluster.stop(host as i32 + 1, now, false, 9_000),
            17..24 => world.cluster.recover(&mut world.rng),
            24 if world.faults.are_on => world.hosts[host].is_cut_off = world.rng.bool(),
            25 if world.faults.loses_topic => world.lose_topic(),
            26 => world.check_rack(),
            _ => {
                drop(guard);
                self.start_agents();
            }
        }
    }

    pub(crate) fn run(&mut self, seconds: u64) {
        let end = self.world.borrow().now + seconds * 1000;
        loop {
            let mut world = self.world.borrow_mut();
            let running = (0..self.agents.len()).filter(|&host| self.agents[host].is_some());
            let next = running.map(|host| (world.hosts[host].wake, host)).min();
            let Some((wake, host)) = next.filter(|(wake, _)| *wake <= end) else {
                return world.advance(end);
            };
            world.advance(wake);
            drop(world);
            let agent = self.agents[host].as_mut().unwrap();
            let _ = agent.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if self.world.borrow().hosts[host].has_crashed {
                self.kill_agent(host);
            }
        }
    }

    /// Ends every fault, and checks that the topic comes to agree with the agents by itself.
    pub(crate) fn finish(&mut self) -> Result<Tally, String> {
        {
            let world = &mut *self.world.borrow_mut();
            world.faults = Faults::default();
            world.hosts.iter_mut().for_each(|host| host.is_cut_off = false);
        }
        self.start_agents();
        self.settle();
        self.run(2 * INTERVAL / 1000 + 1);
        self.world.borrow().check_records()?;

        let count = self.agents.len();
        for host in 0..count {
            let world = &mut *self.world.borrow_mut();
            if world.topic.holders(world.now).any(|(node, _)| node == host as i32 + 1) {
                world.hosts[host].order(Command::End, world.now);
            }
            world.cluster.heal();
        }
        self.settle();
        let granted = {
            let world = &mut *self.world.borrow_mut();
            if let Some(left) = world.topic.holders(world.now).next() {
                return Err(format!("the right {left:?} outlives `maintenance end`"));
            }
            let host = world.rng.usize(..count);
            world.hosts[host].order(Command::Start { length: 1000, force: false }, world.now);
            world.tally
        };
        self.settle();
        let world = self.world.borrow();
        if world.tally.granted == granted.granted {
            return Err("no right is granted in a healthy cluster with no holder".into());
        }
        world.violations.first().cloned().map_or(Ok(granted), Err)
    }

    fn settle(&mut self) {
        let is_busy = |world: &World| {
            world.topic.has_late_records()
                || world.hosts.iter().any(|host| !host.is_resting || host.command.is_some())
        };
        while is_busy(&self.world.borrow()) {
            self.run(1);
        }
    }

    fn start_agents(&mut self) {
        for (index, agent) in self.agents.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
            let world = &mut *self.world.borrow_mut();
            let host = &mut world.hosts[index];
            // A command that finds no agent fails.
            (host.wake, host.has_crashed, host.command) = (world.now + 1, false, None);
            host.is_resting = false;
            host.failed.clear();
            *agent = Some(Box::pin(agent_of(Link { world: self.world.clone(), host: index })));
        }
    }
}

impl Host {
    fn clock(&self, now: u64) -> Timestamp {
        Timestamp::from_millis((EPOCH + now).saturating_add_signed(self.skew))
    }

    fn order(&mut self, command: Command, now: u64) {
        self.command = Some(command);
        if self.is_resting {
            self.wake = now;
        }
    }
}

impl World {
    fn ask_to_stop(&mut self, host: usize) {
        let length = [3_000, 10_000, 30_000, 600_000][self.rng.usize(..4)];
        let force = self.rng.u8(..10) == 0;
        self.hosts[host].order(Command::Start { length, force }, self.now);
    }

    fn lose_topic(&mut self) {
        self.topic.lose(self.now, &mut self.rng);
        self.cluster.forget_permits();
        for permit in self.hosts.iter_mut().filter_map(|host| host.permit.as_mut()) {
            permit.is_binding = false;
        }
    }

    /// The nodes that an agent which began to ask at `began` must count as gone.
    ///
    /// A crash counts if it came before then, and a forced right if its record came before the
    /// agent's own at `taken`. For a renewal, only the nodes that were themselves checked count.
    fn gone(&self, began: u64, taken: u64, is_renewal: bool) -> BTreeSet<i32> {
        let is_gone = |&id: &i32| {
            let broker = self.cluster.broker(id);
            let permit = self.hosts[id as usize - 1].permit.filter(|it| self.now < it.until);
            let is_planned = permit.is_some_and(|it| it.is_binding) || broker.is_planned;
            let was_away = broker.away_since.is_some_and(|since| since < began);
            let was_recorded = permit.is_some_and(|it| self.topic.had(id, it.id, taken));
            is_planned || (!is_renewal && (was_away || was_recorded))
        };
        self.cluster.ids().filter(is_gone).collect()
    }

    fn check_grant(&mut self, node: i32, id: WallTime, began: u64, is_renewal: bool) {
        let taken = self.topic.taken_at(node, id).unwrap_or(began);
        let gone = self.gone(began, taken, is_renewal);
        self.tally.granted_beside_another += u64::from(gone.iter().any(|&id| id != node));
        // A broker that is catching up already votes.
        let has_vote = |id: &i32| {
            let permit = self.hosts[*id as usize - 1].permit.filter(|it| self.now < it.until);
            let broker = self.cluster.broker(*id);
            let is_binding = permit.is_some_and(|it| it.is_binding);
            !is_binding
                && (broker.state == BrokerState::CatchingUp || broker.voted_until >= began)
                && !(permit.is_some_and(|it| !is_renewal && self.topic.had(*id, it.id, taken)))
                && !(broker.is_planned && broker.state != BrokerState::CatchingUp)
        };
        let without_vote = gone.iter().copied().filter(|id| !has_vote(id)).collect();
        if let Some(harm) = self.cluster.harm(&[node].into(), &gone, &without_vote, true) {
            self.violations.push(format!(
                "node {node} was granted at {} with {gone:?} gone: {harm}",
                self.now
            ));
        }
    }

    fn check_rack(&mut self) {
        let rack = self.rng.i32(0..3);
        let leaving = BTreeSet::from_iter(self.cluster.ids().filter(|id| id % 3 == rack));
        let gate = Gate::RackSafeToStop { rack: rack.to_string(), except: Vec::new() };
        let rights = self.topic.table().rights(WallTime::from_millis(EPOCH + self.now));
        if self.cluster.answer(&gate, leaving.clone(), &rights, self.now).verdict == Health::Ok {
            let gone = self.gone(self.now, self.now, false);
            let is_down =
                |id: &&i32| matches!(self.cluster.broker(**id).state, BrokerState::Down { .. });
            let holds = |id: &&i32| {
                self.hosts[**id as usize - 1]
                    .permit
                    .is_some_and(|it| it.is_binding && self.now < it.until)
            };
            let without_vote = gone.iter().filter(|id| is_down(id) || holds(id)).copied().collect();
            if let Some(harm) = self.cluster.harm(&leaving, &gone, &without_vote, false) {
                self.violations
                    .push(format!("rack {rack} was called safe with {gone:?} gone: {harm}"));
            }
        }
    }

    fn check_records(&self) -> Result<(), String> {
        let holders = Vec::from_iter(self.topic.holders(self.now));
        for (node, host) in (1..).zip(&self.hosts) {
            if let Some(id) =
                host.ended.iter().chain(&host.failed).find(|id| holders.contains(&(node, **id)))
            {
                return Err(format!("node {node} still holds the right {id}, which is out of use"));
            }
            // A maintenance is recorded within a round, which the last moments of one may not have.
            if let Some(permit) = host.permit.filter(|it| self.now + INTERVAL < it.until)
                && holders.iter().all(|(holder, _)| *holder != node)
            {
                return Err(format!("the topic lacks {permit:?} of node {node}"));
            }
        }
        Ok(())
    }
}

/// Does what `daemon/stops.rs` does.
async fn agent_of(link: Link) {
    let (mut keeper, node) = (Keeper::default(), link.host as i32 + 1);
    loop {
        let (command, began, now) =
            link.with(|host, now| (host.command.take(), now, host.clock(now)));
        match command {
            Some(Command::Start { length, force }) => {
                start(&link, &mut keeper, length, force).await
            }
            Some(Command::End) => {
                link.with(|host, _| {
                    host.permit = None;
                    if let Some(own) =
                        host.maintenance.as_mut().filter(|it| now < it.silenced_until)
                    {
                        own.ended.get_or_insert(now);
                        own.silenced_until = now + Duration::from_secs(5);
                        host.ended.extend(own.started.map(Timestamp::to_wall));
                    }
                });
                let _ = keeper.free(&link, node, Duration::from_secs(5)).await;
            }
            None => match keeper.read(&link).await {
                Ok(true) => {
                    let (own, now) = link.with(|host, now| (host.maintenance, host.clock(now)));
                    let _ = keeper.follow(&link, node, own, now).await;
                }
                Ok(false) => drop(link.prepare().await),
                Err(_) => {}
            },
        }
        link.rest_until_ordered(began + INTERVAL).await;
    }
}

async fn start(link: &Link, keeper: &mut Keeper, length: u64, force: bool) {
    let node = link.host as i32 + 1;
    let (began, now) = link.with(|host, now| {
        // The operator now counts on no more than the new length.
        host.permit.iter_mut().for_each(|permit| permit.until = permit.until.min(now + length));
        (now, host.clock(now))
    });
    let (id, until) = (now.to_wall(), began + length);
    let length = Duration::from_millis(length);
    let application = Application { node, id, length, force, ..Application::default() };
    let outcome = keeper.take(link, &application, |rights| link.check(rights)).await;

    let world = &mut *link.world.borrow_mut();
    let mut is_binding = false;
    match outcome {
        Ok(Outcome::Granted(grant)) if !grant.forced => {
            world.tally.granted += 1;
            is_binding = world.topic.is_whole_since(began, grant.check.is_none());
            if is_binding && world.now < until {
                world.check_grant(node, id, began, grant.check.is_none());
            }
        }
        Ok(Outcome::Granted(_)) => world.tally.forced += 1,
        Err(_) if force => {}
        Ok(Outcome::Refused(_)) | Err(_) => {
            world.tally.refused += 1;
            return world.hosts[link.host].failed.push(id);
        }
    }
    let host = &mut world.hosts[link.host];
    host.permit = Some(Permit { id, until, is_binding });
    let (broker, started, until) = (Some(node), Some(now), now + length);
    host.maintenance =
        Some(Maintenance { broker, started, until, ended: None, silenced_until: until });
}
