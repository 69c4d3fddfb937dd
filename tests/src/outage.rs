//! A broker with a small disk, a heavy producer and a light one, whose uploads are about to hang.

use crate::{Agent, Background, Cluster, Effect, Operation, Producer, Topic};

/// Both producers are listed. Only times differ from the defaults, for a disk that lasts seconds.
const GUARD: &str = "
[policy.tiered-storage]
mode = 'enforce'
allow = ['throttle-producer']
window = '10s'
hold = '2s'
settings.throttle.horizon = '2m'

[policy.capacity]
mode = 'enforce'
allow = ['throttle-producer']
window = '12s'
hold = '2s'
settings.throttle.horizon = '2m'

[[remedy.throttleable]]
client_id = '*'
floor = '16KiB'
";

pub struct Outage {
    /// Sends 2 MB a second to the topic `bulk`.
    pub loader: Background,
    /// Sends 20 kB a second to the topic `orders`.
    pub shop: Background,
    pub cluster: Cluster,
}

impl Outage {
    /// Returns once uploads are seen to work.
    pub fn prepare(version: &str) -> Self {
        let cluster = Cluster::builder(version).tiered().small_disk(1, 80);
        let cluster = cluster.set("quota.window.num", 3).start();
        let start = |client, topic, size, rate| {
            cluster.driver().create_topic(Topic::new(topic).tiered());
            let producer = Producer::to(topic).client_id(client).size(size).rate(rate);
            cluster.driver().start_producer(producer.set("buffer.memory", 1 << 20))
        };
        let (loader, shop) =
            (start("loader", "bulk", 10_000, 200), start("shop", "orders", 1_000, 20));
        cluster.node(1).wait_for_first_segment_to_leave("bulk-0");
        Self { loader, shop, cluster }
    }

    /// Returns once the agent has seen a window of health.
    pub fn guard(&self) -> Agent {
        let agent = Agent::beside(self.cluster.node(1), GUARD);
        agent.wait_for_rounds(12);
        agent
    }

    pub fn begin(&self) {
        self.cluster.remote_store().inject(Operation::Copy, Effect::Hang);
    }

    pub fn end(&self) {
        self.cluster.remote_store().heal();
    }

    pub fn broker_lives(&self) -> bool {
        self.cluster.node(1).is_running()
    }

    /// In bytes a second.
    pub fn loader_quota(&self) -> Option<f64> {
        self.cluster.driver().quota(&[("client-id", "loader")], "producer_byte_rate")
    }
}
