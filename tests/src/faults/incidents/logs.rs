//! Logs that are not cleaned, deleted or released to their readers.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use super::config;
use crate::{
    Consumer, Producer, Topic, Values,
    faults::{Fault, Scene, Suite},
    wait_for,
};

const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// In a segment, the length of the first record follows the header of its batch.
const FIRST_RECORD: u64 = 61;
const THROTTLED: &str = "leader.replication.throttled.replicas";

pub(super) const FUTURE: Fault = Fault {
    name: "future-timestamp",
    rule: "retention-stalled",
    cause: "future-timestamps",
    prepare: |scene| {
        let topic = scene.small_segments().set("retention.ms", 2_000);
        let topic = topic.set("message.timestamp.after.max.ms", i64::MAX);
        scene.cluster.driver().create_topic(topic);
        scene.start_producer();
    },
    inject: |scene| {
        scene.cluster.driver().produce(Producer::to(scene.topic).clock_ahead(YEAR), 1);
    },
    ..Fault::USUAL
};

pub(super) fn faults() -> Vec<Fault> {
    vec![
        FUTURE,
        Fault {
            name: "damaged-compacted-log",
            rule: "compaction-stalled",
            cause: "uncleanable",
            says: "damaged-compacted-log",
            prepare: |scene| {
                let topic = scene.small_segments().set("cleanup.policy", "compact");
                scene.cluster.driver().create_topic(topic);
            },
            inject: damage_the_first_segment,
            ..Fault::USUAL
        },
        Fault {
            name: "hanging-transaction",
            rule: "transaction-open",
            cause: "hanging",
            prepare: |scene| scene.trickle(scene.topic.into()),
            inject: |scene| {
                let leader = scene.cluster.node(1).address();
                scene.cluster.driver().hang_transaction(leader, scene.topic);
            },
            ..Fault::USUAL
        },
        Fault {
            name: "long-transaction",
            rule: "transaction-open",
            cause: "long-running",
            prepare: |scene| scene.trickle(scene.topic.into()),
            inject: open_a_transaction,
            ..Fault::USUAL
        },
        Fault {
            name: "transaction-blocks-reader",
            rule: "consumer-stalled",
            cause: "open-transaction",
            prepare: |scene| {
                scene.trickle(scene.topic.into());
                let reader = Consumer::new(scene.topic, scene.topic);
                scene.read(reader.set("isolation.level", "read_committed"));
            },
            inject: open_a_transaction,
            ..Fault::USUAL
        },
        Fault {
            name: "throttle-left-behind",
            rule: "replication-throttled",
            prepare: |scene| scene.cluster.driver().create_topic(scene.topic),
            inject: |scene| {
                let (driver, rate) = (scene.cluster.driver(), "leader.replication.throttled.rate");
                driver.set_topic_config(scene.topic, THROTTLED, Some("0:1"));
                driver.set_broker_config(Some(1), rate, Some("100000"));
            },
            ..Fault::USUAL
        },
    ]
}

/// Only a restart would heal these.
pub(super) fn stuck_threads() -> Suite {
    let faults = vec![
        Fault {
            name: "uploads-never-purged",
            rule: "retention-stalled",
            cause: "not-purged",
            inject: |scene| {
                scene.cluster.driver().create_topic(Topic::new(scene.topic).tiered());
                scene.start_producer();
            },
            ..Fault::USUAL
        },
        Fault {
            name: "cleaner-dies",
            rule: "thread-dead",
            cause: "thread-died",
            says: "cleaner",
            prepare: |scene| {
                let topic = Topic::new(scene.topic).set("cleanup.policy", "compact");
                scene.cluster.driver().create_topic(topic.set("segment.ms", 1));
            },
            inject: write_a_record_larger_than_the_heap,
            ..Fault::USUAL
        },
        Fault {
            name: "metadata-not-applied",
            rule: "metadata-errors",
            cause: "apply-failed",
            prepare: |scene| scene.cluster.driver().create_topic(scene.topic),
            inject: |scene| {
                // The controller accepts any digits as a broker's id. The broker cannot parse these.
                let replicas = Some("0:99999999999");
                scene.cluster.driver().set_topic_config(scene.topic, THROTTLED, replicas);
            },
            ..Fault::USUAL
        },
    ];
    Suite {
        cluster: |cluster| {
            // The retention task never begins, as if its thread were stuck.
            let cluster = cluster.tiered().set("log.initial.task.delay.ms", 86_400_000);
            cluster.set("log.cleaner.backoff.ms", 500).jvm_flag("-Xmx160m")
        },
        config: config(""),
        faults,
    }
}

fn open_a_transaction(scene: &mut Scene) {
    scene.transaction = Some(scene.cluster.driver().open_transaction(scene.topic, 10));
}

fn damage_the_first_segment(scene: &mut Scene) {
    let driver = scene.cluster.driver();
    let producer = Producer::to(scene.topic).key("same").size(600_000);
    // The cleaner leaves this segment alone until the next record has closed it.
    driver.produce(producer.clone(), 1);
    let segment =
        scene.cluster.node(1).log_dirs[0].join(format!("{}-0/{:020}.log", scene.topic, 0));
    let file = File::options().write(true).open(segment);
    file.and_then(|file| file.write_all_at(&[1], FIRST_RECORD)).expect("the first segment");
    driver.produce(producer.clone(), 3);
    scene.clients.push(driver.start_producer(producer.size(1_000)));
}

/// The broker stores it compressed. Only the cleaner unpacks it, and runs out of memory.
fn write_a_record_larger_than_the_heap(scene: &mut Scene) {
    let (driver, small) = (scene.cluster.driver(), Producer::to(scene.topic).key("same"));
    let large = small.clone().size(130_000_000).values(Values::Zeros);
    let large = large.set("compression.type", "gzip").set("max.request.size", 200_000_000);
    driver.produce(large.set("buffer.memory", 200_000_000), 1);
    driver.produce(small, 1);
}

impl Scene<'_> {
    fn small_segments(&self) -> Topic {
        Topic::new(self.topic).set("segment.bytes", 1 << 20)
    }

    /// Creates the topic, and writes 100 small records a second to it.
    pub(super) fn trickle(&mut self, topic: Topic) {
        let driver = self.cluster.driver();
        driver.create_topic(topic);
        self.clients.push(driver.start_producer(Producer::to(self.topic).size(100)));
    }

    /// Returns once the agent has seen a commit of its group.
    pub(super) fn read(&mut self, consumer: Consumer) {
        let consumer = self.cluster.driver().start_consumer(consumer);
        wait_for("a commit", || consumer.records() > 0);
        self.clients.push(consumer);
        let group = [("group", self.topic)];
        self.agent.wait_for_value("kafka.consumer_group.offset_sum", &group, |sum| sum > 0.0);
    }
}
