use brokerguard::model::Stage;
use brokerguard_lab::*;

use super::wait_for_active;

const GUARD: &str = "
[policy.capacity]
mode = 'enforce'
allow = ['throttle-producer']
window = '12s'
hold = '2s'

[[remedy.throttleable]]
client_id = 'loader'
floor = '64KiB'
";

#[test]
fn a_filling_follower_throttles_nobody_and_once_it_leads_its_throttle_outlives_restarts() {
    let cluster =
        Cluster::builder(KAFKA_4_4).roles(&[Role::Broker, Role::Combined]).small_disk(1, 256);
    let cluster = cluster.set("quota.window.num", 3).start();
    let driver = cluster.driver();
    driver.create_topic(Topic::new("bulk").assignment(&[&[2, 1]]));
    let agent = Agent::beside(cluster.node(1), GUARD);
    let before = driver.dump_settings();
    let loader = Producer::to("bulk").client_id("loader").size(10_000).rate(40);
    let _loader = driver.start_producer(loader.set("buffer.memory", 1 << 20));

    let words = || agent.firing("disk-filling").map(|alert| alert.summary + &alert.advice);
    wait_until("the alert", words, |it| {
        it.as_ref().is_some_and(|it| it.contains("mostly follows"))
    });
    assert_eq!((agent.status().actions, driver.dump_settings()), (vec![], before));

    driver.reassign("bulk", 0, &[1, 2]);
    wait_for("the new order", || driver.replicas("bulk", 0) == [1, 2]);
    driver.elect_preferred("bulk", 0);
    let quota = || driver.quota(&[("client-id", "loader")], "producer_byte_rate");
    // A goal that changes by under a tenth waits for the next renewal.
    let is_near_the_floor = |quota: &Option<f64>| quota.is_some_and(|it| it < 73_000.0);
    let was_undone = || agent.log().lines().any(|it| it.contains("undid") && it.contains("loader"));
    wait_until("the floor", quota, is_near_the_floor);

    // The policy starts without history, and sees a disk that hardly fills. Two windows go by.
    let outlasts_the_warm_up = || {
        agent.start();
        wait_for_active(&agent, "throttle-producer");
        agent.wait_for_status("two windows", |status| {
            let mut throttles = status.actions.iter().filter(|it| &*it.kind == "throttle-producer");
            assert!(throttles.any(|it| it.state == Stage::Active), "{}", agent.log());
            status.rounds > 24
        });
    };
    agent.process().signal(Signal::USR2);
    assert!(agent.process().wait().success());
    outlasts_the_warm_up();
    assert!(!was_undone(), "{}", agent.log());

    agent.stop();
    assert!(was_undone(), "{}", agent.log());
    wait_until("the undo", quota, Option::is_none);
    outlasts_the_warm_up();
    wait_until("the floor", quota, is_near_the_floor);
}
