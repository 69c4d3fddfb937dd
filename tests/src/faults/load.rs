//! Faults of load: busy handlers, consumers that fall behind, and a disk that fills.

use super::{Fault, Scene, Suite};
use crate::{Consumer, Producer, Topic, Values, wait_for};

pub(super) fn handlers() -> Suite {
    let saturated = Fault {
        name: "handlers-saturated",
        rule: "handlers-saturated",
        cause: "slow-appends",
        alone: true,
        prepare: |scene| {
            let topic = Topic::new(scene.topic).set("compression.type", "gzip");
            scene.cluster.driver().create_topic(topic.set("compression.gzip.level", 9));
            // An idle combined node must read as idle, not as half or twice that.
            let idle = |idle| (0.8..=1.0).contains(&idle);
            scene.agent.wait_for_value("kafka.request_handler.idle", &[], idle);
        },
        inject: |scene| {
            let producer = Producer::to(scene.topic).values(Values::Letters).size(10_000).rate(500);
            let producer = producer.set("batch.size", 200_000).set("buffer.memory", 1_000_000);
            let start = |_| scene.cluster.driver().start_producer(producer.clone());
            scene.clients.extend([1, 2].map(start));
        },
        heal: |scene| scene.clients.clear(),
        ..Fault::USUAL
    };
    Suite {
        cluster: |cluster| cluster.set("num.io.threads", 1),
        config: "[policy.saturation]\nwindow = '6s'\nhold = '2s'".into(),
        faults: vec![saturated],
    }
}

const CONSUMERS: &str = "
[policy.consumer-lag]
window = '12s'
hold = '3s'
settings.min_delay = '3s'
";

pub(super) fn consumers() -> Suite {
    let slow = Fault {
        name: "consumer-slow",
        rule: "lag-growing",
        cause: "too-slow",
        prepare: |scene| scene.consumed(scene.topic.into()),
        inject: |scene| scene.clients[1].set_rate(100),
        heal: |scene| scene.clients[1].set_rate(1_000_000),
        ..Fault::USUAL
    };
    let stopped = Fault {
        name: "consumer-stopped",
        rule: "consumer-stalled",
        cause: "no-members",
        inject: |scene| _ = scene.clients.remove(1).stop(),
        heal: |scene| scene.start_consumer(),
        ..slow
    };
    let past_retention = Fault {
        name: "lag-past-retention",
        rule: "lag-past-retention",
        cause: "data-deleted",
        prepare: |scene| {
            let topic = Topic::new(scene.topic).set("segment.bytes", 1 << 20);
            scene.consumed(topic.set("retention.bytes", 5 << 20));
        },
        inject: |scene| scene.clients[1].pause(),
        heal: |scene| scene.clients[1].resume(),
        ..slow
    };
    Suite {
        cluster: |cluster| cluster,
        config: CONSUMERS.into(),
        faults: vec![slow, stopped, past_retention],
    }
}

pub(super) fn disk() -> Suite {
    let kept = Fault {
        name: "local-segments-kept",
        rule: "disk-filling",
        cause: "local-segments-kept",
        says: "will be full in about",
        prepare: |scene| {
            let topic = Topic::new(scene.topic).tiered().set("local.retention.ms", 86_400_000);
            scene.cluster.driver().create_topic(topic);
        },
        inject: |scene| scene.start_producer(),
        heal: |scene| {
            scene.cluster.driver().set_topic_config(scene.topic, "local.retention.ms", Some("1000"))
        },
        ..Fault::USUAL
    };
    Suite {
        cluster: |cluster| cluster.tiered().small_disk(1, 200),
        config: "[policy.capacity]\nwindow = '20s'\nhold = '3s'".into(),
        faults: vec![kept],
    }
}

impl Scene<'_> {
    /// Returns once the consumer, the second of the clients, has committed.
    pub(super) fn consumed(&mut self, topic: Topic) {
        self.cluster.driver().create_topic(topic);
        self.start_producer();
        self.start_consumer();
        wait_for("a commit", || self.clients[1].records() > 0);
    }

    pub(super) fn start_producer(&mut self) {
        self.clients.push(self.cluster.driver().start_producer(Producer::to(self.topic).rate(500)));
    }

    pub(super) fn start_consumer(&mut self) {
        let consumer = Consumer::new(self.topic, self.topic).set("max.poll.records", 100);
        self.clients.push(self.cluster.driver().start_consumer(consumer));
    }
}
