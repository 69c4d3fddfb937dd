//! Three agents, each a task that a test can stop, kill and start.

use std::{
    cell::{RefCell, RefMut},
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use super::{
    cluster::SimulatedCluster,
    config,
    disk::SimulatedDisk,
    verdict,
    world::{World, client, order, quota},
};
use crate::{
    config::Config,
    kafka::Name,
    model::{ActionKind, ActionState, Mode, Node, Rule, Undecided, Verdict, Wish},
    remedy::{
        ActionsChange, ActionsCommand, ActionsOverview, Cluster, Reconciler, ReconcilerConfig,
        ReconcilerReport, Wishes,
        kinds::Rows,
        lease::Traffic,
        target::quota::Quota,
        target::{Target, Value},
    },
    series::{Labels, Store},
};

/// What each client sends unless it is held back.
pub(super) const DEMAND: u64 = 1_000_000;
pub(super) const FLOOR: u64 = 100_000;
const INTERVAL: u64 = 5_000;

pub(super) fn usual_config() -> Config {
    config(
        "interval = '5s'
        kafka.bootstrap = 'localhost:9092'
        [policy.p]
        mode = 'enforce'
        allow = ['throttle-producer', 'throttle-consumer', 'resize-pool', 'shed-leaders', 'limit-remote-fetch',
            'demote-broker', 'extend-retention', 'clear-replication-throttle', 'abort-transaction']
        [remedy]
        lease = '30s'
        cooldown = '15s'
        budget = 100
        undo_notice = '20s'
        longest_pause = '4s'
        throttleable = [{ client_id = 'batch*', floor = 100000 }, { user = '*', floor = 100000 }]",
    )
}

#[derive(Default)]
pub(super) struct Agent {
    pub config: Config,
    pub wishes: Vec<Wish>,
    pub is_blind: bool,
    /// Its clients send what they like, whatever their quotas.
    pub leaks: bool,
    pub version: Option<String>,
    pub actions: Vec<ActionState>,
    pub report: ReconcilerReport,
    pub orders: VecDeque<ActionsCommand>,
    pub answers: Vec<ActionsOverview>,
    pub must_stop: bool,
    /// The brokers that it knows to hold the right to stop.
    pub stopping: BTreeSet<i32>,
}

pub(super) struct Fleet {
    world: Rc<RefCell<World>>,
    agents: [Rc<RefCell<Agent>>; 3],
    tasks: [Option<Pin<Box<dyn Future<Output = ()>>>>; 3],
}

impl Fleet {
    /// Host 0 is beside broker 1, which leads partitions 0 to 4 of `orders`. No agent runs yet.
    pub(super) fn new(seed: u64) -> Self {
        let mut world = World::default();
        world.rng.seed(seed);
        for (instance, host) in (0..).zip(&mut world.hosts) {
            host.disk = SimulatedDisk::blank(32 << 10, instance);
        }
        for (partition, replicas) in (0..).zip([[1, 2, 3]; 5].into_iter().chain([[2, 3, 1]])) {
            world.edit(order(partition), Value::Order(replicas.into()));
            world.leaders.insert(partition, replicas[0]);
        }
        world.staleness = 300;
        thread_local!(static CONFIG: Config = usual_config());
        let config = CONFIG.with(Config::clone);
        let agents = [(); 3]
            .map(|()| Rc::new(RefCell::new(Agent { config: config.clone(), ..Agent::default() })));
        Self { world: Rc::new(RefCell::new(world)), agents, tasks: Default::default() }
    }

    pub(super) fn of(count: usize) -> Self {
        let mut fleet = Self::new(1);
        for host in 0..count {
            fleet.start(host);
        }
        fleet
    }

    pub(super) fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub(super) fn agent(&self, host: usize) -> RefMut<'_, Agent> {
        self.agents[host].borrow_mut()
    }

    pub(super) fn is_running(&self, host: usize) -> bool {
        self.tasks[host].is_some()
    }

    /// An agent that is not frozen wakes within a round.
    pub(super) fn is_frozen(&self, host: usize) -> bool {
        let world = self.world();
        self.is_running(host) && world.hosts[host].wake > world.now + INTERVAL
    }

    pub(super) fn start(&mut self, host: usize) {
        let mut world = self.world.borrow_mut();
        world.hosts[host].wake = world.now;
        let disk = &world.hosts[host].disk;
        disk.state().has_crashed = false;
        disk.state().tears_after = None;
        self.agents[host].borrow_mut().must_stop = false;
        let cluster = SimulatedCluster { world: self.world.clone(), host };
        self.tasks[host] = Some(Box::pin(live(cluster, self.agents[host].clone())));
    }

    pub(super) fn kill(&mut self, host: usize) {
        self.tasks[host] = None;
    }

    pub(super) fn stop(&mut self, host: usize) {
        self.agent(host).must_stop = true;
        while self.is_running(host) {
            self.run(1);
        }
    }

    pub(super) fn run(&mut self, seconds: u64) {
        let end = self.world().now + seconds * 1000;
        loop {
            let running = (0..3).filter(|&host| self.is_running(host));
            let next = running.map(|host| (self.world().hosts[host].wake, host)).min();
            let Some((wake, host)) = next.filter(|(wake, _)| *wake <= end) else { break };
            self.world().advance(wake);
            let task = self.tasks[host].as_mut().unwrap();
            let has_ended = task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
            let has_crashed = self.world().hosts[host].disk.state().has_crashed;
            if has_ended || has_crashed {
                self.kill(host);
            }
        }
        self.world().advance(end);
    }

    /// Sets what its policy wishes for, and lets a minute pass.
    pub(super) fn wish(&mut self, host: usize, wishes: impl Into<Vec<Wish>>) {
        self.agent(host).wishes = wishes.into();
        self.run(60);
    }

    pub(super) fn ask(&mut self, host: usize, order: ActionsCommand) -> ActionsOverview {
        self.agent(host).orders.push_back(order);
        loop {
            self.run(1);
            if let Some(answer) = self.agent(host).answers.pop() {
                return answer;
            }
        }
    }

    pub(super) fn change(&mut self, host: usize, change: ActionsChange) -> Vec<String> {
        self.ask(host, ActionsCommand::Change { change, by: "ops".into() }).errors
    }

    pub(super) fn values(&self) -> BTreeMap<Target, Value> {
        let world = self.world();
        world.values(world.now).iter().map(|(it, value)| (it.clone(), value.clone())).collect()
    }

    pub(super) fn number(&self, target: &Target) -> Option<u64> {
        let world = self.world();
        world.values(world.now).get(target)?.number()
    }

    pub(super) fn action(&self, host: usize) -> ActionState {
        self.agent(host).actions.first().cloned().expect("an action")
    }

    pub(super) fn obstacle(&self, host: usize) -> String {
        self.action(host).obstacle.unwrap_or_default()
    }

    #[track_caller]
    pub(super) fn assert_obstacle(&self, host: usize, reason: impl ToString) {
        assert_eq!(self.obstacle(host), reason.to_string());
    }

    pub(super) fn faults(&self, host: usize) -> Vec<crate::model::AgentRule> {
        self.agent(host).report.faults.iter().map(|fault| fault.rule).collect()
    }

    /// What the agents have written to it.
    pub(super) fn written(&self, target: &Target) -> Vec<Option<u64>> {
        let world = self.world();
        let writes = world.writes.iter().filter(|it| it.by.is_some() && it.target == *target);
        writes.map(|write| write.value.number()).collect()
    }
}

