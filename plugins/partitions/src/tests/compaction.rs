use super::*;
use crate::compaction::{STATE, behind::*, uncleanable::*};

const RULE: &str = "compaction-stalled";
const DIR: [(&str, &str); 1] = [("log_dir", "/data")];

fn with_topics(mut bench: Bench<Partitions>) -> Bench<Partitions> {
    for (topic, policy, size) in [
        ("orders", "compact", 50.0 * GIB),
        ("__consumer_offsets", "compact", GIB),
        ("clicks", "delete", 900.0 * GIB),
    ] {
        bench.topic_setting(topic, "cleanup.policy", policy).set(
            TOPIC_SIZE,
            [("topic", topic)],
            size,
        );
        bench.topic_setting(topic, "segment.bytes", GIB);
    }
    bench.set(STATE, [], 3).set(COUNT, DIR, 0).set(DIRTY, [], 0.3);
    bench
}

#[test]
fn an_uncleanable_partition_is_named_if_only_one_topic_fits() {
    let mut bench = with_topics(bench());
    assert!(bench.run(minutes(5)).requests.is_empty());
    let outcome = bench.set(COUNT, DIR, 1).set(SIZE, DIR, 30.0 * GIB).run(minutes(1));
    assert_eq!(outcome.firing(), [RULE]);
    let finding = outcome.finding(RULE);
    assert_eq!((cause(finding), finding.labels.get("topic")), ("uncleanable", Some("orders")));
    assert_eq!(
        finding.summary,
        "The log cleaner has given up 1 partition in /data, with 30 GiB waiting for compaction. \
        The only compacted topic there that is large enough is orders"
    );
    bench.check_hidden_inputs().run(minutes(6));

    bench.set(STATE, [], 2).remove(COUNT, []);
    assert_eq!(bench.run(minutes(5)).firing(), [RULE]);
    assert!(bench.set(STATE, [], 3).set(COUNT, DIR, 0).run(minutes(1)).alerts.is_empty());
}

#[test]
fn a_topic_that_becomes_clear_later_makes_no_second_alert() {
    let mut bench = with_topics(bench());
    let outcome = bench.set(COUNT, DIR, 1).set(SIZE, DIR, MIB).run(minutes(1));
    let finding = outcome.finding(RULE);
    assert_eq!(finding.labels, DIR.into());
    assert!(finding.summary.ends_with("candidates are orders and __consumer_offsets"));

    let outcome = bench.set(SIZE, DIR, 30.0 * GIB).run(minutes(2));
    assert!(outcome.finding(RULE).summary.ends_with("large enough is orders"));
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn only_the_topics_of_that_log_dir_are_candidates() {
    let mut bench = with_topics(bench());
    bench.set(TOPIC_SIZE_BY_DIR, [("log_dir", "/other"), ORDERS[0]], 50.0 * GIB);
    bench.set(TOPIC_SIZE_BY_DIR, [DIR[0], ("topic", "__consumer_offsets")], GIB);
    let outcome = bench.set(COUNT, DIR, 1).set(SIZE, DIR, MIB).run(minutes(1));
    assert_eq!(outcome.finding(RULE).labels.get("topic"), Some("__consumer_offsets"));
}

#[test]
fn with_jmx_alone_and_a_short_window_it_fires_at_once_without_a_topic() {
    let mut bench = with_topics(fast_bench());
    bench.unknown_topic_settings(Gap::NotCollected).set(COUNT, DIR, 1).unreadable(SIZE);
    let outcome = bench.run(seconds(5));
    assert_eq!(outcome.firing(), [RULE]);
    assert!(outcome.finding(RULE).summary.ends_with("Kafka does not say in which topic"));
}

fn falling_behind() -> Bench<Partitions> {
    let mut bench = with_topics(bench());
    bench.set(DIRTY, [], 0.85).set(LAST_RUN, [], 600).ramp(TOPIC_SIZE, ORDERS, MIB);
    bench
}

#[test]
fn a_cleaner_that_never_catches_up_is_behind() {
    let mut bench = falling_behind();
    assert!(bench.run(minutes(59)).is_quiet());
    let outcome = bench.run(minutes(2));
    assert_eq!(outcome.firing(), [RULE]);
    let finding = outcome.finding(RULE);
    assert_eq!((cause(finding), &finding.labels), ("cleaner-behind", &ORDERS.into()));
    assert!(
        finding.summary.contains("85% of one log waits for compaction. orders grew by 3.5 GiB")
    );
    bench.check_hidden_inputs().run(minutes(6));
    assert_eq!(bench.restart().run(minutes(5)).firing(), [RULE]);
    assert!(bench.set(DIRTY, [], 0.4).run(minutes(1)).alerts.is_empty());
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn a_topic_with_hidden_settings_does_not_hide_a_cleaner_that_is_behind() {
    let run = |ratio: Option<f64>| {
        let mut bench = falling_behind();
        bench.unknown_topic_settings(Gap::Forbidden).ramp(TOPIC_SIZE, [("topic", "clicks")], MIB);
        if let Some(ratio) = ratio {
            bench.topic_setting("orders", "cleanup.policy", "compact");
            bench.topic_setting("orders", "segment.bytes", GIB);
            bench.topic_setting("orders", "min.cleanable.dirty.ratio", ratio);
        }
        bench.run(minutes(62))
    };
    assert_eq!(cause(run(Some(0.5)).finding(RULE)), "cleaner-behind");
    assert!(run(Some(0.9)).is_quiet());
    assert!(run(None).is_undecided(RULE));
}

#[test]
fn a_dirty_log_alone_is_not_a_cleaner_that_is_behind() {
    type Change = fn(&mut Bench<Partitions>) -> &mut Bench<Partitions>;
    let changes: [Change; 3] = [
        |bench| bench.set(DEAD_THREADS, [("thread", "cleaner")], 1),
        |bench| bench.topic_setting("orders", "min.cleanable.dirty.ratio", 0.9),
        |bench| bench.ramp(TOPIC_SIZE, ORDERS, 0),
    ];
    for change in changes {
        let mut bench = falling_behind();
        assert!(change(&mut bench).run(hours(2)).is_quiet());
        assert!(bench.fired().is_empty());
    }
}
