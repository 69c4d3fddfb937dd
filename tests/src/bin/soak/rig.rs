//! The real parts of the soak, and how to question them without ending it.

use std::{
    collections::BTreeSet,
    env,
    fmt::Debug,
    path::Path,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use brokerguard::{
    daemon::{Status, control},
    model::{ActionKind, Stage},
    remedy::ActionsCommand,
    series::Labels,
};
use brokerguard_lab::{
    Agent, Alertmanager, Background, Cluster, Collector, Consumer, KAFKA_4_1, Node, Producer,
    Security, Sink, Topic, probe, wait_for,
};

use crate::caught;

/// Several faults in a row may stand between an agent and what it is expected to do.
const PATIENCE: Duration = Duration::from_secs(300);
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
pub(crate) const WEBHOOK: &str = "/webhook";
/// The names of the topics and groups that come and go start with this.
pub(crate) const PASSING: &str = "passing-";
const BROKER_SETTINGS: [(&str, &str); 6] = [
    ("auto.create.topics.enable", "false"),
    ("leader.imbalance.check.interval.seconds", "20"),
    ("offsets.retention.check.interval.ms", "20000"),
    ("quota.window.num", "3"),
    ("remote.log.manager.task.interval.ms", "5000"),
    ("log.retention.check.interval.ms", "10000"),
];

/// An error says what an agent failed to do.
pub(crate) type Checked = Result<(), String>;

pub(crate) struct Rig {
    agents: Vec<Agent>,
    _traffic: [Background; 2],
    pub cluster: Cluster,
    pub collector: Collector,
    pub alertmanager: Alertmanager,
    pub sink: Sink,
    knobs: Mutex<Knobs>,
    settings_at_first: BTreeSet<String>,
}

/// What the faults change in the agents' config.
#[derive(Default)]
pub(crate) struct Knobs {
    /// While this is set, every agent wishes for actions, and the one on that node sheds leaders.
    pub shedder: Option<u32>,
    pub many_findings: bool,
    pub grpc: bool,
    pub broken: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub node: &'a Node,
    pub agent: &'a Agent,
}

impl Rig {
    pub(crate) fn start(binary: &Path) -> Self {
        let libfaketime = env::var_os("BROKERGUARD_LIBFAKETIME");
        let libfaketime = libfaketime.expect("libfaketime is missing; run this with scripts/soak");
        let builder = Cluster::builder(KAFKA_4_1).nodes(3).tiered();
        let cluster =
            BROKER_SETTINGS.iter().fold(builder, |it, (key, value)| it.set(key, value)).start();
        let rig = Self {
            agents: Vec::from_iter(
                cluster.nodes().iter().map(|_| Agent::stopped("").with_binary(binary)),
            ),
            _traffic: start_traffic(&cluster),
            collector: Collector::running(Security::Plain),
            alertmanager: Alertmanager::running(Security::Plain),
            sink: Sink::start(),
            knobs: Mutex::default(),
            settings_at_first: settings(&cluster),
            cluster,
        };
        rig.configure(|_| ());
        for host in rig.hosts() {
            host.agent.install_plugin("wisher.wasm", &probe("wisher", "0"));
            host.agent.install_plugin("talker.wasm", &probe("talker", "0"));
            host.set_clock(0);
            let mut command = host.agent.command(&["run"]);
            command.env("LD_PRELOAD", &libfaketime);
            command.env("FAKETIME_TIMESTAMP_FILE", host.agent.folder().join("clock"));
            command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
            command.env("NO_FAKE_STAT", "1");
            host.agent.start_as(command);
        }
        rig
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = Host<'_>> {
        self.cluster.nodes().iter().zip(&self.agents).map(|(node, agent)| Host { node, agent })
    }

    pub(crate) fn host(&self, id: u32) -> Host<'_> {
        self.hosts().find(|host| host.node.id == id).expect("a node with that id")
    }

    /// Rewrites every agent's config.
    pub(crate) fn configure(&self, turn: impl FnOnce(&mut Knobs)) {
        let mut knobs = self.knobs.lock().expect("the knobs");
        turn(&mut knobs);
        self.hosts().for_each(|host| host.agent.configure(&self.config(host.node, &knobs)));
    }

    pub(crate) fn is_acting(&self) -> bool {
        let mut actions = self.hosts().flat_map(Host::status).flat_map(|status| status.actions);
        actions.any(|action| action.state == Stage::Active)
    }

    /// The lines of quotas, configs and replica orders that were not there at first, or are gone.
    pub(crate) fn changed_settings(&self) -> Result<Vec<String>, String> {
        let now = caught(|| settings(&self.cluster))?;
        Ok(now.symmetric_difference(&self.settings_at_first).cloned().collect())
    }

    pub(crate) fn expect_no_action(&self) -> Checked {
        let held = || {
            let lists = self
                .agents
                .iter()
                .map(|agent| control::actions(&agent.socket(), ActionsCommand::List));
            Vec::from_iter(lists.map(|list| list.map(|list| (list.actions, list.leases))))
        };
        expect("every action and lease to end", held, |all| {
            all.iter().all(|it| it.as_ref().is_ok_and(|it| it.0.is_empty() && it.1.is_empty()))
        })?;
        self.expect_settings_as_at_first()
    }

    /// A stop undoes actions too, so the settings are compared before it and after it.
    pub(crate) fn finish(&self) -> Checked {
        // A dump leaves out the settings of a broker that is away.
        self.hosts().try_for_each(|host| host.expect_broker_up(true))?;
        self.expect_no_action()?;
        self.agents.iter().for_each(Agent::stop);
        self.expect_settings_as_at_first()
    }

    fn expect_settings_as_at_first(&self) -> Checked {
        let changed = || self.changed_settings();
        expect("the settings to be as at first", changed, |it| it.as_ref().is_ok_and(Vec::is_empty))
    }

    fn config(&self, node: &Node, knobs: &Knobs) -> String {
        let (protocol, endpoint) = match knobs.grpc {
            true => ("grpc", self.collector.grpc_endpoint()),
            false => ("http/protobuf", self.collector.http_endpoint()),
        };
        // The lab's long timeout would pass for a stuck round beside a frozen broker.
        let jmx = node.jmx.toml();
        let jmx = Vec::from_iter(jmx.lines().filter(|line| !line.starts_with("timeout")));
        let kinds = ActionKind::NAMES;
        format!(
            "{broken}
            policy_defaults.hold = '5s'
            bean = [{{ name = 'test.input', pattern = 'java.lang:type=Threading', attribute = 'ThreadCount' }}]
            kafka.bootstrap = '{bootstrap}'
            otlp = {{ protocol = '{protocol}', endpoint = '{endpoint}' }}
            route = [{{ alertmanager_urls = ['{alertmanager}'], webhook_url = '{webhook}' }}]
            [policy.talker]
            mode = 'observe'
            settings = {{ do = 'findings', n = {findings} }}
            [policy.wisher]
            mode = 'enforce'
            allow = {kinds:?}
            settings = {{ do = 'wish', wishes = [{wishes}] }}
            [remedy]
            lease = '30s'
            cooldown = '0s'
            budget = 1000
            throttleable = [{{ client_id = 'batch', floor = 50000 }}]
            {jmx}",
            broken = if knobs.broken { "no_such_key = true" } else { "" },
            bootstrap = node.address(),
            alertmanager = self.alertmanager.url(),
            webhook = self.sink.url(WEBHOOK),
            findings = if knobs.many_findings { 20 } else { 1 },
            wishes = knobs.shedder.map(|shedder| wishes(node.id, shedder)).unwrap_or_default(),
            jmx = jmx.join("\n"),
        )
    }
}

