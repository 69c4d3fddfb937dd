//! While something that a broker depends on hangs, the agent's requests do not pile up in it.

use brokerguard::daemon::Status;

use super::*;

const ROUNDS: u64 = 100;

/// A broker with traffic, beside an agent that has a throttle in force and a `check --wait` asking.
struct Scene<'a> {
    node: &'a Node,
    guard: Guard,
    traffic: Background,
    check: Process,
}

impl<'a> Scene<'a> {
    fn on(cluster: &'a Cluster) -> Self {
        let (node, driver) = (cluster.node(1), cluster.driver());
        driver.create_topic("orders");
        driver.commit("billing", "orders", 0, 0);
        let traffic = driver.start_producer(Producer::to("orders").client_id("batch"));
        let guard = Guard::new(node, node.address(), "", "");
        guard.wish(&throttle("batch", 200_000));
        guard.wait_for(Stage::Active, |action| action.value.is_some());
        // The only broker is never safe to stop, so it goes on asking.
        let check = guard.agent.command(&["check", "--safe-to-stop", "--wait", "30m"]);
        let check = Process::spawn(check, &guard.agent.folder().join("check.log"));
        check.wait_for_log("waiting:");
        Self { node, guard, traffic, check }
    }

    /// Returns the stacks of the handlers that wait at the end. None of them is freed before that.
    fn hold(&self) -> Vec<String> {
        let (agent, errors) = (&self.guard.agent, self.traffic.errors());
        for part in 0..10 {
            let written = self.traffic.records();
            agent.wait_for_rounds(ROUNDS / 10);
            wait_for("writes to go on", || self.traffic.records() > written);
            if part % 3 == 2 {
                let doctor = agent.run(&["doctor"]);
                assert!(String::from_utf8_lossy(&doctor.stdout).contains("live brokers: 1"));
            }
        }
        assert_eq!(self.traffic.errors(), errors);
        assert!(self.check.exit_status().is_none(), "{}", self.check.log());
        assert!(agent.value("kafka.consumer_group.lag_sum", &[("group", "billing")]).is_some());

        let (before, mut waiting) = (self.node.busy_handlers(), self.node.busy_handlers());
        waiting.retain(|thread, stack| before.get(thread) == Some(stack));
        waiting.into_values().collect()
    }
}

#[test]
fn a_zookeeper_outage_holds_one_handler_at_most() {
    let cluster = Cluster::builder(KAFKA_3_9).zookeeper().start();
    let scene = Scene::on(&cluster);
    // The session of a frozen server reads as connected for some seconds, so a request gets in.
    cluster.zookeeper().freeze();
    let waiting = scene.hold();
    assert!(waiting.len() == 1 && waiting[0].contains("ZooKeeperClient"), "{waiting:#?}");
    assert_eq!(scene.guard.agent.value("kafka.zookeeper.connected", &[]), Some(0.0));

    cluster.zookeeper().thaw();
    scene.guard.lets_go();
    assert_eq!(cluster.driver().quota(&[("client-id", "batch")], PRODUCE), None);
}

#[test]
fn a_hung_log_dir_holds_one_handler_at_most() {
    // The broker closes the connection of the request that waits, well within the test.
    let cluster = Cluster::builder(KAFKA_4_1).log_dirs(2).set("connections.max.idle.ms", 35_000);
    let cluster = cluster.hanging_disks().start();
    let scene = Scene::on(&cluster);
    let hang = cluster.node(1).hang_log_dir(1);
    let waiting = scene.hold();
    assert!(waiting.len() == 1 && waiting[0].contains("describeLogDirs"), "{waiting:#?}");
    scene.guard.lets_go();

    let is_named =
        |status: &Status| status.warnings.iter().any(|it| it.contains("DescribeLogDirs"));
    scene.guard.agent.wait_for_status("the blocked request to be named", is_named);
    drop(hang);
    scene.guard.agent.wait_for_status("the log dirs to be read again", |status| !is_named(status));
}
