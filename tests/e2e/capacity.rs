//! Disk space and the capacity figures, against real brokers.

use std::{path::Path, process::Command};

use brokerguard_lab::{
    AGENT_NAME, Agent, Cluster, Consumer, KAFKA_4_1, Node, Producer, Role, Topic, free_port,
    wait_until,
};

const USABLE: &str = "kafka.log_dir.usable";
const CAPACITY: &str = "kafka.log_dir.capacity";
const REMAINING: &str = "kafka.reassignment.remaining";
const SIZES: &str = "export.partitions = ['kafka.log.size']";
const MIB: f64 = 1_048_576.0;

#[test]
fn disks_sizes_and_capacity_figures_are_true_on_a_real_cluster() {
    let roles = [Role::Broker, Role::Broker, Role::Controller];
    let cluster = Cluster::builder(KAFKA_4_1).roles(&roles).log_dirs(2).small_disk(1, 64);
    // Nothing is written there. It is a file system of its own on every Linux host.
    let cluster = cluster.jvm_flag("-Dkafka.logs.dir=/dev/shm").start();
    let (node, driver) = (cluster.node(1), cluster.driver());
    driver.create_topic(Topic::new("twice").assignment(&[&[1, 2], &[2, 1], &[2, 1]]));
    driver.create_topic(Topic::new("once").assignment(&[&[1]]));
    driver.create_topic(Topic::new("moved").assignment(&[&[2]]));
    let agents = [Agent::beside(node, SIZES), Agent::with_jmx_alone(node, SIZES)];
    let [with_kafka, jmx_alone] = &agents;

    // What the cluster looked like when the agents started.
    with_kafka.wait_for_value("kafka.capacity.leader.share", &[], |share| share == 2.0 / 5.0);
    with_kafka.wait_for_value("kafka.capacity.replica.share", &[], |share| share == 4.0 / 8.0);
    with_kafka.wait_for_value("kafka.capacity.leader.fair", &[], |fair| fair == 2.5);
    jmx_alone.wait_for_value("kafka.capacity.leader.fair", &[], |fair| fair == 2.5);
    for agent in &agents {
        agent.wait_for_value("kafka.capacity.egress", &[], |rate| rate == 0.0);
    }

    driver.produce(Producer::to("twice").partition(0), 2_000);
    driver.produce("once", 2_000);
    for agent in &agents {
        // Three bytes are stored for each one that goes to a follower.
        let copies = || {
            let all = agent.metrics("kafka.capacity.*");
            let figure = |name| all.iter().find(|each| each.name.ends_with(name)).unwrap().value;
            figure("disk_per_day") / 86_400.0 / figure("egress")
        };
        wait_until("disk a day", copies, |copies| (copies - 3.0).abs() < 0.01);
        for dir in &node.log_dirs {
            let labels = [("log_dir", dir.to_str().unwrap())];
            agent.wait_for_value(CAPACITY, &labels, |bytes| bytes == space(dir)[1]);
        }
        let small = &node.log_dirs[0];
        let labels = [("log_dir", small.to_str().unwrap())];
        agent.wait_for_value(USABLE, &labels, |bytes| bytes == space(small)[0]);
        assert_eq!(agent.value(CAPACITY, &labels), Some(64.0 * MIB));
    }
    let home = node.log_dirs.iter().find(|dir| dir.join("once-0").exists()).unwrap();
    let size = home.join("once-0/00000000000000000000.log").metadata().unwrap().len() as f64;
    jmx_alone.wait_for_value("kafka.topic.size", &[("topic", "once")], |bytes| bytes == size);
    let labels = [("topic", "once"), ("log_dir", home.to_str().unwrap())];
    with_kafka.wait_for_value("kafka.log_dir.topic.size", &labels, |bytes| bytes == size);

    sizes_come_from_the_listener_or_else_from_the_beans(node, &agents, size);

    let readers = ["a", "b", "c"].map(|group| driver.start_consumer(Consumer::new(group, "once")));
    // The commits count as bytes in, too.
    with_kafka.wait_for_value("kafka.capacity.fan_out", &[], |ratio| (1.3..1.51).contains(&ratio));
    drop(readers);

    a_throttled_move_shows_what_it_has_still_to_bring(&cluster, with_kafka);
    another_file_system_at_the_same_path_is_not_taken_for_the_log_dir(&cluster);

    let controller = Agent::beside(cluster.node(3), "");
    let status = controller.wait_for_status("a verdict", |status| status.undecided.is_empty());
    assert_eq!(status.warnings, [""; 0]);
    assert!(controller.metrics("kafka.log_dir.*").is_empty());
    let disks = |agent: &Agent| {
        let all = agent.metrics("kafka.disk.capacity").into_iter();
        Vec::from_iter(all.map(|it| (it.labels.get("holds").unwrap().to_owned(), it.value)))
    };
    let log = ("application-log".to_owned(), space(Path::new("/dev/shm"))[1]);
    let metadata = ("metadata".to_owned(), space(&node.log_dirs[1])[1]);
    assert_eq!(
        disks(with_kafka),
        std::slice::from_ref(&log),
        "its metadata is on a log dir's disk"
    );
    assert_eq!(disks(&controller), [log, metadata]);
    assert!(controller.metrics("kafka.capacity.*").is_empty());
    jmx_alone.wait_for_status("a verdict", |status| status.undecided.is_empty());
}