impl Host<'_> {
    pub(crate) fn status(self) -> Option<Status> {
        control::status(&self.agent.socket()).ok()
    }

    /// The series of that name which have these labels, among others.
    pub(crate) fn values(self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let labels = Labels::new(labels.iter().copied());
        let all = control::metrics(&self.agent.socket(), name).unwrap_or_default();
        all.iter().filter(|each| each.labels.includes(&labels)).map(|each| each.value).collect()
    }

    /// Puts the agent's wall clock that many seconds ahead of the machine's.
    pub(crate) fn set_clock(self, ahead: i64) {
        self.agent.folder().write("clock", format!("{ahead:+}\n"));
    }

    pub(crate) fn expect_broker_up(self, up: bool) -> Checked {
        let what = format!("agent {} to say up={up} of its broker", self.node.id);
        let broker = || self.status().map(|status| status.broker);
        expect(&what, broker, |broker| broker.as_ref().is_some_and(|broker| broker.up == up))
    }
}

/// Like the lab's `wait_until`, but it looks less often, and returns its failure.
pub(crate) fn expect<T: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> Checked {
    let started = Instant::now();
    loop {
        let seen = look();
        if wanted(&seen) {
            return Ok(());
        }
        if started.elapsed() > PATIENCE {
            return Err(format!(
                "waited {PATIENCE:?} for {what}; last saw {:.1000}",
                format!("{seen:?}")
            ));
        }
        thread::sleep(BETWEEN_LOOKS);
    }
}

/// The producer has an operator's quota, which an undo must put back. The consumer has none.
fn start_traffic(cluster: &Cluster) -> [Background; 2] {
    let (driver, batch) = (cluster.driver(), [("client-id", "batch")]);
    driver.create_topic(Topic::new("orders").tiered().assignment(&[
        &[1, 2, 3],
        &[2, 3, 1],
        &[3, 1, 2],
    ]));
    driver.set_quota(&batch, "producer_byte_rate", Some(900_000.0));
    wait_for("the operator's quota", || driver.quota(&batch, "producer_byte_rate"));
    let consumer = Consumer::new("billing", "orders").set("client.id", "batch");
    [
        driver.start_producer(Producer::to("orders").client_id("batch").rate(2).size(10_000)),
        driver.start_consumer(consumer),
    ]
}

fn settings(cluster: &Cluster) -> BTreeSet<String> {
    let mut lines = cluster.driver().dump_settings();
    lines.retain(|line| !line.contains(PASSING));
    lines
}

/// The agents disagree about the throttles, so the quota depends on whose claims are alive.
fn wishes(node: u32, shedder: u32) -> String {
    let rate = 300_000 + 100_000 * node;
    let throttles = ["producer", "consumer"].map(|side| {
        format!("{{ kind = 'throttle-{side}', target.client_id = 'batch', value = {rate} }}, ")
    });
    let pool = "{ kind = 'resize-pool', target.pool = 'copier', value = 15 }, ";
    let shed = if node == shedder { "{ kind = 'shed-leaders', value = 2 }" } else { "" };
    throttles.concat() + pool + shed
}
