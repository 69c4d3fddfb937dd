//! The lab does what the other tests rely on.

use std::{env, fs, path::Path, process::Command, time::Duration};

use brokerguard_lab::{
    Cluster, Consumer, Effect, KAFKA_3_6, KAFKA_3_9, KAFKA_4_1, KAFKA_4_4, Operation, Process,
    Producer, Role, Scratch, Signal, Topic, Values, wait_for, wait_until, wait_within,
};

fn topic_meter(cluster: &Cluster, name: &str, topic: &str) -> Option<f64> {
    let bean = format!("kafka.server:type=BrokerTopicMetrics,name={name},topic={topic}");
    cluster.driver().number(cluster.node(1), &bean, "Count")
}

fn clients_work(cluster: &Cluster, consumer: fn(Consumer) -> Consumer) {
    let (driver, topic, group) = (cluster.driver(), "lab.driven", "lab.group");
    driver.create_topic(Topic::new(topic).partitions(2).set("retention.ms", 7_200_000));
    driver.produce(Producer::to(topic).values(Values::Letters), 100);
    assert_eq!([0, 1].map(|partition| driver.end_offset(topic, partition)), [50, 50]);
    assert_eq!(topic_meter(cluster, "MessagesInPerSec", topic), Some(100.0));
    assert_eq!(topic_meter(cluster, "MessagesInPerSec", "lab.absent"), None);

    let reader = driver.start_consumer(consumer(Consumer::new(group, topic)));
    wait_until("the consumer to catch up", || reader.records(), |&read| read == 100);
    reader.pause();
    let writer = driver.start_producer(Producer::to(topic).partition(0));
    wait_until("background records", || writer.records(), |&sent| sent >= 50);
    let sent = writer.stop();
    assert_eq!(
        (driver.end_offset(topic, 0), driver.committed(group, topic, 0)),
        (50 + sent, Some(50))
    );
    reader.resume();
    wait_until("the consumer to resume", || reader.records(), |&read| read == 100 + sent);
    reader.stop();
    driver.commit("lab.idle", topic, 1, 7);
    assert_eq!([0, 1].map(|each| driver.committed("lab.idle", topic, each)), [None, Some(7)]);

    let lag =
        format!("kafka.cluster:type=Partition,name=LastStableOffsetLag,topic={topic},partition=1");
    let unstable = || driver.number(cluster.node(1), &lag, "Value");
    let transaction = driver.open_transaction(Producer::to(topic).partition(1), 5);
    assert_eq!(unstable(), Some(5.0));
    transaction.commit();
    wait_until("the commit", unstable, |&lag| lag == Some(0.0));

    assert_eq!(driver.topic_config(topic, "retention.ms").unwrap(), "7200000");
    driver.set_topic_config(topic, "retention.ms", None);
    wait_for("the override to go", || driver.topic_config(topic, "retention.ms").is_none());
    driver.delete_topic(topic);
    wait_for("its meter to go", || topic_meter(cluster, "MessagesInPerSec", topic).is_none());
}

fn uploads_fail_and_recover(cluster: &Cluster) {
    let (driver, store, topic) = (cluster.driver(), cluster.remote_store(), "lab.tiered");
    store.inject_on(topic, Operation::Copy, Effect::Fail);
    driver.create_topic(Topic::new(topic).tiered());
    driver.produce(topic, 2_500);
    let count = |meter| topic_meter(cluster, meter, topic).unwrap_or(0.0);
    wait_for("a failed upload", || count("RemoteCopyErrorsPerSec") > 0.0);
    assert_eq!(count("RemoteCopyBytesPerSec"), 0.0);
    store.heal_on(topic);
    wait_for("an upload", || count("RemoteCopyBytesPerSec") > 0.0);
}

#[test]
fn clients_and_tiering_work_on_4_1() {
    clients_work(Cluster::shared(KAFKA_4_1), |classic| classic);
    uploads_fail_and_recover(Cluster::shared(KAFKA_4_1));
}

#[test]
fn clients_and_tiering_work_on_4_4() {
    clients_work(Cluster::shared(KAFKA_4_4), Consumer::kip_848);
    uploads_fail_and_recover(Cluster::shared(KAFKA_4_4));
}

#[test]
fn clients_and_tiering_work_on_3_6() {
    let cluster = Cluster::builder(KAFKA_3_6).tiered().start();
    clients_work(&cluster, |classic| classic);
    uploads_fail_and_recover(&cluster);
}

