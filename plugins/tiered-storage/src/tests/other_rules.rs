use Severity::{Critical, Warning};
use brokerguard_sdk::{prelude::*, testing::Bench};

use super::verdict;
use crate::{FAILED, LAG, REQUESTS, TieredStorage};

const ORDERS: [(&str, &str); 1] = [("topic", "orders")];
const DELETE_LAG: &str = "kafka.tiered.delete.lag";
const IDLE: &str = "kafka.tiered.reader.idle";
const QUEUE: &str = "kafka.tiered.reader.queue";
const METADATA_LAG: &str = "kafka.tiered.metadata.lag";

pub(super) fn of(operation: &str) -> [(&str, &str); 2] {
    [ORDERS[0], ("operation", operation)]
}

/// A healthy broker that leads `orders`, watched for a while.
pub(super) fn bench() -> Bench<TieredStorage> {
    let mut bench = super::bench();
    bench.set(LAG, ORDERS, 0).set(IDLE, [], 1).set(QUEUE, [], 0).set(METADATA_LAG, [], 0);
    for operation in ["copy", "fetch", "delete"] {
        bench.set(REQUESTS, of(operation), 0).set(FAILED, of(operation), 0);
    }
    assert!(bench.run(minutes(20)).is_quiet());
    bench
}

pub(super) fn failing(operation: &str, share: f64) -> Bench<TieredStorage> {
    let mut bench = bench();
    bench.ramp(REQUESTS, of(operation), 1).ramp(FAILED, of(operation), share);
    bench
}

#[test]
fn persistent_errors_are_reported_even_if_most_uploads_succeed() {
    let mut bench = failing("copy", 0.02);
    let outcome = bench.run(minutes(5));
    assert_eq!(outcome.firing(), ["copy-errors"]);
    assert_eq!(
        outcome.finding("copy-errors").summary,
        "6 of 300 uploads of orders failed in the last 5m"
    );
    assert!(bench.ramp(FAILED, of("copy"), 0).run(minutes(5)).firing().is_empty());
}

#[test]
fn a_burst_of_errors_is_not_reported_however_large() {
    for operation in ["copy", "fetch", "delete"] {
        let mut bench = failing(operation, 1.0);
        bench.run(minutes(2));
        bench.ramp(FAILED, of(operation), 0).run(minutes(10));
        assert_eq!(bench.fired(), [""; 0]);
    }
}

#[test]
fn failing_reads_page_only_if_most_fail() {
    let severity = |share| verdict(&failing("fetch", share).run(minutes(6)), "fetch-errors").1;
    assert_eq!([severity(0.45), severity(0.55)], [Warning, Critical]);
}

#[test]
fn failing_deletes_are_found_unless_they_only_clean_up_after_failed_uploads() {
    let mut bench = failing("delete", 1.0);
    assert_eq!(verdict(&bench.run(minutes(6)), "delete-stalled"), ("backend-errors", Warning));
    assert_eq!(bench.ramp(FAILED, of("copy"), 1).run(minutes(6)).firing(), ["copy-errors"]);
    let with_lag = bench.set(DELETE_LAG, ORDERS, Size::gib(3)).step();
    assert!(with_lag.finding("delete-stalled").summary.ends_with("3 GiB of expired data waits"));
}

#[test]
fn a_delete_that_never_ends_is_found_for_as_long_as_it_lasts() {
    let mut bench = bench();
    bench.add(REQUESTS, of("delete"), 1).set(DELETE_LAG, ORDERS, Size::gib(3));
    assert_eq!(verdict(&bench.run(hours(3)), "delete-stalled"), ("delete-hung", Warning));
    assert!(bench.set(DELETE_LAG, ORDERS, 0).run(minutes(1)).firing().is_empty());
    assert_eq!(bench.fired().len(), 1);
}

#[test]
fn delete_lag_alone_is_not_reported() {
    type Case = fn(&mut Bench<TieredStorage>) -> &mut Bench<TieredStorage>;
    let cases: [Case; 4] = [
        |bench| bench.ramp(REQUESTS, of("delete"), 0.1),
        |bench| bench.add(REQUESTS, of("delete"), 1).remove(LAG, ORDERS),
        |bench| bench.add(REQUESTS, of("delete"), 1).set(DELETE_LAG, ORDERS, -1_001_257),
        |bench| bench,
    ];
    for case in cases {
        let mut bench = bench();
        case(bench.set(DELETE_LAG, ORDERS, Size::gib(3))).run(hours(1));
        assert_eq!(bench.fired(), [""; 0]);
    }
}

#[test]
fn each_sign_of_saturated_reads_fires_only_above_its_limit() {
    for (name, near_miss, over, cause) in [
        (IDLE, 0.1, 0.0, "pool-saturated"),
        (QUEUE, 9.0, 12.0, "pool-saturated"),
        ("kafka.tiered.fetch.duration.avg", 1.8, 2.5, "backend-slow"),
    ] {
        let mut bench = bench();
        assert!(bench.set(name, [], near_miss).run(minutes(20)).is_quiet(), "{name}");
        let outcome = bench.set(name, [], over).run(minutes(6));
        assert_eq!(verdict(&outcome, "read-saturated"), (cause, Warning));
    }
}

#[test]
fn reads_that_outlast_the_wait_are_found_only_if_most_do() {
    let stated = |share| {
        let mut bench = failing("fetch", 0.0);
        bench.ramp("kafka.tiered.fetch.expired", [], share).run(minutes(6)).findings.len()
    };
    assert_eq!([stated(0.4), stated(0.6)], [0, 1]);
}

#[test]
fn a_short_burst_of_remote_reads_is_not_reported() {
    let mut bench = bench();
    bench.set(IDLE, [], 0).set(QUEUE, [], 100).run(minutes(1));
    bench.set(IDLE, [], 1).set(QUEUE, [], 0).run(minutes(10));
    assert_eq!(bench.fired(), [""; 0]);
}

#[test]
fn a_lost_replica_of_the_metadata_topic_pages_with_the_broker() {
    let mut bench = bench();
    assert!(bench.set("kafka.replica.out_of_sync", [("broker", "3")], 4).step().is_quiet());
    let outcome = bench.set("kafka.tiered.metadata.under_replicated", [], 2).run(minutes(1));
    assert_eq!(verdict(&outcome, "metadata-unhealthy"), ("under-replicated", Critical));
    assert_eq!(outcome.finding("metadata-unhealthy").labels.get("broker"), Some("3"));
}

#[test]
fn a_metadata_reader_pages_if_it_falls_behind_but_not_while_it_catches_up() {
    let mut bench = bench();
    bench.set(METADATA_LAG, [], 900_000).ramp(METADATA_LAG, [], -500).run(minutes(25));
    assert_eq!(bench.fired(), [""; 0]);
    let outcome = bench.ramp(METADATA_LAG, [], 5).run(minutes(6));
    assert_eq!(verdict(&outcome, "metadata-unhealthy"), ("consumer-behind", Critical));
}
