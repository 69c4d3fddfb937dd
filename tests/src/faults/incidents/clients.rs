//! Clients that fail, stall or flood.

use std::{sync::LazyLock, time::Duration};

use super::config;
use crate::{
    ClusterBuilder, Consumer, Identity, Misuse, Pki, Producer, Topic,
    faults::{Fault, List, Scene, Suite},
};

pub(super) const CONFIG: &str = "
[policy.consumer-lag]
settings.min_delay = '3s'
";

const NO_USERS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required;";

static ONE_DAY: LazyLock<Identity> = LazyLock::new(|| Pki::shared().issue_for_days("broker", 1));

/// The agent dials neither of them.
pub(super) fn listeners(cluster: ClusterBuilder) -> ClusterBuilder {
    cluster
        .listener("LOGIN", "SASL_PLAINTEXT")
        .set("listener.name.login.sasl.enabled.mechanisms", "PLAIN")
        .set("listener.name.login.plain.sasl.jaas.config", NO_USERS)
        .set("connection.failed.authentication.delay.ms", 0)
        .listener("OUTSIDE", "SSL")
}

pub(super) fn faults() -> Vec<Fault> {
    vec![
        Fault {
            name: "slow-member-rebalances",
            rule: "rebalance-storm",
            cause: "member-rejoining",
            prepare: |scene| {
                scene.trickle(Topic::new(scene.topic).partitions(2));
                scene.read(scene.member());
            },
            inject: |scene| {
                let slow = scene.member().set("max.poll.interval.ms", 2_000);
                let slow = slow.works_for(Duration::from_secs(4));
                scene.clients.push(scene.cluster.driver().start_consumer(slow));
            },
            ..Fault::USUAL
        },
        Fault {
            name: "group-starts-over",
            rule: "offsets-reset",
            cause: "started-over",
            prepare: |scene| {
                let (driver, name) = (scene.cluster.driver(), scene.topic);
                driver.create_topic(name);
                driver.produce(Producer::to(name).size(10), 5_000);
                driver.commit(name, name, 0, 5_000);
                let series = "kafka.consumer_group.offset_sum";
                scene.agent.wait_for_value(series, &[("group", name)], |sum| sum == 5_000.0);
            },
            inject: |scene| {
                scene.cluster.driver().commit(scene.topic, scene.topic, 0, 0);
                let reader = scene.member().rate(100);
                scene.clients.push(scene.cluster.driver().start_consumer(reader));
            },
            ..Fault::USUAL
        },
        Fault {
            name: "live-consumer-stops",
            rule: "consumer-stalled",
            cause: "not-committing",
            prepare: |scene| {
                scene.trickle(scene.topic.into());
                scene.read(scene.member());
            },
            inject: |scene| scene.clients[1].pause(),
            ..Fault::USUAL
        },
        Fault { name: "unread-data-deleted", ..List::Faults.fault("lag-past-retention") },
        Fault {
            name: "records-too-large",
            rule: "requests-rejected",
            cause: "too-large",
            says: "records-too-large",
            prepare: |scene| {
                let topic = Topic::new(scene.topic).set("max.message.bytes", 1_000);
                scene.cluster.driver().create_topic(topic);
            },
            inject: |scene| {
                // A producer splits a batch that is too large, so each must hold one record.
                let producer = Producer::to(scene.topic).size(2_000).rate(10).set("batch.size", 0);
                scene.clients.push(scene.cluster.driver().start_producer(producer));
            },
            ..Fault::USUAL
        },
        Fault {
            name: "failed-logins",
            rule: "auth-failures",
            says: "LOGIN",
            inject: |scene| scene.misuse("LOGIN", Misuse::WrongLogins, 10, 2_000),
            ..Fault::USUAL
        },
        Fault {
            name: "certificate-expires",
            rule: "listener-certificate",
            says: "OUTSIDE",
            inject: |scene| {
                let key = "listener.name.outside.ssl.keystore.location";
                scene.cluster.driver().set_broker_config(
                    Some(1),
                    key,
                    ONE_DAY.keystore_p12.to_str(),
                );
            },
            ..Fault::USUAL
        },
    ]
}

pub(super) const FLOOD: Fault = Fault {
    name: "connection-flood",
    rule: "connection-storm",
    cause: "new-connections",
    alone: true,
    // The rule learns the usual level in its first window.
    prepare: |scene| scene.agent.wait_for_rounds(17),
    inject: |scene| scene.misuse("PLAINTEXT", Misuse::Reconnect, 200, 20_000),
    ..Fault::USUAL
};

pub(super) fn small_backlog() -> Suite {
    let overflow = Fault {
        name: "accept-queue-overflows",
        rule: "accept-overflow",
        inject: |scene| scene.misuse("PLAINTEXT", Misuse::Reconnect, 18, 2_000),
        ..Fault::USUAL
    };
    Suite {
        cluster: |cluster| cluster.set("socket.listen.backlog.size", 1),
        config: config(""),
        faults: vec![overflow],
    }
}

impl Scene<'_> {
    /// It learns of a rebalance at once.
    fn member(&self) -> Consumer {
        Consumer::new(self.topic, self.topic).set("heartbeat.interval.ms", 300)
    }

    pub(super) fn misuse(&mut self, listener: &str, how: Misuse, rate: u32, most: u32) {
        let listener = self.cluster.node(1).listener(listener);
        self.clients.push(self.cluster.driver().misuse(listener, how, rate, most));
    }
}