#[test]
fn clients_work_on_3_9_under_zookeeper() {
    clients_work(&Cluster::builder(KAFKA_3_9).zookeeper().start(), |classic| classic);
}

#[test]
fn replicas_move_and_nodes_come_back_with_their_disks() {
    let cluster = Cluster::builder(KAFKA_4_4)
        .roles(&[Role::Combined, Role::Combined, Role::Controller])
        .log_dirs(2)
        .small_disk(2, 64)
        .start();
    let (driver, second) = (cluster.driver(), cluster.node(2));
    let size = rustix::fs::statvfs(&second.log_dirs[0]).map(|disk| disk.f_blocks * disk.f_frsize);
    assert_eq!(size, Ok(64 << 20));

    driver.create_topic(Topic::new("moved").assignment(&[&[1]]));
    driver.produce("moved", 10);
    driver.reassign("moved", 0, &[2, 1]);
    wait_until("the move", || driver.in_sync_replicas("moved", 0), |brokers| brokers.len() == 2);
    driver.elect_preferred("moved", 0);
    wait_until("the election", || driver.leader("moved", 0), |&leader| leader == Some(2));
    assert_eq!(driver.replicas("moved", 0), [2, 1]);

    let (entity, threads) = ([("user", "<default>"), ("client-id", "loader")], "num.io.threads");
    driver.set_quota(&entity, "producer_byte_rate", Some(1e6));
    driver.set_broker_config(Some(2), threads, Some("9"));
    wait_for("the quota", || driver.quota(&entity, "producer_byte_rate") == Some(1e6));
    wait_for("the override", || driver.broker_config(Some(2), threads).is_some_and(|n| n == "9"));
    assert_eq!(driver.broker_config(Some(1), threads), None);

    let arguments = ["--bootstrap-server", &cluster.bootstrap(), "--describe"];
    let described = cluster.tool("org.apache.kafka.tools.LogDirsCommand", &arguments);
    assert!(
        second.log_dirs.iter().all(|dir| described.contains(dir.to_str().unwrap())),
        "{described}"
    );

    let end = "kafka.log:type=Log,name=LogEndOffset,topic=moved,partition=0";
    assert_eq!(driver.number(second, end, "Value"), Some(10.0));
    second.stop();
    assert!(second.log_dirs[0].join(".kafka_cleanshutdown").exists());
    wait_until("a new leader", || driver.leader("moved", 0), |&leader| leader == Some(1));
    second.start();
    assert_eq!(driver.number(second, end, "Value"), Some(10.0));
}

#[test]
#[should_panic(expected = "for a three; last saw 2\n--- ")]
fn a_timeout_shows_the_last_value_and_the_logs() {
    let (folder, mut command) = (Scratch::new("timeout"), Command::new("sleep"));
    command.arg("60");
    let _process = Process::spawn(command, &folder.join("log"));
    wait_within(Duration::ZERO, "a three", || Err::<(), _>(2));
}

/// This test runs itself again, as the process to kill.
#[test]
fn nothing_outlives_a_test_that_is_killed() {
    if env::var_os("TO_BE_KILLED").is_some() {
        let (folder, mut command) = (Scratch::new("doomed"), Command::new("sleep"));
        command.arg("600");
        let child = Process::spawn(command, &folder.join("log"));
        println!("\nleft {} {} behind", child.pid(), folder.display());
        child.wait();
    }
    let (folder, mut command) = (Scratch::new("killer"), Command::new(env::current_exe().unwrap()));
    command.args(["--no-capture", "--exact", std::thread::current().name().unwrap()]);
    command.env("TO_BE_KILLED", "1").env_remove("BROKERGUARD_LAB_KEEP");
    let test = Process::spawn(command, &folder.join("log"));
    test.wait_for_log(" behind\n");
    let log = test.log();
    let left = log.lines().find_map(|line| line.strip_prefix("left ")?.strip_suffix(" behind"));
    let (pid, scratch) = left.and_then(|left| left.split_once(' ')).unwrap();
    // A dead process that nobody has reaped yet has no command line.
    let runs = || fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    wait_for("its child and its folder", || runs() && Path::new(scratch).exists());

    test.signal(Signal::KILL);
    wait_for("both to go", || !runs() && !Path::new(scratch).exists());
}
