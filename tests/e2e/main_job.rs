//! Three real brokers, an agent beside each, and a real Collector.

use std::collections::BTreeMap;

use brokerguard::engine::Health;
use brokerguard_lab::*;

const TOPIC_BEAN: &str = "kafka.server:type=BrokerTopicMetrics";

#[test]
fn the_main_job_on_kafka_4_1() {
    main_job(KAFKA_4_1, "http/protobuf");
}

#[test]
fn the_main_job_on_kafka_4_4() {
    main_job(KAFKA_4_4, "grpc");
}

struct Fleet {
    cluster: Cluster,
    collector: Collector,
    /// That of broker 2 has JMX alone.
    agents: Vec<Agent>,
}

fn main_job(version: &str, protocol: &str) {
    let collector = Collector::running(Security::Plain);
    let endpoint =
        if protocol == "grpc" { collector.grpc_endpoint() } else { collector.http_endpoint() };
    let config = format!(
        "[otlp]\nendpoint = {endpoint:?}\nprotocol = {protocol:?}\n[policy.replica-health]\nhold = '2s'\n"
    );
    let cluster =
        Cluster::builder(version).nodes(3).set("auto.leader.rebalance.enable", false).start();
    let agents = vec![
        Agent::beside(cluster.node(1), &config),
        Agent::with_jmx_alone(cluster.node(2), &config),
        Agent::beside(cluster.node(3), &config),
    ];
    let fleet = Fleet { cluster, collector, agents };
    fleet.wait_until_well();
    let broker = fleet.agents[2].status().broker;
    assert_eq!((broker.node.node_id, broker.node.version.as_deref()), (Some(3), Some(version)));

    fleet.what_was_produced_arrives_as_the_broker_counts_it();
    fleet.a_topic_whose_leader_leaves_and_returns_counts_on();
    fleet.a_dead_broker_is_found_and_then_forgiven();
    fleet.no_counter_ever_fell();
}

impl Fleet {
    fn what_was_produced_arrives_as_the_broker_counts_it(&self) {
        let (driver, node) = (self.cluster.driver(), self.cluster.node(1));
        // Kafka refuses two such names in one cluster, so their dots and underscores differ elsewhere.
        for (topic, records) in [("orders.eu.v1", 1_500), ("orders_us_v1", 700)] {
            driver.create_topic(Topic::new(topic).assignment(&[&[1, 2, 3]]));
            driver.produce(Producer::to(topic).size(1_000), records);
            let bean = format!("{TOPIC_BEAN},name=BytesInPerSec,topic={topic}");
            let bytes = driver.number(node, &bean, "Count").unwrap();
            assert!(bytes > records as f64 * 1_000.0);
            self.wait_for_point(
                1,
                "kafka.topic.io",
                &[("topic", topic), ("direction", "in")],
                bytes,
            );
            self.wait_for_point(
                1,
                "kafka.topic.message.count",
                &[("topic", topic)],
                records as f64,
            );
        }
        let count = |id, name| {
            let bean = format!("{TOPIC_BEAN},name={name}");
            driver.number(self.cluster.node(id), &bean, "Count").unwrap()
        };
        self.wait_for_point(1, "kafka.message.count", &[], 2_200.0);
        self.wait_for_point(
            1,
            "kafka.network.io",
            &[("direction", "in")],
            count(1, "BytesInPerSec"),
        );
        let replicated = count(2, "ReplicationBytesInPerSec");
        assert!(replicated > 2_200_000.0);
        self.wait_for_point(2, "kafka.replication.io", &[("direction", "in")], replicated);
        self.wait_for_point(2, "kafka.network.io", &[("direction", "in")], 0.0);
    }

    fn a_topic_whose_leader_leaves_and_returns_counts_on(&self) {
        let (driver, topic) = (self.cluster.driver(), "orders.eu.v1");
        let (name, labels) = ("kafka.topic.message.count", [("topic", topic)]);
        let lead = |replicas: &[u32]| {
            driver.reassign(topic, 0, replicas);
            driver.elect_preferred(topic, 0);
        };
        lead(&[2, 1, 3]);
        wait_until("the series to end", || self.agents[0].value(name, &labels), Option::is_none);
        lead(&[1, 2, 3]);
        driver.produce(topic, 100);
        self.wait_for_point(1, name, &labels, 1_600.0);
    }

    fn a_dead_broker_is_found_and_then_forgiven(&self) {
        let (driver, victim) = (self.cluster.driver(), &self.agents[2]);
        driver.create_topic(Topic::new("spread").assignment(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]));
        driver.produce(Producer::to("spread").partition(2), 300);
        self.wait_for_point(3, "kafka.message.count", &[], 300.0);
        self.wait_until_well();

        self.cluster.node(3).kill();
        victim.wait_for_firing("broker-down");
        let named = self.agents[0].wait_for_firing("under-replicated");
        self.agents[1].wait_for_firing("under-replicated");
        assert_eq!(named.labels.get("broker"), Some("3"), "{named:?}");
        assert_eq!(victim.status().health, Health::Critical);
        assert_eq!(victim.firing("blind"), None);
        self.wait_for_point(3, "brokerguard.finding", &[("rule", "broker-down")], 1.0);

        let down = self.points(3, "kafka.broker.up", &[]);
        let down_since = down.iter().rfind(|point| point.value == 1.0).unwrap().time;
        assert_eq!(down.last().unwrap().value, 0.0);
        let counted = self.points(3, "kafka.partition.count", &[]);
        // The round in which it died may have read some beans first.
        assert!(counted.iter().filter(|point| point.time > down_since).count() <= 1);

        self.cluster.node(3).start();
        self.wait_until_well();
        wait_until(
            "both ends in the Collector",
            || self.collector.events(),
            |events| {
                ["broker-down", "under-replicated"].iter().all(|rule| {
                    let has = |event: &Event, text: &str| {
                        event.attributes.values().any(|each| each == text)
                    };
                    events.iter().any(|event| has(event, rule) && has(event, "resolved"))
                })
            },
        );
        driver.elect_preferred("spread", 2);
        driver.produce(Producer::to("spread").partition(2), 50);
        self.wait_for_point(3, "kafka.message.count", &[], 350.0);
    }

    fn no_counter_ever_fell(&self) {
        let mut last = BTreeMap::new();
        for point in self.collector.points().iter().filter(|point| point.kind == PointKind::Counter)
        {
            let series = (point.resource.clone(), point.name.clone(), point.attributes.clone());
            if let Some((start, value)) = last.insert(series, (point.start, point.value)) {
                assert!(point.start == start && point.value >= value, "{value} before {point:?}");
            }
        }
        assert!(last.len() > 50);
    }

    fn wait_until_well(&self) {
        for agent in &self.agents {
            agent.wait_for_status("good health", |_| agent.sees_healthy_replicas());
        }
    }

    fn points(&self, node: u32, name: &str, attributes: &[(&str, &str)]) -> Vec<Point> {
        let mut points = self.collector.points_of(name, attributes);
        points.retain(|point| point.resource.get("kafka.node.id") == Some(&node.to_string()));
        points
    }

    #[track_caller]
    fn wait_for_point(&self, node: u32, name: &str, attributes: &[(&str, &str)], value: f64) {
        wait_until(
            &format!("{name} {attributes:?} of node {node} to arrive as {value}"),
            || self.points(node, name, attributes).last().map(|point| point.value),
            |last| *last == Some(value),
        );
    }
}
