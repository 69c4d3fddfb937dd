//! Faults of tiered storage. Segments hold 1 MiB, and records 1,000 bytes.

use std::time::Duration;

use super::{Fault, Scene, Suite};
use crate::{
    Consumer,
    Effect::{self, Fail, Hang},
    Operation::{self, Copy, Delete, Fetch},
    Producer, Topic, wait_for,
};

const CONFIG: &str = "
[policy.tiered-storage]
window = '16s'
hold = '2s'
settings.max_topics = 100
";

const QUOTA: &str = "remote.log.manager.copy.max.bytes.per.second";

/// A tiered topic with steady traffic, whose uploads fall behind.
const LAG: Fault = Fault {
    rule: "copy-lag",
    prepare: |scene| scene.traffic(scene.tiered(), 500),
    heal: |scene| scene.heal(),
    ..Fault::USUAL
};

const FAILS: Fault = Fault { cause: "backend-errors", inject: |it| it.fault(Copy, Fail), ..LAG };
const HANGS: Fault = Fault { cause: "upload-hung", inject: |it| it.fault(Copy, Hang), ..LAG };

const DELETES: Fault = Fault {
    rule: "delete-stalled",
    prepare: |scene| scene.traffic(scene.tiered().set("retention.ms", 5_000), 500),
    ..LAG
};

pub(super) fn store() -> Suite {
    let faults = vec![
        Fault { name: "uploads-fail", ..FAILS },
        Fault { name: "uploads-fail-errors", rule: "copy-errors", ..FAILS },
        Fault { name: "uploads-fail-jmx-alone", jmx_alone: true, ..FAILS },
        Fault { name: "uploads-hang", ..HANGS },
        Fault { name: "uploads-hang-jmx-alone", jmx_alone: true, ..HANGS },
        Fault {
            name: "one-partition-hangs",
            says: "(partition 1)",
            prepare: |scene| scene.traffic(scene.tiered().partitions(3), 1_000),
            inject: |scene| {
                let partition = format!("{}-1", scene.topic);
                scene.cluster.remote_store().inject_on(&partition, Copy, Hang);
            },
            heal: |scene| scene.cluster.remote_store().heal_on(&format!("{}-1", scene.topic)),
            ..HANGS
        },
        Fault {
            name: "uploads-slow",
            cause: "backend-slow",
            prepare: |scene| {
                scene.traffic(scene.tiered(), 1_000);
                // On a busy machine a producer starts slowly, and its full rate would be a spike.
                wait_for("steady traffic", || scene.clients[0].records() >= 20_000);
            },
            inject: |scene| scene.fault(Copy, slow(3)),
            ..LAG
        },
        Fault {
            name: "ingest-spike",
            cause: "ingest-spike",
            prepare: |scene| {
                scene.fault(Copy, slow(1));
                scene.traffic(scene.tiered(), 300);
                scene.agent.wait_for_rounds(12);
            },
            inject: |scene| scene.clients[0].set_rate(2_500),
            heal: |scene| {
                scene.clients[0].set_rate(300);
                scene.heal();
            },
            ..LAG
        },
        Fault {
            name: "old-topic-tiered",
            cause: "initial-backlog",
            says: "is draining",
            prepare: |scene| {
                let driver = scene.cluster.driver();
                driver.create_topic(Topic::new(scene.topic).set("segment.bytes", 1 << 20));
                driver.produce(scene.topic, 40_000);
                scene.fault(Copy, slow(2));
            },
            inject: enable_tiering,
            ..LAG
        },
        Fault {
            name: "open-transaction",
            cause: "open-transaction",
            inject: |scene| {
                scene.transaction = Some(scene.cluster.driver().open_transaction(scene.topic, 10));
            },
            heal: |scene| scene.transaction.take().expect("it was opened").commit(),
            ..LAG
        },
        Fault {
            name: "deletes-fail",
            cause: "backend-errors",
            inject: |scene| scene.fault(Delete, Fail),
            ..DELETES
        },
        Fault {
            name: "deletes-hang",
            cause: "delete-hung",
            inject: |scene| scene.fault(Delete, Hang),
            ..DELETES
        },
        Fault {
            name: "reads-fail",
            rule: "fetch-errors",
            cause: "backend-errors",
            prepare: fill_the_store,
            inject: |scene| scene.read_from_the_store(Fail),
            ..LAG
        },
        Fault {
            name: "reads-slow",
            rule: "read-saturated",
            cause: "backend-slow",
            alone: true,
            prepare: fill_the_store,
            inject: |scene| scene.read_from_the_store(slow(1)),
            ..LAG
        },
        Fault {
            name: "pool-saturated",
            cause: "pool-saturated",
            alone: true,
            prepare: |scene| scene.traffic(scene.tiered().partitions(12), 4_000),
            inject: |scene| scene.fault(Copy, slow(5)),
            ..LAG
        },
        Fault {
            name: "copy-quota",
            cause: "copy-quota",
            alone: true,
            prepare: |scene| scene.traffic(scene.tiered(), 1_000),
            inject: |scene| {
                scene.cluster.driver().set_broker_config(Some(1), QUOTA, Some("300000"))
            },
            heal: |scene| {
                // With JMX alone, this is the only sign that there is a quota.
                scene.agent.wait_for_value("kafka.tiered.copy.throttle_time", &[], |it| it > 0.0);
                scene.cluster.driver().set_broker_config(Some(1), QUOTA, None);
            },
            ..LAG
        },
    ];
    Suite { cluster: |cluster| cluster.tiered(), config: CONFIG.into(), faults }
}

