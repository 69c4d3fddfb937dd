//! A broker that is slow, beside a healthy one that shares its partitions and has an agent too.

use std::{
    process::Command,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{
    ClusterBuilder, Consumer, Node, Producer, Role, Signal, Topic,
    faults::{
        Fault, Scene, Suite,
        network::{self, Filter},
    },
    kafka::loop_disk::{self, Limit},
    run,
};

pub(super) const DEFAULT_CLOCKS: &str = "interval = '10s'\n\n[cluster]\nenabled = true\n";

const SLOW: Fault = Fault {
    rule: "broker-slow",
    says: "Broker 1 is slow",
    alone: true,
    default_clocks: true,
    heal: |scene| scene.held.clear(),
    ..Fault::USUAL
};
const OLD: &str = "old";

/// Takes the segments of the topic `old` out of the page cache.
const EVICT: &str = r#"sync --file-system "$0"
    for file in "$0"/old-*/*.log; do dd if="$file" iflag=nocache count=0 status=none; done"#;

/// The controller is on the healthy node.
fn two_brokers(cluster: ClusterBuilder) -> ClusterBuilder {
    cluster.roles(&[Role::Broker, Role::Combined])
}

fn suite(cluster: fn(ClusterBuilder) -> ClusterBuilder, fault: Fault) -> Suite {
    Suite { cluster, config: DEFAULT_CLOCKS.into(), faults: vec![fault] }
}

pub(super) fn stalls() -> Suite {
    let fault = Fault {
        name: "process-stalls",
        cause: "process-stalled",
        prepare: |scene| {
            scene.write_to_both(scene.topic.into(), 1);
            scene.warm_up();
        },
        inject: |scene| scene.held.push(Box::new(Stalls::begin(scene.cluster.node(1)))),
        ..SLOW
    };
    suite(two_brokers, fault)
}

pub(super) fn disk() -> Suite {
    let fault = Fault {
        name: "disk-credit-spent",
        cause: "disk",
        obstacle: loop_disk::obstacle,
        // Without a sync, gigabytes would have to fill the page cache before a write waits.
        prepare: |scene| {
            scene.write_to_both(Topic::new(scene.topic).set("flush.messages", 1), 2);
            scene.warm_up();
        },
        inject: |scene| scene.limit_disk(Limit::WritesPerSecond(15)),
        ..SLOW
    };
    suite(|cluster| two_brokers(cluster).loop_disk(1, 2_000), fault)
}

pub(super) fn cold_reads() -> Suite {
    let fault = Fault {
        name: "cold-reads-block-threads",
        cause: "cold-reads",
        obstacle: loop_disk::obstacle,
        prepare: |scene| {
            let driver = scene.cluster.driver();
            driver.create_topic(Topic::new(OLD).assignment(&[&[1], &[1], &[1]]));
            driver.produce(Producer::to(OLD).size(100_000), 1_500);
            scene.write_to_both(scene.topic.into(), 4);
            scene.warm_up();
        },
        inject: |scene| {
            run(Command::new("sh").args(["-ec", EVICT]).arg(&scene.cluster.node(1).log_dirs[0]));
            scene.limit_disk(Limit::BytesReadPerSecond(600_000));
            let start = |_| scene.cluster.driver().start_consumer(Consumer::new(scene.topic, OLD));
            scene.clients.extend([1, 2, 3].map(start));
        },
        ..SLOW
    };
    suite(|cluster| two_brokers(cluster).loop_disk(1, 2_000), fault)
}

pub(super) fn network() -> Suite {
    let fault = Fault {
        name: "network-cap",
        cause: "network",
        own_network: true,
        obstacle: network::obstacle,
        prepare: |scene| {
            let driver = scene.cluster.driver();
            driver.create_topic(Topic::new(scene.topic).assignment(&[&[1, 2], &[2, 1]]));
            driver.produce(Producer::to(scene.topic).partition(0).size(100_000), 600);
            let producer = Producer::to(scene.topic).rate(4).size(50_000);
            scene.clients.push(driver.start_producer(producer));
            scene.warm_up();
        },
        // Three new applications read the backlog, from the page cache, and so reach the cap.
        inject: |scene| {
            let port = scene.cluster.node(1).address().port();
            let cap = format!("tcp sport {port} limit rate over 500 kbytes/second drop");
            scene.held.push(Box::new(Filter::new(&cap)));
            let (driver, topic) = (scene.cluster.driver(), scene.topic);
            let start = |group| driver.start_consumer(Consumer::new(group, topic));
            scene.clients.extend(["first", "second", "third"].map(start));
        },
        ..SLOW
    };
    suite(two_brokers, fault)
}

impl Scene<'_> {
    /// Each broker leads one partition of the topic, and follows the other.
    fn write_to_both(&mut self, topic: Topic, producers: usize) {
        let driver = self.cluster.driver();
        driver.create_topic(topic.assignment(&[&[1, 2], &[2, 1]]));
        let start = |_| driver.start_producer(Producer::to(self.topic).rate(10));
        self.clients.extend((0..producers).map(start));
    }

    /// The rule leaves out a broker's first minute, and then learns what is usual from a window.
    fn warm_up(&self) {
        self.agent.wait_for_value("kafka.broker.work.time", &[], |_| true);
        self.agent.wait_for_rounds(4);
    }

    fn limit_disk(&mut self, limit: Limit) {
        self.held.push(Box::new(self.cluster.node(1).limit_disk(limit)));
    }
}

/// The node is stopped for 2.5 seconds in every 3, until this is dropped.
struct Stalls(Option<(Sender<()>, JoinHandle<()>)>);

impl Stalls {
    fn begin(node: &Node) -> Self {
        let (process, (sender, end)) = (node.process(), mpsc::channel());
        let goes_on = move |millis| {
            end.recv_timeout(Duration::from_millis(millis)) == Err(RecvTimeoutError::Timeout)
        };
        let thread = thread::spawn(move || {
            while goes_on(500) {
                process.signal(Signal::STOP);
                goes_on(2_500);
                process.thaw();
            }
        });
        Self(Some((sender, thread)))
    }
}

impl Drop for Stalls {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
