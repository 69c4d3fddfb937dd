//! Where a fault keeps data on the disk, the advice is not a shorter retention.

use super::*;
use crate::kept::*;

const PARTITION: [(&str, &str); 2] = [("topic", "orders"), ("partition", "3")];
const YEAR: f64 = 365.0 * 86_400.0;

/// `orders` has a retention of an hour, and fills the disk in 11 hours.
fn filling(cleanup: &str) -> Broker {
    let mut broker = Broker { churn: 0.0, growth: 50.0 * MIB, ..Broker::with_free(2_000.0) };
    broker.bench.topic_setting("orders", "cleanup.policy", cleanup);
    broker.bench.topic_setting("orders", "retention.ms", 3_600_000);
    broker
}

#[test]
fn a_healthy_disk_requests_no_detail() {
    let mut broker = Broker { growth: 0.0, ..filling("delete") };
    assert!((0..400).all(|_| broker.step().requests.is_empty()));
}

#[test]
fn a_future_timestamp_is_the_cause_from_the_first_page() {
    let mut broker = filling("delete");
    broker.bench.set(AHEAD, PARTITION, YEAR);
    let (_, finding) = broker.until_filling();
    assert_eq!(cause(&finding), "future-timestamps");
    assert!(finding.summary.contains("Partition 3 of orders has a timestamp 365d"), "{finding:?}");
    assert!(finding.advice.starts_with("A shorter retention.ms frees nothing"), "{finding:?}");
    broker.bench.check_hidden_inputs();
    broker.run(minutes(2));
}

#[test]
fn a_clock_that_is_a_little_ahead_is_no_cause() {
    let mut broker = filling("delete");
    broker.bench.set(AHEAD, PARTITION, 300.0);
    assert_eq!(cause(&broker.until_filling().1), "topic-growth");
}

#[test]
fn a_low_disk_names_the_fault_of_its_largest_topic() {
    let mut broker = Broker { free: 100.0 * GIB, growth: 0.0, ..filling("delete") };
    broker.bench.set(AHEAD, PARTITION, YEAR);
    let outcome = broker.run(minutes(1));
    assert_eq!(cause(outcome.finding("disk-low")), "future-timestamps");
}

#[test]
fn an_uncleanable_partition_is_the_cause_only_if_it_can_explain_the_growth() {
    let finding = |cleanup, waiting: f64| {
        let mut broker = filling(cleanup);
        broker.bench.set(UNCLEANABLE, DIR, 1.0).set(UNCLEANABLE_SIZE, DIR, waiting);
        broker.until_filling().1
    };
    let found = finding("compact", 200.0 * GIB);
    assert_eq!(cause(&found), "uncleanable");
    assert!(found.summary.ends_with("1 partition in this dir, with 200 GiB waiting"), "{found:?}");
    assert_eq!(cause(&finding("delete", 200.0 * GIB)), "topic-growth");

    let other = finding("compact", MIB);
    assert_eq!(cause(&other), "topic-growth");
    assert!(!other.advice.contains("retention.ms"), "{other:?}");
}

fn tiered() -> Broker {
    let mut broker = filling("delete");
    broker.bench.topic_setting("orders", "remote.storage.enable", true);
    broker.bench.topic_setting("orders", "local.retention.ms", 86_400_000);
    broker.bench.set(COPY_LAG, ORDERS, 0.0).set(OLDEST, PARTITION, 36_000.0);
    broker.bench.ramp(UPLOADS, [ORDERS[0], ("operation", "copy")], 50.0 * MIB);
    broker
}

#[test]
fn no_age_is_requested_where_copy_lag_is_an_estimate() {
    let mut broker = tiered();
    broker.bench.set(LAG_IS_ESTIMATED, [], 1.0);
    assert_eq!(cause(&broker.until_filling().1), "local-segments-kept");
    assert!(broker.step().requested(OLDEST).is_empty());
}

#[test]
fn one_stuck_upload_is_no_reason_to_restart() {
    let mut broker = tiered();
    broker.bench.topic_setting("orders", "local.retention.ms", 600_000);
    broker.bench.set(COPY_LAG, ORDERS, GIB).set(COPY_LAG_AGE, ORDERS, 36_000.0);
    let outcome = broker.run(hours(2));
    let finding = outcome.finding("disk-filling");
    assert_eq!(cause(finding), "topic-growth");
    assert!(finding.summary.ends_with("has waited 10h for upload"), "{finding:?}");
    assert!(!finding.advice.contains("restart"), "{finding:?}");
}

#[test]
fn a_future_timestamp_stays_the_cause_until_it_has_expired_or_its_segment_has_gone() {
    for is_trimmed in [false, true] {
        let mut broker = tiered();
        broker.bench.topic_setting("orders", "local.retention.ms", 3_600_000);
        broker.bench.set(SIZE, PARTITION, 100.0 * GIB).set(AHEAD, PARTITION, 3_600.0);
        broker.run(hours(1));
        broker.bench.ramp(AHEAD, PARTITION, -1.0);
        broker.run(hours(1));
        broker.bench.remove(AHEAD, PARTITION).set(AHEAD, PARTITION, 0.0);
        assert_eq!(cause(broker.run(minutes(50)).finding("disk-filling")), "future-timestamps");
        if is_trimmed {
            broker.bench.set(SIZE, PARTITION, GIB);
        }
        let outcome = broker.run(minutes(if is_trimmed { 1 } else { 12 }));
        assert_eq!(cause(outcome.finding("disk-filling")), "local-segments-kept");
    }
}

#[test]
fn segments_are_not_purged_only_once_kafka_has_had_time_for_them() {
    let mut broker = tiered();
    assert_eq!(cause(broker.run(hours(1)).finding("disk-filling")), "local-segments-kept");

    broker.bench.topic_setting("orders", "local.retention.ms", 600_000);
    assert_eq!(cause(broker.run(minutes(24)).finding("disk-filling")), "local-segments-kept");
    let outcome = broker.run(minutes(2));
    let finding = outcome.finding("disk-filling");
    assert_eq!(cause(finding), "not-purged");
    assert!(
        finding.summary.ends_with("10h old, although its local retention is 10m"),
        "{finding:?}"
    );
    assert!(finding.advice.contains("restart this broker"), "{finding:?}");
}
