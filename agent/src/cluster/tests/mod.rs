//! Agents and a topic in memory, on simulated time at the default settings.

mod exchange;
mod figures;
mod record;
mod status;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;

use super::*;
use crate::{
    kafka::{self, Address, Appended, Cluster, Fetched, Record},
    model::{
        Alert, AlertState, ClusterView, Figure, Health, Muting, Peer, PeerPolicy, PeerState,
        Severity, Summary,
    },
    series::{Labels, Timestamp, WallTime},
};

const INTERVAL: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_secs(24 * 3600);
const START: u64 = 1_800_000_000_000;

pub(crate) fn at(seconds: u64) -> Timestamp {
    Timestamp::from_millis(START + seconds * 1000)
}

/// It has as many policies and figures as a real one.
pub(crate) fn healthy(node_id: i32) -> Summary {
    let policies = "capacity clients consumer-lag partitions replica-health resources saturation tiered-storage";
    let policy = |name: &str| PeerPolicy {
        name: name.into(),
        version: Some("0.4.0".into()),
        digest: Some("0a1b2c3d".into()),
        ..PeerPolicy::default()
    };
    let figure = |(name, direction, value): (&str, Option<&str>, f64)| Figure {
        name: format!("kafka.peer.{name}").into(),
        labels: Labels::new(direction.map(|it| ("direction", it))),
        value,
    };
    let figures = [
        ("bandwidth.utilization", Some("in"), 0.123_456_78),
        ("bandwidth.utilization", Some("out"), 0.234_567_89),
        ("network.rate", Some("in"), 31_457_280.0),
        ("network.rate", Some("out"), 62_914_560.0),
        ("network_processor.idle", None, 0.912_345_6),
        ("partition.count", None, 4000.0),
        ("partition.leader.count", None, 1333.0),
        ("partition.under_replicated", None, 0.0),
        ("produce.time.99p", None, 12.0),
        ("request_handler.idle", None, 0.812_345_6),
        ("slow", None, 0.0),
        ("work.time", None, 0.000_412_345),
    ];
    Summary {
        node_id,
        host: format!("kafka-{node_id}"),
        broker: true,
        health: Health::Ok,
        figures: figures.map(figure).into(),
        absent_figures: vec!["kafka.peer.shared".into()],
        version: "0.4.0".into(),
        kafka_version: Some("4.1.1".into()),
        policies: policies.split(' ').map(policy).collect(),
        ..Summary::default()
    }
}

pub(crate) fn finding(rule: &str, severity: Severity, labels: &[(&str, &str)]) -> Alert {
    let blames_a_broker = labels.iter().any(|(key, _)| *key == "broker");
    Alert {
        policy: "replica-health".into(),
        rule: rule.into(),
        severity,
        state: AlertState::Firing,
        labels: Labels::new(labels.iter().copied()),
        muting: if blames_a_broker { Muting::Fleet } else { Muting::Agent },
        summary: format!("The words of {rule}"),
        since: at(0),
        ..Alert::default()
    }
}

pub(crate) fn with_findings(node_id: i32, findings: Vec<Alert>) -> Summary {
    let is_critical = findings.iter().any(|it| it.severity == Severity::Critical);
    let health = if is_critical { Health::Critical } else { Health::Warning };
    Summary { health, findings, ..healthy(node_id) }
}

pub(crate) fn current(summary: Summary) -> Peer {
    let (node_id, age) = (summary.node_id, Some(Duration::from_secs(4)));
    Peer { node_id, age, state: PeerState::Current(Arc::new(summary)) }
}

pub(crate) fn cluster_of(brokers: impl IntoIterator<Item = i32>) -> Cluster {
    let address = |id: i32| (id, Address { host: format!("broker-{id}.example"), port: 9092 });
    let brokers = BTreeMap::from_iter(brokers.into_iter().map(address));
    let racks = brokers.keys().map(|id| (*id, format!("rack-{}", id % 3))).collect();
    Cluster { id: Some("abc".into()), brokers, racks, local: None }
}

#[derive(Default)]
struct World {
    seconds: u64,
    /// How far the clock of the topic's leader is ahead.
    leader_skew: i64,
    brokers: Vec<i32>,
    topic_id: u128,
    records: Vec<Record>,
    end: i64,
    /// Every request gets this error.
    outage: Option<Error>,
    /// Reads and writes get this error.
    topic_error: Option<Error>,
}

type Shared = Rc<RefCell<World>>;

impl World {
    fn of(brokers: impl IntoIterator<Item = i32>) -> Shared {
        Rc::new(RefCell::new(Self { brokers: brokers.into_iter().collect(), ..Self::default() }))
    }

    fn append(&mut self, key: &[u8], value: &[u8]) -> Appended {
        let millis = at(self.seconds).as_millis().saturating_add_signed(self.leader_skew * 1000);
        let (offset, at) = (self.end, WallTime::from_millis(millis));
        self.records.push(Record { offset, at, key: key.into(), value: value.into() });
        self.end += 1;
        Appended { offset, at: Some(at) }
    }

