use std::time::Duration;

use brokerguard_lab::*;

use super::wait_for_active;

const POOL: &str = "remote.log.manager.copier.thread.pool.size";
const CONFIG: &str = "
[policy.tiered-storage]
mode = 'enforce'
allow = ['resize-pool']
window = '16s'
hold = '2s'
";

#[test]
fn a_saturated_copier_pool_is_grown_and_one_whose_uploads_fail_is_not() {
    let cluster = Cluster::builder(KAFKA_4_4).tiered().set(POOL, 2).start();
    let (driver, store) = (cluster.driver(), cluster.remote_store());
    driver.create_topic(Topic::new("orders").tiered().partitions(6));
    let _traffic = driver.start_producer(Producer::to("orders").size(10_000).rate(130));
    let agent = Agent::beside(cluster.node(1), CONFIG);
    agent.wait_for_value("kafka.tiered.io", &[("operation", "copy")], |bytes| bytes > 0.0);
    let before = driver.dump_settings();

    // Each thread now uploads 0.5 MB a second, so two are too few and four are enough.
    store.inject(Operation::Copy, Effect::Slow(Duration::from_secs(2)));
    assert_eq!(wait_for_active(&agent, "resize-pool").value, Some(4.0));
    wait_until(
        "four threads",
        || driver.broker_config(Some(1), POOL),
        |it| *it == Some("4".into()),
    );
    agent.wait_for_firing("copy-lag");
    agent.wait_for_resolved("copy-lag");
    // The partitions roll together, so a segment of each is usually under way.
    agent.wait_for_value("kafka.tiered.copy.lag", &[("topic", "orders")], |lag| lag < 7e6);
    assert_eq!(driver.broker_config(Some(1), POOL).as_deref(), Some("4"));

    store.heal();
    wait_until("every action to end", || agent.status().actions, Vec::is_empty);
    driver.wait_for_settings(&before);

    // A cooldown could hide an action, so not even a refused wish may show.
    store.inject(Operation::Copy, Effect::Fail);
    wait_for("failing uploads to be found", || {
        let found = agent.firing("copy-lag").and_then(|alert| alert.cause);
        let mut actions = agent.status().actions;
        actions.retain(|action| &*action.kind == "resize-pool");
        assert_eq!(actions, []);
        found.as_deref() == Some("backend-errors")
    });
    assert_eq!(driver.dump_settings(), before);
}
