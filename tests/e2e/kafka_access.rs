//! The Kafka client against real listeners.

mod details;
mod kerberos;
mod secured;
mod slow_broker;
mod writes;

use std::{net::SocketAddr, sync::LazyLock};

use brokerguard::{
    config,
    kafka::{Broker, Client, Error, Offset, Offsets, PartitionId, Protocol, SettingSource},
};
use brokerguard_lab::{Cluster, Consumer, KAFKA_4_4, Producer, Topic, wait_for, wait_until};
use tokio::runtime::{Builder, Runtime};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(future)
}

pub(crate) fn plaintext(address: SocketAddr) -> config::Kafka {
    let bootstrap = (address.ip().to_string(), address.port());
    config::Kafka { bootstrap, ..Default::default() }
}

#[test]
fn every_call_reads_what_kafkas_own_clients_wrote() {
    let cluster = Cluster::shared(KAFKA_4_4);
    let driver = cluster.driver();
    let node = cluster.node(1);
    // Another spelling of the address, so that it is not the advertised one.
    let bootstrap = ("127.1".into(), node.address().port());
    let client = Client::new(&config::Kafka { bootstrap, ..plaintext(node.address()) });
    driver.create_topic(Topic::new("calls.v1").partitions(2).tiered());
    driver.produce(Producer::to("calls.v1").partition(0), 3000);
    let [full, empty] = [0, 1].map(|index| PartitionId::new("calls.v1", index));

    let seen = wait_for("the cluster", || block_on(client.cluster()));
    assert_eq!((seen.local, seen.brokers[&1].port), (Some(1), node.address().port()));
    assert_eq!(seen.id.unwrap().len(), 22);

    let topics = block_on(client.topics(Some(&["calls.v1", "calls-unmade"]))).unwrap();
    let partition = &topics["calls.v1"].as_ref().unwrap().partitions[&1];
    assert_eq!((partition.leader, &partition.isr, topics.len()), (Some(1), &vec![1], 1));

    let settings = block_on(client.topic_settings(&["calls.v1", "calls-unmade"], &[])).unwrap();
    let segment = &settings["calls.v1"].as_ref().unwrap()["segment.bytes"];
    assert_eq!((segment.value.as_deref(), segment.source), (Some("1048576"), SettingSource::Topic));
    assert_eq!(settings.len(), 1);
    let settings = block_on(client.broker_settings()).unwrap();
    let sources = ["log.dirs", "num.io.threads"].map(|key| settings[key].source);
    assert_eq!(sources, [SettingSource::File, SettingSource::BuiltIn]);

    let dirs = block_on(client.log_dirs()).unwrap();
    let dir = dirs.iter().find(|dir| dir.path == node.log_dirs[0]).unwrap();
    assert!(dir.error.is_none() && dir.usable_bytes.unwrap() < dir.total_bytes.unwrap());
    assert!(dir.replicas.iter().any(|replica| replica.partition == empty && replica.bytes == 0));
    assert!(dir.replicas.iter().any(|replica| replica.partition == full && replica.bytes > 0));

    let quorum = block_on(client.quorum()).unwrap();
    assert_eq!((quorum.leader, quorum.voters.len()), (1, 1));
    assert!(quorum.voters[0].end_offset >= Some(quorum.high_watermark));

    let offset = |which, id: &PartitionId| {
        block_on(client.offsets(Broker::Id(1), which, &[id.clone(), id.clone()]))?[id].clone()
    };
    assert_eq!(offset(Offset::Latest, &full), Ok(Some(3000)));
    assert_eq!(offset(Offset::Earliest, &full), Ok(Some(0)));
    assert!(offset(Offset::Latest, &PartitionId::new("calls.v1", 2)).is_err());
    assert_eq!(offset(Offset::LatestTiered, &empty), Ok(None));
    wait_until(
        "the local log to start where the uploads end",
        || [Offset::LatestTiered, Offset::EarliestLocal].map(|which| offset(which, &full).unwrap()),
        |seen| matches!(seen, [Some(tiered), Some(local)] if tiered + 1 == *local),
    );

    let consumer = driver.start_consumer(Consumer::new("calls", "calls.v1"));
    wait_until("the consumer to finish", || consumer.records(), |&records| records == 3000);
    let mut groups = block_on(client.groups()).unwrap();
    groups.retain(|group| &*group.name == "calls");
    assert_eq!((groups[0].protocol, &*groups[0].state), (Protocol::Classic, "Stable"));
    let members = block_on(client.members(&groups)).unwrap()["calls"].clone().unwrap();
    assert_eq!((members.count, members.topics), (1, Some(["calls.v1".into()].into())));
    assert_eq!(
        block_on(client.commits(&["calls"])).unwrap()["calls"].as_ref().unwrap()[&full],
        3000
    );

    assert_eq!(block_on(client.missing_acls(&["calls.v1"])), Ok(vec![]));
    let all = block_on(client.topics(None)).unwrap();
    assert!(all.contains_key("calls.v1"));
    assert!(!all.contains_key("calls-unmade") && !all.contains_key("_any_name_"));
    assert!(block_on(client.groups()).unwrap().iter().all(|group| &*group.name != "_any_name_"));
}

/// For a cluster whose third broker has stopped, so that these calls need none of their own.
pub(crate) fn followers_moves_and_a_stopped_broker_are_seen(cluster: &Cluster) {
    let driver = cluster.driver();
    let client = Client::new(&plaintext(cluster.node(2).address()));
    driver.create_topic(Topic::new("moving").assignment(&[&[1, 2]]));
    driver.produce("moving", 10);
    let ids = [PartitionId::new("moving", 0)];
    let only = |offsets: Result<Offsets, Error>| offsets?[&ids[0]].clone();
    let end = |broker| only(block_on(client.offsets(broker, Offset::Latest, &ids)));
    assert_eq!(end(Broker::Id(1)), Ok(Some(10)));
    assert!(end(Broker::Local).unwrap_err().to_string().contains("NotLeaderOrFollower"));

    let seen = block_on(client.cluster()).unwrap();
    assert_eq!((seen.local, Vec::from_iter(seen.brokers.into_keys())), (Some(2), vec![1, 2]));
    assert_eq!(block_on(client.quorum()).unwrap().leader, 1);

    driver.reassign("moving", 0, &[1, 3]);
    let moving = block_on(client.reassignments()).unwrap().remove(&ids[0]).unwrap();
    assert_eq!(moving.adding, [3]);
    let partition = || {
        let topic = block_on(client.topics(Some(&["moving"]))).unwrap().remove("moving");
        topic.unwrap().unwrap().partitions.remove(&0).unwrap()
    };
    let partition = wait_until("the move to show", partition, |it| it.replicas.len() == 3);
    assert_eq!((partition.isr, partition.offline), (vec![1, 2], vec![3]));
}
