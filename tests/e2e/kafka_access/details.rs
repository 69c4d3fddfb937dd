//! Transactions, producer ids, timestamps and throttles, from a real broker to their series.

use std::time::SystemTime;

use brokerguard::{
    collect::Collector,
    model::{Demand, ReadPlan, RequestList},
    series::{Gap, Labels},
};
use brokerguard_lab::{Cluster, KAFKA_3_9, KAFKA_4_4, Producer, Topic, wait_until};

use super::slow_broker::collector;

type Rows = Vec<(Labels, f64)>;

struct Reader(Collector);

impl Reader {
    fn beside(cluster: &Cluster) -> Self {
        let node = cluster.node(1);
        Self(collector(&format!("{}\n[kafka]\nbootstrap = '{}'", node.jmx.toml(), node.address())))
    }

    /// Runs rounds as a policy that requests `name` for `topic`, until a complete reading has rows
    /// of that topic which pass the test.
    fn until(&mut self, name: &str, topic: &str, holds: impl Fn(&Rows) -> bool) -> Rows {
        let list = RequestList { labels: vec![Labels::new([("topic", topic)])], is_cut: false };
        let plan = ReadPlan(vec![Demand {
            series: vec![name.into()],
            beans: usize::MAX,
            requests: [(name.into(), list)].into(),
            ..Demand::default()
        }]);
        let round = || {
            let snapshot = self.0.collect(&plan, SystemTime::now().into());
            let reading = snapshot.readings.iter().find(|it| *it.metric.name == *name);
            // A new request has no answer until the pause after the last read is over.
            let Some(reading) = reading else {
                return (Rows::new(), Some(Gap::NotRequested), snapshot.warnings.clone());
            };
            let mut rows = reading.values.clone();
            rows.retain(|(labels, _)| labels.get("topic").is_none_or(|own| own == topic));
            (rows, reading.gap(), snapshot.warnings.clone())
        };
        wait_until(name, round, |(rows, gap, _)| gap.is_none() && holds(rows)).0
    }

    fn value(&mut self, name: &str, topic: &str, holds: impl Fn(f64) -> bool) {
        self.until(name, topic, |rows| matches!(rows[..], [(_, value)] if holds(value)));
    }
}

#[test]
fn what_holds_a_partition_back_is_read_from_old_and_new_brokers() {
    for version in [KAFKA_3_9, KAFKA_4_4] {
        let cluster = Cluster::builder(version).tiered().set("broker.rack", "a").start();
        let reader = &mut Reader::beside(&cluster);
        an_open_transaction_is_named_until_it_ends(&cluster, reader);
        producer_ids_and_record_times_are_read(&cluster, reader);
        a_throttle_is_seen_with_its_topics(&cluster, reader);
    }
}

fn an_open_transaction_is_named_until_it_ends(cluster: &Cluster, reader: &mut Reader) {
    let driver = cluster.driver();
    driver.create_topic(Topic::new("held").partitions(2));
    driver.produce(Producer::to("held").partition(1), 5);
    let transaction = driver.open_transaction(Producer::to("held").partition(1), 3);

    reader.value("kafka.partition.transaction.held", "held", |seconds| seconds > 0.0);
    let is_ongoing = |(labels, _): &(Labels, f64)| labels.get("state") == Some("ongoing");
    let rows = reader.until("kafka.transaction.age", "held", |rows| rows.iter().any(is_ongoing));
    let [(labels, age)] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!(labels.get("partition"), Some("1"));
    assert!(["transactional_id", "producer_id"].iter().all(|key| labels.get(key) > Some("")));
    assert!((0.0..600.0).contains(age), "{age}");
    reader.value("kafka.transaction.start_offset", "held", |offset| offset == 5.0);

    transaction.commit();
    reader.until("kafka.transaction.age", "held", Vec::is_empty);
    reader.until("kafka.partition.transaction.held", "held", Vec::is_empty);
}

fn producer_ids_and_record_times_are_read(cluster: &Cluster, reader: &mut Reader) {
    let driver = cluster.driver();
    driver.create_topic(Topic::new("audit"));
    let produce = || driver.produce(Producer::to("audit").set("enable.idempotence", true), 1);
    produce();
    reader.value("kafka.topic.producer.count", "audit", |ids| ids == 1.0);
    produce();
    reader.value("kafka.topic.producer.rate", "audit", |rate| rate > 0.0);

    let is_recent = |age| age > 0.0 && age < 600.0;
    reader.value("kafka.partition.timestamp.ahead", "audit", |seconds| seconds == 0.0);
    reader.value("kafka.partition.oldest.age", "audit", is_recent);
    reader.value("kafka.partition.local.size", "audit", |bytes| bytes > 0.0);

    driver.create_topic(Topic::new("kept").tiered().set("local.retention.ms", 3_600_000));
    driver.produce(Producer::to("kept").size(10_000), 300);
    reader.value("kafka.partition.oldest.age", "kept", is_recent);
}

fn a_throttle_is_seen_with_its_topics(cluster: &Cluster, reader: &mut Reader) {
    let driver = cluster.driver();
    driver.create_topic(Topic::new("slow").set("leader.replication.throttled.replicas", "0:1"));
    for name in ["topic.replication.factor", "topic.racks", "cluster.racks", "cluster.brokers"] {
        reader.value(&format!("kafka.{name}"), "slow", |count| count == 1.0);
    }
    reader.until("kafka.replication.throttle", "slow", Vec::is_empty);

    driver.set_broker_config(Some(1), "leader.replication.throttled.rate", Some("1000"));
    let is_out = |rows: &Rows, expected: f64| matches!(&rows[..], [(at, value)] if at.get("direction") == Some("out") && *value == expected);
    reader.until("kafka.replication.throttle", "slow", |rows| is_out(rows, 1000.0));
    reader.until("kafka.topic.replication.throttled", "slow", |rows| is_out(rows, 1.0));
    reader.value("kafka.cluster.reassigning", "slow", |partitions| partitions == 0.0);

    driver.set_broker_config(Some(1), "leader.replication.throttled.rate", None);
    reader.until("kafka.replication.throttle", "slow", Vec::is_empty);
}