fn sizes_come_from_the_listener_or_else_from_the_beans(
    node: &Node,
    agents: &[Agent; 2],
    once: f64,
) {
    let nobody = format!("{SIZES}\nkafka.bootstrap = '127.0.0.1:{}'", free_port());
    let cut_off = Agent::with_jmx_alone(node, &nobody);
    let [with_kafka, jmx_alone] = agents;
    let all = |agent: &Agent| {
        agent.wait_for_value("kafka.log.size", &[("topic", "once")], |bytes| bytes == once);
        assert!(agent.metrics("kafka.log.segment.count").is_empty());
        Vec::from_iter(agent.metrics("kafka.log.size").into_iter().map(|it| (it.labels, it.value)))
    };
    let sizes = || [with_kafka, jmx_alone, &cut_off].map(all);
    let [listed, ..] = wait_until("the same sizes", sizes, |[a, b, c]| a == b && b == c);
    assert_eq!(listed.len(), 4);

    // A size and a replication factor for each replica.
    let beans = |agent: &Agent| agent.value("brokerguard.collect.beans", &[]).unwrap();
    wait_until("fewer beans", || beans(jmx_alone) - beans(with_kafka), |spared| *spared >= 8.0);
}

fn a_throttled_move_shows_what_it_has_still_to_bring(cluster: &Cluster, agent: &Agent) {
    let (driver, rate) = (cluster.driver(), "follower.replication.throttled.rate");
    let total = |name, topic: Option<&str>| -> f64 {
        let all = agent.metrics(name).into_iter();
        all.filter(|each| each.labels.get("topic") == topic).map(|each| each.value).sum()
    };
    driver.produce("moved", 10_000);
    let mut logs =
        cluster.node(2).log_dirs.iter().map(|dir| dir.join("moved-0/00000000000000000000.log"));
    let whole = logs.find_map(|log| log.metadata().ok()).unwrap().len() as f64;
    driver.set_topic_config("moved", "follower.replication.throttled.replicas", Some("*"));
    driver.set_broker_config(Some(1), rate, Some("100000"));
    driver.reassign("moved", 0, &[1]);
    let parts = || [total(REMAINING, None), total("kafka.topic.size", Some("moved"))];
    wait_until("a move part done", parts, |&[left, here]| {
        left > 0.0 && here > 0.0 && left + here == whole
    });
    driver.set_broker_config(Some(1), rate, Some("1000000000"));
    wait_until("the move's end", parts, |parts| *parts == [0.0, whole]);
}

fn another_file_system_at_the_same_path_is_not_taken_for_the_log_dir(cluster: &Cluster) {
    const COVER: &str =
        r#"mount -t tmpfs -o size=1m tmpfs "$0" && touch "$0/meta.properties" && exec "$@""#;
    let (node, dir) = (cluster.node(2), &cluster.node(2).log_dirs[0]);
    let agent = Agent::stopped(&node.jmx.toml());
    let plain = agent.command(&["run"]);
    // The lab's binary is the agent only under that name.
    std::os::unix::fs::symlink(plain.get_program(), agent.folder().join(AGENT_NAME)).unwrap();
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", COVER]).arg(dir).arg(AGENT_NAME).args(plain.get_args());
    command.env("PATH", format!("{}:{}", agent.folder().display(), std::env::var("PATH").unwrap()));
    agent.start_as(command);
    let seen = agent.wait_for_value(CAPACITY, &[("log_dir", dir.to_str().unwrap())], |_| true);
    assert_eq!(seen, space(dir)[1]);
}

/// Usable and total bytes.
fn space(dir: &Path) -> [f64; 2] {
    let figures = rustix::fs::statvfs(dir).unwrap();
    [figures.f_bavail, figures.f_blocks].map(|blocks| (blocks * figures.f_frsize) as f64)
}
