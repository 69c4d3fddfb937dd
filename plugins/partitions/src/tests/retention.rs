use super::{log::Log, *};
use crate::retention::evidence::*;

const RULE: &str = "retention-stalled";
const YEAR: f64 = 365.0 * 86_400.0;

/// `orders` has a retention of an hour, and has been healthy for three.
fn healthy(is_tiered: bool) -> (Bench<Partitions>, Log) {
    let mut bench = bench();
    let mut log = Log::new(&mut bench, "orders", hours(1));
    if is_tiered {
        log = log.tiered(&mut bench);
    }
    log.run(&mut bench, hours(3));
    assert!(bench.fired().is_empty());
    (bench, log)
}

fn write_one_future_record(bench: &mut Bench<Partitions>, log: &mut Log) {
    log.skew = YEAR;
    log.run(bench, seconds(10));
    log.skew = 0.0;
}

#[test]
fn a_healthy_topic_is_never_asked_for_its_largest_timestamp() {
    for (is_tiered, bytes_a_second) in [(false, 5.0 * MIB), (false, 0.1 * MIB), (true, 5.0 * MIB)] {
        let mut bench = bench();
        let mut log = Log::new(&mut bench, "orders", hours(1));
        if is_tiered {
            log = log.tiered(&mut bench);
        }
        log.bytes_a_second = bytes_a_second;
        assert!((0..4_000).all(|_| log.run(&mut bench, seconds(10)).requested(AHEAD).is_empty()));
    }
}

