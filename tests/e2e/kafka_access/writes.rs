//! The calls that remediation makes.

use std::{collections::BTreeMap, time::SystemTime};

use brokerguard::{
    kafka::{Address, Client, Entity, Error, Name, PartitionId, SettingSource, ZooKeeperSession},
    series::WallTime,
};
use brokerguard_lab::{
    Cluster, KAFKA_3_6, KAFKA_4_1, KAFKA_4_4, Producer, Topic, Values, free_port, wait_for,
    wait_until,
};

use super::{block_on, plaintext};

#[test]
fn every_write_works_on_kafka_4_with_the_local_broker_gone() {
    for version in [KAFKA_4_1, KAFKA_4_4] {
        let cluster = Cluster::shared(version);
        let client = without_local_broker(cluster);
        a_partition_serves_as_a_log(cluster, &client);
        foreign_records_are_passed_over(cluster, &client);
        a_quota_is_set_and_removed(cluster, &client);
        a_broker_setting_shows_its_levels(&client);
        let log = PartitionId::new("writes-log", 0);
        block_on(client.reorder(&log, &[1])).unwrap();
        block_on(client.elect_preferred(&log)).unwrap();
        assert!(matches!(block_on(client.reorder(&log, &[1, 1])), Err(Error::Refused(_))));
    }
}

#[test]
fn under_zookeeper_writes_find_the_controller() {
    let cluster = Cluster::builder(KAFKA_3_6).zookeeper().nodes(2).start();
    cluster.driver().create_topic(Topic::new("orders").assignment(&[&[1, 2]]));
    let orders = PartitionId::new("orders", 0);
    // One of the two is not the controller.
    for (id, order) in [(1, [2, 1]), (2, [1, 2])] {
        let client = Client::with_failover(&plaintext(cluster.node(id).address()));
        client.set_zookeeper_session(ZooKeeperSession::Connected);
        block_on(client.create_topic(&format!("made-by-{id}"), 2, &[])).unwrap();
        block_on(client.reorder(&orders, &order)).unwrap();
        let seen = || block_on(client.partitions(&["orders"])).unwrap()[&orders].clone();
        wait_until("the new order", seen, |it| it.replicas == order);
        block_on(client.elect_preferred(&orders)).unwrap();
        wait_until("the new leader", seen, |it| it.leader == Some(order[0]));
    }
    let client = without_local_broker(&cluster);
    a_partition_serves_as_a_log(&cluster, &client);
    a_quota_is_set_and_removed(&cluster, &client);
    a_broker_setting_shows_its_levels(&client);
}

/// Nothing listens at its bootstrap address, and it remembers broker 1.
fn without_local_broker(cluster: &Cluster) -> Client {
    let config = plaintext(([127, 0, 0, 1], free_port()).into());
    let address = Address { host: "127.0.0.1".into(), port: cluster.node(1).address().port() };
    let peers = BTreeMap::from([(1, address)]);
    let [local_only, with_failover] = [Client::new(&config), Client::with_failover(&config)];
    local_only.remember_peers(&peers);
    with_failover.remember_peers(&peers);
    assert!(matches!(block_on(local_only.live_brokers()), Err(Error::Unreachable { .. })));
    assert!(matches!(block_on(with_failover.ping()), Err(Error::Unreachable { .. })));
    assert!(block_on(with_failover.live_brokers()).unwrap().contains(&1));
    with_failover
}