async fn live(cluster: SimulatedCluster, agent: Rc<RefCell<Agent>>) {
    let journal = cluster.world.borrow().hosts[cluster.host].disk.clone().open();
    let mut wishes = Wishes::default();
    wishes.resume(journal.active_requests());
    let config = agent.borrow().config.clone();
    let (policies, store) = (config.policies(), Store::default());
    let mut reconciler = Reconciler::new(cluster.clone(), ReconcilerConfig::of(&config), journal);
    reconciler.log_length = 40;
    let (mut due, mut latest) = (0, None);
    while !agent.borrow().must_stop {
        let order = agent.borrow_mut().orders.pop_front();
        if let Some(order) = order {
            let answer = reconciler.execute(order).await;
            agent.borrow_mut().answers.push(answer);
        }
        let now = cluster.world.borrow().now;
        let mut desired = None;
        if now >= due {
            let agent = agent.borrow();
            let node = Node {
                node_id: Some(cluster.host as i32 + 1),
                version: agent.version.clone(),
                ..Node::default()
            };
            let mut drawn =
                wishes
                    .advance(&[judge(&agent)], &policies, &node, &store, cluster.now(), |_| false);
            let all = cluster.world.borrow().traffic[cluster.host].or(Some(DEMAND));
            drawn.traffic = Traffic { produced: all, fetched: all };
            due = now + INTERVAL;
            latest = Some(drawn.clone());
            // As in the agent, only what a wish needs is measured.
            if !drawn.wished.is_empty() {
                drawn.measurements = measure(&cluster.world.borrow(), agent.leaks);
            }
            if drawn.wished.iter().any(|it| it.kind == ActionKind::ClearReplicationThrottle) {
                let throttled = vec![(Labels::new([("topic", "orders")]), 1.0)];
                drawn.measurements.insert(ActionKind::ClearReplicationThrottle, vec![throttled]);
            }
            drawn.stopping.clone_from(&agent.stopping);
            desired = Some(drawn);
        }
        let report = reconciler.pass(desired).await;
        agent.borrow_mut().actions =
            latest.as_ref().map(|it| report.actions(it)).unwrap_or_default();
        let tells = report.faults.iter().any(|it| it.cause.as_deref() == Some("unread-data"));
        cluster.world.borrow_mut().orders.may_lose_data |= tells;
        agent.borrow_mut().report = report;
        let rest = due.saturating_sub(cluster.world.borrow().now);
        cluster.rest(if reconciler.is_busy() { rest.min(1000) } else { rest }).await;
    }
    reconciler.stop().await;
}