#[test]
fn a_future_record_is_found_once_it_is_the_first() {
    let (mut bench, mut log) = healthy(false);
    write_one_future_record(&mut bench, &mut log);
    let outcome = log.run(&mut bench, minutes(68));
    assert_eq!(outcome.firing(), [RULE]);
    let finding = outcome.finding(RULE);
    assert_eq!((cause(finding), &finding.labels), ("future-timestamps", &ORDERS.into()));
    assert_eq!(
        finding.summary,
        "orders has a record with a timestamp 364d 22h in the future, in partition 0. Kafka deletes \
        nothing by age from that record on, although retention.ms is 1h"
    );

    log.run(bench.check_hidden_inputs(), minutes(5));
    assert_eq!(log.run(bench.restart(), minutes(5)).firing(), [RULE]);
    log.trim();
    assert!(log.run(&mut bench, minutes(1)).is_quiet());
    assert!(bench.step().alerts.is_empty());
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn uploaded_segments_that_stay_are_not_purged() {
    let (mut bench, mut log) = healthy(true);
    log.is_purging = false;
    // A timestamp that has passed since could still explain it.
    assert_eq!(cause(log.run(&mut bench, minutes(65)).finding(RULE)), "unknown");
    let outcome = log.run(&mut bench, minutes(45));
    assert_eq!(outcome.firing(), [RULE]);
    let finding = outcome.finding(RULE);
    assert_eq!(cause(finding), "not-purged");
    assert!(finding.summary.contains("local.retention.ms is 1h and uploads keep"), "{finding:?}");

    log.run(bench.check_hidden_inputs(), minutes(5));
    assert_eq!(log.run(bench.restart(), minutes(5)).firing(), [RULE]);
    log.is_purging = true;
    assert!(log.run(&mut bench, minutes(6)).alerts.is_empty());
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn segments_that_wait_for_upload_are_left_to_copy_lag() {
    let (mut bench, mut log) = healthy(true);
    log.is_purging = false;
    log.run(bench.ramp(COPY_LAG_AGE, ORDERS, 1), hours(5));
    log.run(bench.set(COPY_LAG_AGE, ORDERS, 0), minutes(5));
    log.is_purging = true;
    log.run(&mut bench, hours(2));
    assert!(bench.fired().is_empty());
}

#[test]
fn an_estimated_copy_lag_does_not_make_the_rule_blind() {
    let (mut bench, mut log) = healthy(true);
    bench.set(LAG_IS_ESTIMATED, [], 1).unreadable(OLDEST);
    assert!(
        (0..400).map(|_| bench.step()).all(|it| it.is_quiet() && it.requested(OLDEST).is_empty())
    );
    write_one_future_record(&mut bench, &mut log);
    let outcome = log.run(&mut bench, hours(3));
    assert!(outcome.finding(RULE).advice.contains("Set local.retention.bytes"));
}

#[test]
fn a_topic_that_has_stopped_uploading_is_not_asked_for_an_age_that_it_lacks() {
    let (mut bench, _) = healthy(false);
    bench.topic_setting("orders", "remote.storage.enable", true);
    bench.topic_setting("orders", "remote.log.copy.disable", true);
    for is_estimated in [0, 1] {
        bench.set(LAG_IS_ESTIMATED, [], is_estimated).unreadable(OLDEST);
        let mut rounds = (0..400).map(|_| bench.step());
        assert!(rounds.all(|it| it.is_quiet() && it.requested(OLDEST).is_empty()));
    }
}

/// The record is 4 hours ahead, and was written 4 hours and 10 minutes ago.
fn after_a_future_timestamp_has_passed(is_tiered: bool) -> (Bench<Partitions>, Log) {
    let (mut bench, mut log) = healthy(is_tiered);
    log.skew = 4.0 * 3_600.0;
    log.run(&mut bench, seconds(10));
    log.skew = 0.0;
    assert_eq!(cause(log.run(&mut bench, minutes(125)).finding(RULE)), "future-timestamps");
    let outcome = log.run(&mut bench, minutes(125));
    assert_eq!(cause(outcome.finding(RULE)), "future-timestamps");
    assert!(outcome.finding(RULE).summary.contains("for up to 50m more"), "{:?}", outcome.findings);
    (bench, log)
}

#[test]
fn a_future_record_stays_the_cause_until_it_has_expired() {
    for is_tiered in [false, true] {
        let (mut bench, mut log) = after_a_future_timestamp_has_passed(is_tiered);
        log.run(bench.check_hidden_inputs(), minutes(5));
        assert_eq!(cause(log.run(&mut bench, minutes(40)).finding(RULE)), "future-timestamps");
        assert!(log.run(&mut bench, minutes(12)).alerts.is_empty());
        log.run(&mut bench, minutes(40));
        assert_eq!(bench.fired(), [RULE]);
    }
}

#[test]
fn a_future_record_stays_the_cause_across_a_restart_until_its_segment_has_gone() {
    let (mut bench, mut log) = after_a_future_timestamp_has_passed(true);
    assert_eq!(cause(log.run(bench.restart(), minutes(5)).finding(RULE)), "future-timestamps");
    log.trim();
    assert!(log.run(&mut bench, minutes(1)).alerts.is_empty());
}

#[test]
fn late_events_at_the_head_of_each_segment_are_normal() {
    let mut bench = bench();
    let mut log = Log::new(&mut bench, "orders", hours(6));
    (log.first_stamp, log.bytes_a_second) = (Some(-50.0 * YEAR), 0.1 * MIB);
    log.run(&mut bench, hours(48));
    assert!(bench.fired().is_empty());
}

#[test]
fn a_suspicion_that_cannot_be_checked_leaves_the_rule_undecided() {
    let (mut bench, _) = healthy(false);
    bench.set(OLDEST, partition("orders", 0), 0).unreadable(AHEAD);
    assert!(bench.run(minutes(25)).is_quiet());
    assert!(bench.run(minutes(10)).is_undecided(RULE));
    assert_eq!(bench.set(AHEAD, partition("orders", 0), YEAR).run(minutes(1)).firing(), [RULE]);
}

#[test]
fn data_that_stays_for_no_known_reason_is_reported_as_unknown() {
    let (mut bench, mut log) = healthy(false);
    log.is_purging = false;
    assert_eq!(cause(log.run(&mut bench, minutes(125)).finding(RULE)), "unknown");
}

#[test]
fn an_old_first_record_in_a_segment_with_new_ones_is_normal() {
    let mut bench = bench();
    let mut log = Log::new(&mut bench, "orders", hours(6));
    log.bytes_a_second = 10.0;
    log.run(&mut bench, hours(48));
    log.bytes_a_second = 50.0 * MIB;
    log.run(&mut bench, hours(9));
    assert!(bench.fired().is_empty());
}

#[test]
fn only_the_leader_reports_a_future_record() {
    let (mut bench, mut log) = healthy(false);
    write_one_future_record(&mut bench, &mut log);
    log.run(&mut bench, minutes(68));
    assert_eq!(bench.remove(OLDEST, ORDERS).step().withdrawn.len(), 1);
    assert!(bench.run(hours(1)).is_quiet());
    assert_eq!(bench.fired(), [RULE]);
}

#[test]
fn a_window_without_answers_is_blind_and_one_failed_turn_is_not() {
    let (mut bench, _) = healthy(false);
    assert!(bench.gap(OLDEST, Gap::Forbidden).run(minutes(25)).is_quiet());
    assert!(bench.run(minutes(10)).is_undecided(RULE));
    assert!(bench.readable(OLDEST).run(minutes(3)).is_quiet());
}

#[test]
fn every_one_of_many_topics_gets_its_turn_at_a_few_requests_a_minute() {
    let mut bench = bench();
    for number in 0..400 {
        let topic = format!("topic-{number:03}");
        Log::new(&mut bench, &topic, hours(24)).advance(&mut bench, seconds(10));
        bench.set(OLDEST, partition(&topic, 0), 60);
    }
    bench.set(AHEAD, partition("topic-399", 0), YEAR).set(OLDEST, partition("topic-399", 0), 0);
    let requests: usize = (0..60).map(|_| bench.step().requested(OLDEST).len()).sum();
    assert_eq!(requests, 50);
    assert_eq!(bench.run(minutes(72)).firing(), [RULE]);

    // A topic that grows does not wait for its turn.
    bench.set(AHEAD, partition("topic-300", 0), YEAR).set(OLDEST, partition("topic-300", 0), 0);
    bench.ramp(TOPIC_SIZE, [("topic", "topic-300")], MIB);
    assert_eq!(bench.run(minutes(2)).firing(), [RULE; 2]);
}

#[test]
fn a_short_window_shortens_the_waits() {
    let mut bench = fast_bench();
    Log::new(&mut bench, "orders", seconds(1)).tiered(&mut bench).advance(&mut bench, seconds(1));
    bench.ramp(OLDEST, partition("orders", 0), 1);
    let first = (0..50).map(|_| bench.step()).find(|it| !it.findings.is_empty()).unwrap();
    assert_eq!(cause(first.finding(RULE)), "not-purged");
}