fn a_partition_serves_as_a_log(cluster: &Cluster, client: &Client) {
    let log = PartitionId::new("writes-log", 0);
    let create = || {
        let stamped = [("message.timestamp.type", "LogAppendTime")];
        wait_for("the topic", || block_on(client.create_topic(&log.topic, 1, &stamped)));
    };
    let read = |from| {
        let fetched = block_on(client.read(&log, from)).unwrap();
        let values = fetched.records.into_iter().flat_map(|record| record.value);
        (fetched.start, fetched.end, String::from_utf8(values.collect()).unwrap())
    };
    assert!(block_on(client.partitions(&[&log.topic])).unwrap().is_empty());
    create();
    create();
    let empty = wait_for("its leader", || block_on(client.read(&log, None)));
    let before = WallTime::from(SystemTime::now());
    let offsets = [b"a", b"b", b"c"].map(|value| block_on(client.append(&log, value)).unwrap());
    assert_eq!(offsets, [0, 1, 2]);
    let first = block_on(client.read(&log, None)).unwrap().records.remove(0);
    assert!((before..=SystemTime::now().into()).contains(&first.at));
    assert_eq!(read(Some(1)), (0, 3, "bc".into()));

    block_on(client.trim(&log, 2)).unwrap();
    assert_eq!(read(None), (2, 3, "c".into()));
    for outside in [0, 3, 9] {
        assert_eq!(read(Some(outside)), (2, 3, String::new()));
    }

    cluster.driver().delete_topic(&log.topic);
    wait_for("the topic to go", || block_on(client.read(&log, Some(3))).is_err());
    wait_for("a topic with a new id", || {
        create();
        block_on(client.read(&log, Some(3))).is_ok_and(|it| it.topic_id != empty.topic_id)
    });
}

fn foreign_records_are_passed_over(cluster: &Cluster, client: &Client) {
    let driver = cluster.driver();
    let log = PartitionId::new("writes-foreign", 0);
    driver.create_topic(Topic::new(&log.topic).set("max.message.bytes", 3_000_000));
    let producer = Producer::to(&log.topic).values(Values::Zeros);
    driver.produce(producer.clone().set("compression.type", "gzip"), 50);
    driver.produce(producer.clone().size(2_500_000).set("max.request.size", 3_000_000), 1);
    driver.open_transaction(producer, 5).commit();
    wait_until("the commit's marker", || driver.end_offset(&log.topic, 0), |&end| end == 57);
    block_on(client.append(&log, b"ours")).unwrap();

    let mut next = 0;
    let mut sizes = Vec::new();
    while next <= 57 {
        let records = block_on(client.read(&log, Some(next))).unwrap().records;
        next = records.last().expect("progress").offset + 1;
        sizes.extend(records.iter().map(|record| record.value.len()).filter(|&size| size > 0));
    }
    assert_eq!(sizes, [2_500_000, 4]);
}

/// A limit on topic changes, which unlike a byte rate alters no other test's beans.
fn a_quota_is_set_and_removed(cluster: &Cluster, client: &Client) {
    const KEY: &str = "controller_mutation_rate";
    let user = Some(Name::Exact("CN=writes, O=é".into()));
    let client_id = Some(Name::Default);
    let entity = Entity { user, client_id };
    let in_java = [("user", "CN=writes, O=é"), ("client-id", "<default>")];
    for value in [Some(1000.0), None] {
        block_on(client.set_quota(&entity, KEY, value)).unwrap();
        let ours = || block_on(client.quotas()).unwrap().get(&entity).map(|limits| limits[KEY]);
        let both = || [ours(), cluster.driver().quota(&in_java, KEY)];
        wait_until("the quota", both, |seen| *seen == [value; 2]);
        let dump = || cluster.driver().dump_settings().iter().any(|it| it.contains("CN=writes"));
        wait_for("the dump to agree", || dump() == value.is_some());
    }
}

fn a_broker_setting_shows_its_levels(client: &Client) {
    const KEY: &str = "background.threads";
    let set = |value, trial| block_on(client.set_broker_setting(1, KEY, value, trial));
    let shows = |expected: &[(SettingSource, &str)]| {
        let levels = || block_on(client.broker_setting(1, KEY)).unwrap();
        wait_until("the levels", levels, |levels| {
            let seen = levels.iter().map(|it| (it.source, it.value.as_deref().unwrap()));
            seen.eq(expected.iter().copied())
        });
    };
    let refusal = set(Some("21"), true).unwrap_err();
    assert!(matches!(&refusal, Error::Refused(message) if message.contains("double")), "{refusal}");
    set(Some("11"), false).unwrap();
    shows(&[(SettingSource::Broker, "11"), (SettingSource::BuiltIn, "10")]);
    set(None, false).unwrap();
    shows(&[(SettingSource::BuiltIn, "10")]);
    assert_eq!(block_on(client.broker_setting(1, "no.such.key")), Ok(vec![]));
    let away = block_on(client.broker_setting(9, KEY)).unwrap_err();
    assert!(away.to_string().contains("BrokerNotAvailable"), "{away}");
}
