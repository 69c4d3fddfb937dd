//! At the agent's defaults and Kafka's: a healthy, busy cluster pages nobody, and an outage of the
//! remote store is then found.

use std::{
    collections::BTreeSet,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use brokerguard::{
    engine::Health,
    model::{Alert, Severity},
};
use brokerguard_lab::{
    Agent, Background, Cluster, Consumer, Effect, Operation, Producer, Topic, Values, progress,
    wait_within,
};

const STEP: Duration = Duration::from_secs(10);
/// A tmpfs costs only what is in it, which is up to 3 GB a broker.
const DISK_MB: u32 = 2_000_000;
/// Undoes the lab's shorter clocks.
const KAFKA_DEFAULTS: [(&str, u32); 5] = [
    ("remote.log.manager.task.interval.ms", 30_000),
    ("log.retention.check.interval.ms", 300_000),
    ("log.initial.task.delay.ms", 30_000),
    ("log.segment.delete.delay.ms", 60_000),
    ("log.index.size.max.bytes", 10 << 20),
];
const THROTTLE: &str = "200000";

pub(crate) fn run(kafka: &str, minutes: u32) -> ExitCode {
    let builder = (1..=3)
        .fold(Cluster::builder(kafka).nodes(3).tiered(), |it, id| it.small_disk(id, DISK_MB));
    let cluster =
        KAFKA_DEFAULTS.iter().fold(builder, |it, (key, value)| it.set(key, value)).start();
    let mut life = Life::begin(&cluster);
    let agents: Vec<_> =
        cluster.nodes().iter().map(|node| Agent::beside(node, "interval = '10s'")).collect();

    let (started, mut told, mut unknown) = (Instant::now(), BTreeSet::new(), 0);
    let steps = minutes * 6;
    for step in 0..steps {
        life.step(step);
        thread::sleep((STEP * (step + 1)).saturating_sub(started.elapsed()));
        for (agent, id) in agents.iter().zip(1..) {
            let status = agent.status();
            if status.health == Health::Unknown {
                unknown += 1;
                progress(format_args!(
                    "step {step}: agent {id} is unsure: {:?}",
                    status.undecided.first()
                ));
            }
            for alert in status.findings.iter().filter(|alert| alert.is_live()) {
                if told.insert((alert.severity, alert.rule.clone(), id)) {
                    println!(
                        "after {}s, agent {id}: {}",
                        started.elapsed().as_secs(),
                        described(alert)
                    );
                }
            }
        }
    }
    // The log also has what fired and resolved between two looks.
    let logs: Vec<_> = agents.iter().map(Agent::log).collect();
    let pages = logs.iter().flat_map(|log| log.lines()).filter(|line| {
        [Severity::Warning, Severity::Critical]
            .iter()
            .any(|level| line.contains(&format!("firing {level} ")))
    });
    let pages = pages.inspect(|line| println!("{line}")).count();
    let uploaded = agents[0].value("kafka.tiered.io", &[("operation", "copy")]).unwrap_or_default();
    let moved = cluster.driver().replicas("moved", 0);
    println!(
        "{minutes} healthy minutes: {pages} findings above info, health unknown in {unknown} of {} looks, {:.1} GiB uploaded, the moved partition is on {moved:?}",
        steps * 3,
        uploaded / f64::from(1 << 30),
    );

    let found = find_outage(&cluster, &agents[0]);
    if pages == 0 && found { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn find_outage(cluster: &Cluster, agent: &Agent) -> bool {
    cluster.remote_store().inject(Operation::Copy, Effect::Hang);
    let fill = cluster.driver().start_producer(events().rate(200));
    let waiting = || agent.value("kafka.tiered.copy.lag", &[("topic", "events")]) > Some(0.0);
    wait_within(Duration::from_secs(20 * 60), "a segment to roll", waiting);
    drop(fill);
    let rolled = Instant::now();
    progress("uploads hang, and a segment is waiting");
    let alert =
        wait_within(Duration::from_secs(20 * 60), "copy-lag to fire", || agent.firing("copy-lag"));
    println!(
        "{}s after a segment rolled in the outage: {}",
        rolled.elapsed().as_secs(),
        described(&alert)
    );
    alert.cause.as_deref() == Some("upload-hung") && alert.severity > Severity::Info
}

fn described(alert: &Alert) -> String {
    let cause = alert.cause.as_deref().unwrap_or("no cause");
    format!("{} {} ({cause}): {}", alert.severity, alert.rule, alert.summary)
}

fn events() -> Producer {
    Producer::to("events").size(100_000).values(Values::Zeros)
}

/// What a cluster goes through on an ordinary day.
struct Life<'a> {
    cluster: &'a Cluster,
    producers: [Background; 2],
    consumers: [Option<Background>; 2],
    random: fastrand::Rng,
}

impl<'a> Life<'a> {
    fn begin(cluster: &'a Cluster) -> Self {
        let driver = cluster.driver();
        let tiered = Topic::new("events")
            .set("remote.storage.enable", true)
            .set("local.retention.ms", 60_000);
        driver.create_topic(tiered.assignment(&[&[1, 2]]));
        driver.create_topic(
            Topic::new("orders").partitions(12).replicas(3).set("min.insync.replicas", 2),
        );
        driver.create_topic(Topic::new("moved").assignment(&[&[2, 1]]));
        driver.produce("moved", 80_000);
        let producers = [events().rate(10), Producer::to("orders").size(300)]
            .map(|each| driver.start_producer(each));
        Self { cluster, producers, consumers: [None, None], random: fastrand::Rng::with_seed(1) }
    }

    fn step(&mut self, step: u32) {
        let driver = self.cluster.driver();
        for (producer, usual) in self.producers.iter().zip([8, 100]) {
            producer.set_rate(usual * if self.random.u8(..8) == 0 { 6 } else { 1 });
        }
        // Each consumer is away for half a minute in every four.
        let groups = [("archive", "events"), ("billing", "orders")];
        for ((consumer, (group, topic)), offset) in
            self.consumers.iter_mut().zip(groups).zip([3, 12])
        {
            if (step + offset) % 24 < 3 {
                *consumer = None;
            } else if consumer.is_none() {
                *consumer = Some(driver.start_consumer(Consumer::new(group, topic)));
            }
        }
        let passing = format!("passing-{}", step / 9);
        match step % 9 {
            0 => driver.create_topic(Topic::new(&passing).partitions(6).replicas(3)),
            1 => driver.produce(&*passing, 500),
            6 => driver.delete_topic(&passing),
            _ => {}
        }
        if step == 30 {
            self.move_under_a_throttle();
        }
        // A throttle that stays for an hour after its move is a fault.
        if step == 120 {
            for side in ["leader", "follower"] {
                let key = format!("{side}.replication.throttled.replicas");
                driver.set_topic_config("moved", &key, None);
            }
        }
    }

    /// It takes about seven minutes.
    fn move_under_a_throttle(&self) {
        let driver = self.cluster.driver();
        for (side, replicas) in [("leader", "0:2,0:1"), ("follower", "0:3")] {
            driver.set_topic_config(
                "moved",
                &format!("{side}.replication.throttled.replicas"),
                Some(replicas),
            );
            for id in 1..=3 {
                driver.set_broker_config(
                    Some(id),
                    &format!("{side}.replication.throttled.rate"),
                    Some(THROTTLE),
                );
            }
        }
        driver.reassign("moved", 0, &[2, 3]);
    }
}
