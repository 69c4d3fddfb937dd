use brokerguard_lab::*;

use super::wait_for_active;

const CONFIG: &str = "
[policy.saturation]
mode = 'enforce'
allow = ['shed-leaders']
window = '8s'
hold = '2s'
";

#[test]
fn an_overloaded_broker_sheds_leaders_and_gets_them_back() {
    let cluster = Cluster::builder(KAFKA_4_4).nodes(2).set_on(2, "num.io.threads", 1).start();
    let driver = cluster.driver();
    let on_two: &[&[u32]] = &[&[2, 1], &[2, 1], &[2, 1], &[2, 1]];
    let busy = Topic::new("busy").assignment(on_two).set("compression.type", "gzip");
    driver.create_topic(busy.set("compression.gzip.level", 9));
    driver.create_topic(Topic::new("idle").assignment(on_two));
    let leaders = |topic| [0, 1, 2, 3].map(|partition| driver.leader(topic, partition));
    let (agent, before) = (Agent::beside(cluster.node(2), CONFIG), driver.dump_settings());

    let producer = Producer::to("busy").values(Values::Letters).size(10_000).rate(500);
    let producer = producer.set("batch.size", 100_000).set("buffer.memory", 1_000_000);
    let producers = [1, 2].map(|_| driver.start_producer(producer.clone()));
    wait_for_active(&agent, "shed-leaders");
    wait_until("a busy leadership to move", || leaders("busy"), |it| it.contains(&Some(1)));
    assert_eq!(leaders("idle"), [Some(2); 4]);
    assert_ne!(driver.dump_settings(), before);

    producers.iter().for_each(Background::pause);
    wait_until("every action to end", || agent.status().actions, Vec::is_empty);
    driver.wait_for_settings(&before);
    wait_until("the leaderships to come back", || leaders("busy"), |it| *it == [Some(2); 4]);
    let written: u64 = (0..4).map(|partition| driver.end_offset("busy", partition)).sum();
    assert_eq!(written, producers.iter().map(Background::records).sum::<u64>());
    assert_eq!(producers.each_ref().map(Background::errors), [0; 2]);
}
