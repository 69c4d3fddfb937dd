//! One broker as it runs in production, with the peers' agents loaded into it, and its load.

use std::time::{Duration, Instant};

use brokerguard_jmx::{Outcome, Read, Session, Value};

use super::{
    measure::{Spent, cpu_seconds},
    peers::Guests,
};
use crate::{
    Cluster, Node, PATIENCE,
    conversation::{self, Conversation, Request},
    java, progress, run,
};

/// In place of the lab's quick start. The compilers' threads stay, so that their time can be told.
pub(super) const FULL_SPEED: [&str; 4] = [
    "-XX:TieredStopAtLevel=4",
    "-XX:-UseSerialGC",
    "-XX:+UseG1GC",
    "-XX:-UseDynamicNumberOfCompilerThreads",
];
const FULL_HEAP: [&str; 3] = ["-Xms3g", "-Xmx3g", "-XX:+AlwaysPreTouch"];
/// A smaller stage is only a rehearsal, which shares the machine with the tests.
const FEW_TOPICS: usize = 100;
pub(super) const PARTITIONS_A_TOPIC: usize = 10;

const SOURCES: [(&str, &str); 2] =
    [("Load.java", include_str!("../../java/Load.java")), conversation::SOURCE];

pub(super) struct Stage {
    pub topics: usize,
    load: Conversation,
    cluster: Cluster,
    pub guests: Guests,
}

impl Stage {
    pub(super) fn new(kafka: &str, topics: usize) -> Self {
        let guests = Guests::new();
        let heap = if topics < FEW_TOPICS { &["-Xmx512m"][..] } else { &FULL_HEAP };
        let flags = FULL_SPEED.iter().chain(heap).map(|&flag| String::from(flag));
        let builder = Cluster::builder(kafka).set("log.retention.check.interval.ms", 300_000);
        let flags = flags.chain(guests.jvm_flags());
        let cluster = flags.fold(builder, |builder, flag| builder.jvm_flag(&flag)).start();
        let mut load = cluster.release().jvm("load", &SOURCES);
        load.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "Load", &cluster.bootstrap()]);
        let mut stage =
            Self { topics: 0, load: Conversation::start("load", load), cluster, guests };
        stage.grow_to(topics);
        stage
    }

    pub(super) fn node(&self) -> &Node {
        self.cluster.node(1)
    }

    pub(super) fn grow_to(&mut self, topics: usize) {
        progress(format_args!("making {topics} topics of {PARTITIONS_A_TOPIC} partitions"));
        while self.topics < topics {
            let made = self.load.ask(Request::new("topics").with("count", topics));
            self.topics = made.parse().expect("a number of topics");
        }
    }

    pub(super) fn set_groups(&self, count: usize) {
        self.load.ask(Request::new("groups").with("count", count));
    }

    /// From now on, every partition gets records all the time.
    pub(super) fn keep_busy(&self) {
        self.load.ask(Request::new("busy"));
    }

    /// Each partition of so many topics gets a record, and their groups commit it.
    pub(super) fn send_burst(&self, topics: usize) {
        self.load.ask(Request::new("burst").with("topics", topics));
    }

    /// The 99th percentile of a producer that sends `rate` records a second.
    pub(super) fn latency(&self, rate: u32, span: Duration) -> f64 {
        let request = Request::new("latency").with("rate", rate).with("seconds", span.as_secs());
        self.load.ask(request).parse().expect("a number of seconds")
    }

    /// What the broker spends while `work` runs.
    pub(super) fn spent_on(&self, work: impl FnOnce()) -> Spent {
        let (mut session, pid) = (self.session(), self.node().process().pid());
        let mut allocated = || {
            let total = read(&mut session, "java.lang:type=Threading", "TotalThreadAllocatedBytes");
            total.as_number().expect("a number of bytes")
        };
        let (garbage, cpu, started) = (allocated(), cpu_seconds(pid), Instant::now());
        work();
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_seconds(pid) - cpu);
        Spent { seconds, cpu, garbage: allocated() - garbage }
    }

    /// After a full collection.
    pub(super) fn live_heap(&self) -> f64 {
        run(java::tool("jcmd").args([&self.node().process().pid().to_string(), "GC.run"]));
        let usage = read(&mut self.session(), "java.lang:type=Memory", "HeapMemoryUsage");
        usage.member("used").and_then(Value::as_number).expect("the heap in use")
    }

    pub(super) fn session(&self) -> Session {
        Session::connect(&self.node().jmx.options()).expect("the broker's JMX")
    }
}

fn read(session: &mut Session, bean: &str, attribute: &str) -> Value {
    let read = Read::new(&bean.parse().expect("a bean's name"), &[attribute]);
    match session.read(&[&read], Instant::now() + PATIENCE).expect("the broker's JMX").pop() {
        Some(Outcome::Values(mut values)) => values.remove(0).expect("a value"),
        other => panic!("{bean} has no {attribute}, so use JDK 17.0.9 or newer: {other:?}"),
    }
}
