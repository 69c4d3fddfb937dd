use brokerguard_sdk::testing::Bench;

use super::*;

#[test]
fn only_a_topic_above_the_limit_is_reported() {
    let mut bench = Bench::new(HotTopics::default());
    bench.ramp("kafka.topic.io", [("topic", "orders"), ("direction", "in")], Size::mib(80));
    bench.ramp("kafka.topic.io", [("topic", "audit"), ("direction", "in")], Size::mib(1));

    let outcome = bench.run(minutes(5));
    assert_eq!(outcome.firing(), ["hot-topic"]);
    assert_eq!(outcome.finding("hot-topic").summary, "orders takes 80 MiB/s");
}