pub(super) fn metadata() -> Suite {
    let fault = Fault {
        name: "metadata-replica-lost",
        rule: "metadata-unhealthy",
        cause: "under-replicated",
        prepare: |scene| {
            scene.traffic(scene.tiered().assignment(&[&[1]]), 500);
            let replicas = || scene.cluster.driver().in_sync_replicas("__remote_log_metadata", 0);
            wait_for("both replicas of the metadata topic", || replicas().len() == 2);
        },
        inject: |scene| scene.cluster.node(2).stop(),
        heal: |scene| scene.cluster.node(2).start(),
        ..Fault::USUAL
    };
    Suite {
        cluster: |cluster| cluster.nodes(2).tiered(),
        config: CONFIG.into(),
        faults: vec![fault],
    }
}

fn slow(seconds: u64) -> Effect {
    Effect::Slow(Duration::from_secs(seconds))
}

fn enable_tiering(scene: &mut Scene) {
    let (driver, key) = (scene.cluster.driver(), "remote.storage.enable");
    driver.set_topic_config(scene.topic, key, Some("true"));
    wait_for("the setting", || driver.topic_config(scene.topic, key));
    // A new partition has the agent read topic settings now, and not within a minute.
    driver.create_topic(Topic::new(&format!("{}.nudge", scene.topic)));
}

fn fill_the_store(scene: &mut Scene) {
    scene.cluster.driver().create_topic(scene.tiered());
    scene.cluster.driver().produce(scene.topic, 4_000);
    scene.cluster.node(1).wait_for_first_segment_to_leave(&format!("{}-0", scene.topic));
}

impl Scene<'_> {
    fn tiered(&self) -> Topic {
        Topic::new(self.topic).tiered()
    }

    /// Returns once an upload has ended.
    fn traffic(&mut self, topic: Topic, records_a_second: u32) {
        let driver = self.cluster.driver();
        driver.create_topic(topic);
        self.clients.push(driver.start_producer(Producer::to(self.topic).rate(records_a_second)));
        let copies = [("topic", self.topic), ("operation", "copy")];
        self.agent.wait_for_value("kafka.tiered.topic.io", &copies, |bytes| bytes > 0.0);
    }

    fn fault(&self, operation: Operation, effect: Effect) {
        self.cluster.remote_store().inject_on(self.topic, operation, effect);
    }

    fn heal(&self) {
        self.cluster.remote_store().heal_on(self.topic);
    }

    fn read_from_the_store(&mut self, effect: Effect) {
        self.fault(Fetch, effect);
        self.clients
            .push(self.cluster.driver().start_consumer(Consumer::new(self.topic, self.topic)));
    }
}