fn judge(agent: &Agent) -> Verdict {
    let mode = agent.config.policy["p"].mode.unwrap_or(Mode::Observe);
    let mut verdict = verdict(mode, if agent.is_blind { Vec::new() } else { agent.wishes.clone() });
    verdict.rules = [Rule { hold: Duration::from_secs(5), ..verdict.rules[0].clone() }].into();
    let undecided =
        Undecided { rule: "r".into(), labels: Labels::default(), reason: String::new() };
    if agent.is_blind {
        verdict.undecided.push(undecided);
    }
    verdict
}

/// The labels of a client's rate. They are made once, since every round needs them.
fn labels(direction: &'static str, label: &'static str, name: &'static str) -> Labels {
    thread_local!(static MADE: RefCell<BTreeMap<[&'static str; 3], Labels>> = RefCell::default());
    let new = || Labels::new([("direction", direction), (label, name)]);
    MADE.with_borrow_mut(|made| made.entry([name, direction, label]).or_insert_with(new).clone())
}

/// Kafka meters clients only while some quota exists, and by the kind of quota that governs.
fn measure(world: &World, leaks: bool) -> BTreeMap<ActionKind, Vec<Rows>> {
    let values = world.values(world.now);
    let row = |label, name, target: Target| {
        let limit = values.get(&target).and_then(Value::number).filter(|_| !leaks);
        (labels("in", label, name), limit.unwrap_or(DEMAND).min(DEMAND) as f64)
    };
    let is_on_a_client_id = |target: &Target| matches!(target, Target::Quota(Quota { entity, .. }) if entity.client_id.is_some());
    let mut clients = if values.contains_key(&quota(Some(Name::Default), None)) {
        ["etl", "agent"]
            .map(|user| row("user", user, quota(Some(Name::Exact(user.into())), None)))
            .into()
    } else if values.keys().any(is_on_a_client_id) {
        ["batch", "batch-2", "shop"].map(|id| row("client_id", id, client(id))).into()
    } else if values.keys().any(|target| matches!(target, Target::Quota(_))) {
        vec![row("user", "etl", quota(Some(Name::Exact("etl".into())), None))]
    } else {
        Vec::new()
    };
    let of_its_own = quota(Some(Name::Exact("alice".into())), None);
    if values.contains_key(&of_its_own) {
        clients.push(row("user", "alice", of_its_own));
    }
    clients.push((labels("out", "client_id", "batch"), DEMAND as f64));
    BTreeMap::from([
        (ActionKind::ThrottleProducer, vec![clients.clone()]),
        (ActionKind::ThrottleConsumer, vec![clients]),
        (ActionKind::ShedLeaders, vec![vec![(Labels::new([("topic", "orders")]), 1e6)]]),
    ])
}