    fn compact(&mut self) {
        let latest = BTreeMap::from_iter(self.records.iter().map(|it| (it.key.clone(), it.offset)));
        self.records.retain(|it| latest[&it.key] == it.offset && !it.value.is_empty());
    }

    fn topic_result(&self) -> Result<(), Error> {
        self.outage.clone().or(self.topic_error.clone()).map_or(Ok(()), Err)
    }
}

#[derive(Default)]
struct Traffic {
    written: Cell<usize>,
    read: Cell<usize>,
    requests: Cell<usize>,
}

struct FakeTopic {
    world: Shared,
    /// How far this host's clock is ahead.
    skew: Duration,
    traffic: Rc<Traffic>,
}

/// What a batch of one record adds to its value.
const BATCH_BYTES: usize = 75;

impl Topic for FakeTopic {
    fn now(&self) -> Timestamp {
        at(self.world.borrow().seconds) + self.skew
    }

    async fn brokers(&self) -> Result<Cluster, Error> {
        self.traffic.requests.update(|count| count + 1);
        let world = self.world.borrow();
        world.outage.clone().map_or(Ok(cluster_of(world.brokers.clone())), Err)
    }

    async fn prepare(&self, _: &Cluster) -> Result<(), Error> {
        self.traffic.requests.update(|count| count + 1);
        match &self.world.borrow().topic_error {
            Some(error @ Error::Setting { .. }) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    async fn put(&self, key: &[u8], value: Option<&[u8]>) -> Result<Appended, Error> {
        self.traffic.requests.update(|count| count + 1);
        self.world.borrow().topic_result()?;
        let value = value.unwrap_or_default();
        self.traffic.written.update(|bytes| bytes + value.len() + BATCH_BYTES);
        Ok(self.world.borrow_mut().append(key, value))
    }

    async fn fetch(&self, from: Option<i64>) -> Result<Fetched, Error> {
        self.traffic.requests.update(|count| count + 1);
        let world = self.world.borrow();
        world.topic_result()?;
        let first = world.records.partition_point(|it| Some(it.offset) < from);
        let (mut records, mut bytes) = (Vec::new(), 0);
        for record in &world.records[first..] {
            if bytes >= 1 << 20 {
                break;
            }
            bytes += record.value.len() + BATCH_BYTES;
            records.push(record.clone());
        }
        self.traffic.read.update(|read| read + bytes);
        Ok(Fetched { topic_id: world.topic_id, start: 0, end: world.end, records })
    }
}

struct Agent {
    summary: Summary,
    exchange: Exchange<FakeTopic>,
    world: Shared,
    skew: Duration,
    traffic: Rc<Traffic>,
}

fn done<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("nothing waits in the simulation")
}

impl Agent {
    /// Each host's clock is wrong by another number of hours.
    fn new(world: &Shared, node_id: i32) -> Self {
        let (skew, traffic) =
            (Duration::from_secs(3600) * node_id.unsigned_abs(), Rc::<Traffic>::default());
        let topic = FakeTopic { world: world.clone(), skew, traffic: traffic.clone() };
        let exchange = Exchange::new(topic, INTERVAL, DAY);
        let mut agent =
            Self { summary: healthy(node_id), exchange, world: world.clone(), skew, traffic };
        agent.end_round();
        agent
    }

    fn now(&self) -> Timestamp {
        at(self.world.borrow().seconds) + self.skew
    }

    fn read(&mut self) {
        done(self.exchange.step(true));
        done(self.exchange.tidy());
    }

    fn end_round(&mut self) {
        let own = Own::new(self.summary.clone(), Some("abc".into()), &Figures::default());
        self.exchange.offer(Arc::new(own));
        done(self.exchange.step(false));
    }

    fn view(&self) -> ClusterView {
        self.exchange.known().view(Some(self.summary.node_id), self.now())
    }

    fn peer(&self, node_id: i32) -> Option<Peer> {
        let ClusterView::Known(peers) = self.view() else { panic!("{:?}", self.view()) };
        peers.into_iter().find(|peer| peer.node_id == node_id)
    }

    fn state_of(&self, node_id: i32) -> PeerState {
        self.peer(node_id).expect("a node of the view").state
    }

    fn cause(&self) -> Option<String> {
        self.exchange.known().fault.and_then(|fault| fault.cause)
    }
}

fn play(agents: &mut [Agent], rounds: u64) {
    for _ in 0..rounds {
        agents[0].world.borrow_mut().seconds += INTERVAL.as_secs();
        for agent in agents.iter_mut() {
            agent.read();
            agent.end_round();
        }
    }
}

fn fleet(count: i32) -> (Shared, Vec<Agent>) {
    let world = World::of(1..=count);
    let mut agents = Vec::from_iter((1..=count).map(|id| Agent::new(&world, id)));
    play(&mut agents, 2);
    (world, agents)
}

fn unreachable() -> Error {
    kafka::Error::Unreachable { broker: "the broker".into(), cause: "refused".into() }.into()
}
