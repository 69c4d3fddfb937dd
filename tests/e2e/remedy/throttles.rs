//! A throttle slows its client on every broker, and stops it on none.

use super::*;

#[test]
fn a_throttle_starts_from_the_busiest_broker_and_lets_the_largest_batch_through() {
    let roles = [Role::Combined, Role::Broker];
    let cluster = Cluster::builder(KAFKA_4_1).roles(&roles).set("quota.window.num", 3).start();
    let driver = cluster.driver();
    for (name, broker) in [("light", 1), ("heavy", 2)] {
        let topic = Topic::new(name).assignment(&[&[broker]]);
        driver.create_topic(topic.set("max.message.bytes", 400_000));
    }
    // With only this quota, Kafka meters every client by its user.
    driver.set_quota(&[("user", "somebody-else")], PRODUCE, Some(5e7));
    let guards = [1, 2].map(|id| Guard::new(cluster.node(id), cluster.node(id).address(), "", ""));
    guards.iter().for_each(|guard| guard.wish(""));

    a_producers_first_step_fits_the_other_broker(&cluster, &guards);
    a_consumer_gets_batches_far_over_its_floor(&cluster, &guards[0]);
}

fn a_producers_first_step_fits_the_other_broker(cluster: &Cluster, [first, second]: &[Guard; 2]) {
    let _traffic = [("light", 2), ("heavy", 100)].map(|(topic, rate)| {
        cluster
            .driver()
            .start_producer(Producer::to(topic).client_id("batch").size(10_000).rate(rate))
    });
    second.agent.wait_for_value("kafka.network.io", &[("direction", "in")], |sum| sum > 1e7);
    first.wish(&throttle("batch", 50_000));
    first.holds_at(50_000);

    let history: Vec<HistoryEvent> =
        serde_json::from_str(&first.actions(&["history", "--json"])).unwrap();
    let is_on_batch =
        |event: &&HistoryEvent| event.setting.as_ref().is_some_and(|it| it.contains("batch"));
    let first_step =
        history.iter().find(is_on_batch).and_then(|event| event.after.as_ref()?.as_u64());
    // Broker 1 alone would have gone to the floor, and an unknown broker 2 to hundreds of megabytes.
    assert!(first_step.is_some_and(|quota| (100_000..5_000_000).contains(&quota)), "{history:?}");
    first.lets_go();
}

fn a_consumer_gets_batches_far_over_its_floor(cluster: &Cluster, guard: &Guard) {
    let driver = cluster.driver();
    let _producer = driver.start_producer(Producer::to("light").size(390_000).rate(1));
    let consumer =
        driver.start_consumer(Consumer::new("readers", "light").set("client.id", "batch"));
    guard.wish("{ kind = 'throttle-consumer', target.client_id = 'batch', value = 1 }");
    // One response may take two seconds of the quota.
    guard.holds_at(220_000);
    let before = consumer.records();
    wait_until("more records", || consumer.records(), |&count| count >= before + 3);
}
