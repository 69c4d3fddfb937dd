mod compaction;
mod log;
mod month;
mod retention;
mod throttle;
mod transactions;
mod unsafe_topics;

use brokerguard_sdk::{
    Gap,
    testing::{Bench, Outcome},
};

use super::*;

const MIB: f64 = 1_048_576.0;
const GIB: f64 = 1024.0 * MIB;
const ORDERS: [(&str, &str); 1] = [("topic", "orders")];

fn bench() -> Bench<Partitions> {
    Bench::new(Partitions::default())
}

/// Every rule has a window of 10 seconds and a hold of 3, and a round lasts 1.
fn fast_bench() -> Bench<Partitions> {
    let mut bench = bench();
    for rule in ["transaction-open", "compaction-stalled", "retention-stalled"] {
        bench.interval(seconds(1)).rule(rule).window(seconds(10)).hold(seconds(3));
    }
    bench
}

fn partition(topic: &str, number: u32) -> Labels {
    topic_labels(topic).with("partition", number)
}

fn cause(finding: &Finding) -> &str {
    finding.cause.as_deref().unwrap()
}

#[test]
fn with_jmx_alone_the_policy_is_quiet_and_requests_nothing() {
    let mut bench = bench();
    bench.unknown_topic_settings(Gap::NotCollected).set(TOPIC_SIZE, ORDERS, GIB);
    assert!((0..500).map(|_| bench.step()).all(|it| it.is_quiet() && it.requests.is_empty()));
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let refused = |json| Bench::<Partitions>::with_settings(json).err().map(|it| it.key);
    assert_eq!(refused(r#"{"max_topics": 0}"#).as_deref(), Some("max_topics"));
    assert_eq!(refused(r#"{"overdue_share": -1}"#).as_deref(), Some("overdue_share"));
}
