//! The rules of `replica-health` that one stopped broker does not reach, on real nodes.

use std::{fs, process::Command};

use brokerguard::model::Severity;
use brokerguard_lab::*;

const QUICK: &str = "[policy.replica-health]\nhold = '2s'\nsettings = { voter_silence = '5s' }";

/// An agent that has judged every rule, and found nothing.
fn content_agent(node: &Node) -> Agent {
    let agent = if node.role.is_broker() {
        Agent::beside(node, QUICK)
    } else {
        Agent::with_jmx_alone(node, QUICK)
    };
    agent.wait_for_status("a clean bill of health", |status| {
        let ours = |policy: &str| policy == "replica-health";
        status.rounds > 2
            && !status.findings.iter().any(|each| ours(&each.policy))
            && !status.undecided.iter().any(|each| ours(&each.policy))
    });
    agent
}

#[test]
fn each_step_from_a_lost_replica_to_a_lost_controller_is_named() {
    let roles = [Role::Controller, Role::Broker, Role::Broker];
    let cluster = Cluster::builder(KAFKA_4_1).roles(&roles).log_dirs(2).start();
    let driver = cluster.driver();
    for (topic, replicas, minimum) in
        [("orders", &[2, 3][..], 1), ("strict", &[2, 3], 2), ("solo", &[2], 1)]
    {
        driver.create_topic(
            Topic::new(topic).assignment(&[replicas]).set("min.insync.replicas", minimum),
        );
    }
    let [controller, second, third] = [1, 2, 3].map(|id| content_agent(cluster.node(id)));

    cluster.node(3).stop();
    let refusing = second.wait_for_firing("under-min-isr");
    assert_eq!(refusing.labels.get("broker"), None);
    second.wait_for_status("the one partition that a loss put at its minimum", |status| {
        status.findings.iter().any(|each| {
            &*each.rule == "at-min-isr"
                && each
                    .summary
                    .ends_with("1 partition led here (in orders); broker 3 is out of sync")
        })
    });
    assert_eq!(controller.firing("offline-partitions"), None);

    driver.produce("orders", 10);
    cluster.node(2).kill();
    controller.wait_for_firing("offline-partitions");
    assert_eq!(controller.firing("unclean-election"), None);
    cluster.node(3).start();
    driver.elect_unclean("orders", 0);
    controller.wait_for_firing("unclean-election");

    let dirs = &cluster.node(3).log_dirs;
    let failing = dirs.iter().find(|dir| dir.join("orders-0").exists()).unwrap();
    fs::rename(failing, failing.with_extension("gone"))
        .and_then(|()| fs::write(failing, ""))
        .unwrap();
    let offline = third.wait_for_firing("offline-replicas");
    assert_eq!(
        (offline.cause.as_deref(), offline.labels.get("broker")),
        (Some("log-dir-failed"), Some("3"))
    );

    assert_eq!(third.firing("controller"), None);
    cluster.node(1).kill();
    third.wait_for_firing("controller");
}

#[test]
fn a_missing_voter_is_named_until_it_is_back() {
    let roles = [Role::Combined, Role::Controller, Role::Controller];
    let cluster = Cluster::builder(KAFKA_4_4).roles(&roles).start();
    let agent = content_agent(cluster.node(1));
    cluster.node(3).kill();
    let degraded = agent.wait_for_firing("quorum-degraded");
    assert_eq!(
        (degraded.cause.as_deref(), degraded.labels.get("broker")),
        (Some("voter-missing"), Some("3"))
    );
    cluster.node(3).start();
    agent.wait_for_resolved("quorum-degraded");
}

#[test]
fn a_reassignment_is_no_unclean_election_and_a_real_one_pages() {
    let roles = [Role::Controller, Role::Broker, Role::Broker];
    let cluster = Cluster::builder(KAFKA_3_9).roles(&roles).start();
    let driver = cluster.driver();
    driver.create_topic(Topic::new("moved").assignment(&[&[2]]));
    let orders = Topic::new("orders").assignment(&[&[2, 3]]);
    driver.create_topic(orders.set("unclean.leader.election.enable", true));
    let agent = content_agent(cluster.node(1));

    driver.reassign("moved", 0, &[3]);
    assert_eq!(agent.wait_for_firing("unclean-election").severity, Severity::Info);

    cluster.node(3).stop();
    driver.produce("orders", 10);
    cluster.node(2).kill();
    cluster.node(3).start();
    wait_for("a page", || {
        agent.firing("unclean-election").is_some_and(|alert| alert.severity == Severity::Critical)
    });
}

#[test]
fn a_broker_whose_handlers_all_wait_for_a_disk_is_stuck() {
    let cluster = Cluster::builder(KAFKA_4_1).set("num.io.threads", 2).start();
    let (node, driver) = (cluster.node(1), cluster.driver());
    driver.create_topic(Topic::new("orders").set("segment.bytes", 1 << 20));
    let large = || Producer::to("orders").size(900_000).set("request.timeout.ms", 1000);
    driver.produce(Producer::to("orders").size(900_000), 1);
    let agents = [content_agent(node), Agent::with_jmx_alone(node, QUICK)];

    // The next segment begins with this file, and opening a pipe blocks with the log's lock held.
    run(Command::new("mkfifo").arg(node.log_dirs[0].join(format!("orders-0/{:020}.snapshot", 1))));
    let _writers = [large(), large()].map(|producer| driver.start_producer(producer.rate(1)));
    for agent in &agents {
        let stuck = agent.wait_for_firing("broker-stuck");
        assert_eq!((stuck.severity, stuck.labels.get("broker")), (Severity::Critical, Some("1")));
    }
    agents[0].wait_for_value("kafka.broker.serving", &[], |serving| serving == 0.0);
    assert_eq!(agents[0].firing("broker-down"), None);
}
