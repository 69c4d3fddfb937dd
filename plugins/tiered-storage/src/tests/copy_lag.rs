use Severity::{Critical, Info, Warning};
use brokerguard_sdk::{prelude::*, testing::Outcome};

use super::{
    broker::{Broker, GIB, HEALTHY, MB, Store},
    verdict,
};

const RULE: &str = "copy-lag";
const ORDERS: [(&str, &str); 1] = [("topic", "orders")];

#[track_caller]
fn cause(outcome: &Outcome) -> &str {
    verdict(outcome, RULE).0
}

fn pages(broker: &Broker) -> usize {
    broker.bench.fired().iter().filter(|&&rule| rule == RULE).count()
}

#[test]
fn two_days_of_normal_uploads_have_no_findings() {
    let mut broker = Broker::new();
    broker.add("orders", 6, 1.0);
    broker.add("daily", 1, 0.001);
    for hour in 0..48 {
        broker.orders().ingest = [0.0, 2.0, 30.0, 5.0, 15.0][hour % 5];
        broker.stays_quiet(hours(1));
    }
}

#[test]
fn an_upload_outage_is_one_alert_through_all_its_severities() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::Fails);
    let outcome = broker.run(minutes(18));
    assert_eq!(verdict(&outcome, RULE), ("backend-errors", Warning));
    assert!(outcome.finding(RULE).advice.contains("More copier threads will not help"));
    assert_eq!(verdict(&broker.run(minutes(15)), RULE), ("backend-errors", Critical));

    broker.orders().set(Store::Takes(20.0));
    assert_eq!(verdict(&broker.run(minutes(12)), RULE), ("backend-errors", Info));
    assert!(broker.run(hours(1)).is_quiet());
    assert_eq!(pages(&broker), 1);
}

#[test]
fn an_outage_of_a_few_minutes_is_not_reported() {
    for store in [Store::Fails, Store::Hangs] {
        let mut broker = Broker::with(2, 10.0);
        broker.orders().set(store);
        broker.run(minutes(8));
        broker.orders().set(HEALTHY);
        broker.run(hours(1));
        assert_eq!(pages(&broker), 0);
    }
}

#[test]
fn retries_that_kafka_does_not_count_are_errors_too() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::FailsQuietly);
    assert_eq!(cause(&broker.run(minutes(18))), "backend-errors");
}

#[test]
fn hung_uploads_are_found_in_every_setup() {
    for (jmx_alone, partitions, quota) in
        [(false, 2, None), (true, 2, None), (false, 30, Some(900.0)), (true, 30, Some(900.0))]
    {
        let mut broker = Broker { jmx_alone, quota, ..Broker::new() };
        broker.add("orders", partitions, 5.0).set(Store::Hangs);
        assert_eq!(cause(&broker.run(minutes(20))), "upload-hung");
    }
}

#[test]
fn a_hang_on_a_topic_that_always_has_some_lag_is_never_first_called_slow() {
    let mut broker = Broker::with(8, 30.0);
    broker.orders().set(Store::Hangs);
    let mut rounds = (0..100).map(|_| broker.run(seconds(10)));
    let first = rounds.find(|outcome| !outcome.findings.is_empty()).unwrap();
    assert_eq!(cause(&first), "upload-hung");
}

#[test]
fn one_hung_partition_is_named_while_the_others_go_on() {
    let mut broker = Broker::with(8, 10.0);
    broker.orders().partitions[5].store = Store::Hangs;
    let outcome = broker.run(minutes(18));
    assert_eq!(
        outcome.finding(RULE).summary,
        "orders has 11 GiB waiting for upload (partition 5), the oldest for 16m 40s. \
         An upload hangs: no progress and no error for 16m 50s, with a copier thread busy"
    );
}

#[test]
fn an_estimate_tells_one_hung_partition_from_a_slow_store_only_by_kafkas_gauge() {
    let with_gauge = |release, bytes: f64| {
        let mut broker = Broker { jmx_alone: true, ..Broker::new() };
        broker.bench.fact("kafka.release", release);
        broker.bench.set("kafka.tiered.copy.lag.reported", ORDERS, bytes);
        broker.add("orders", 4, 5.0).partitions[0].store = Store::Hangs;
        cause(&broker.run(minutes(25))).to_owned()
    };
    let causes = [with_gauge("4.1", 0.0), with_gauge("4.1", 7.0 * GIB), with_gauge("4.4", 0.0)];
    assert_eq!(causes, ["upload-hung", "backend-slow", "unknown"]);
}

#[test]
fn silence_never_resolves_a_segment_that_waits() {
    let mut broker = Broker::with(1, 5.0);
    broker.orders().set(Store::Hangs);
    broker.run(minutes(5));
    broker.orders().ingest = 0.0;
    assert_eq!(verdict(&broker.run(hours(12)), RULE), ("upload-hung", Critical));

    broker.bench.unreadable("kafka.tiered.copy.lag.age");
    let blind = broker.bench.run(hours(1));
    assert!(blind.is_undecided(RULE) && blind.firing() == [RULE]);
    assert_eq!(pages(&broker), 1);
}

#[test]
fn an_estimate_that_begins_again_at_zero_resolves_nothing() {
    let mut broker = Broker { jmx_alone: true, ..Broker::new() };
    broker.add("orders", 1, 5.0).set(Store::Hangs);
    broker.run(minutes(20));
    let bench = &mut broker.bench;
    for name in ["kafka.tiered.copy.lag", "kafka.tiered.copy.lag.age"] {
        bench.remove(name, []).set(name, ORDERS, 0);
    }
    assert_eq!(bench.run(hours(1)).firing(), [RULE]);
    bench.set("kafka.tiered.copier.idle", [], 1);
    assert!(bench.run(minutes(1)).firing().is_empty());
}

#[test]
fn a_slow_store_is_found_by_growth_before_any_segment_has_waited_the_window() {
    let mut broker = Broker::with(4, 20.0);
    broker.orders().set(Store::Takes(14.0));
    let outcome = broker.run(minutes(20));
    assert_eq!(verdict(&outcome, RULE), ("backend-slow", Warning));
    assert!(outcome.finding(RULE).summary.contains("the oldest for 7m"), "{outcome:#?}");
    broker.run(hours(2));
    assert_eq!(pages(&broker), 1);
}

#[test]
fn a_slow_store_that_keeps_up_with_rising_traffic_is_not_reported() {
    let mut broker = Broker::with(9, 1.0);
    broker.orders().set(Store::Takes(8.0));
    for step in 1..=24 {
        broker.orders().ingest = f64::from(step) / 4.0;
        broker.stays_quiet(minutes(5));
    }
}

#[test]
fn the_pool_is_the_cause_only_if_more_partitions_wait_than_it_has_threads() {
    let with = |partitions| {
        let mut broker = Broker::with(partitions, 10.0);
        broker.orders().set(Store::Takes(5.0));
        let outcome = broker.run(minutes(45));
        let (cause, severity) = verdict(&outcome, RULE);
        (cause.to_owned(), severity)
    };
    assert_eq!(with(11), ("pool-saturated".into(), Warning));
    assert_eq!(with(10), ("backend-slow".into(), Warning));
}

#[test]
fn the_advice_names_the_pools_setting_for_this_release() {
    let mut broker = Broker::with(20, 10.0);
    broker.orders().set(Store::Takes(8.0));
    broker.run(minutes(20));
    for (release, setting) in [
        ("3.8", "manager.thread.pool.size, which needs a restart"),
        ("3.9", "copier.thread.pool.size, which needs a restart"),
        ("4.0", "copier.thread.pool.size, to at most double"),
    ] {
        broker.bench.fact("kafka.release", release);
        assert!(broker.run(seconds(10)).finding(RULE).advice.contains(setting), "{release}");
    }
}

#[test]
fn the_quota_is_the_cause_only_if_it_can_be_read() {
    let with = |jmx_alone| {
        let mut broker = Broker { jmx_alone, quota: Some(50.0), ..Broker::new() };
        broker.add("orders", 20, 10.0);
        broker.run(minutes(25))
    };
    assert_eq!(cause(&with(false)), "copy-quota");
    let unsure = with(true);
    assert_eq!(cause(&unsure), "unknown");
    assert!(unsure.finding(RULE).advice.contains("copy.max.bytes.per.second"));
}

#[test]
fn a_spike_stays_the_cause_after_it_has_become_the_baseline() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::Takes(30.0));
    broker.orders().ingest = 60.0;
    assert_eq!(cause(&broker.run(minutes(20))), "ingest-spike");
    let outcome = broker.run(hours(2));
    assert_eq!(cause(&outcome), "ingest-spike");
    let summary = &outcome.finding(RULE).summary;
    assert!(summary.contains("to 114 MiB/s") && !summary.contains("from 114"), "{summary}");
}

#[test]
fn a_spike_that_is_over_is_not_the_cause_of_a_store_that_has_grown_slow() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::Takes(30.0));
    broker.orders().ingest = 60.0;
    assert_eq!(cause(&broker.run(minutes(20))), "ingest-spike");
    broker.orders().set(Store::Takes(5.0));
    broker.orders().ingest = 10.0;
    assert_eq!(cause(&broker.run(minutes(20))), "backend-slow");
}

#[test]
fn more_traffic_is_not_the_cause_if_the_store_could_not_take_the_usual() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::Takes(5.0));
    broker.orders().ingest = 30.0;
    assert_eq!(cause(&broker.run(minutes(20))), "backend-slow");
}

#[test]
fn a_first_backlog_that_drains_is_never_more_than_info() {
    let mut broker = Broker::new();
    let topic = broker.add("orders", 25, 0.5);
    topic.inherit(20);
    topic.set(Store::Takes(6.0));
    for minute in 1..=120 {
        let outcome = broker.run(minutes(1));
        assert_eq!(verdict(&outcome, RULE), ("initial-backlog", Info), "minute {minute}");
        let summary = &outcome.finding(RULE).summary;
        assert!(minute < 10 || summary.contains("should end in "), "{summary}");
    }
    assert!(broker.run(hours(3)).is_quiet());
}

#[test]
fn a_first_backlog_that_does_not_drain_is_a_fault() {
    for (store, expected) in [
        (Store::Takes(5.0), "backend-slow"),
        (Store::Hangs, "upload-hung"),
        (Store::Fails, "backend-errors"),
    ] {
        let mut broker = Broker::new();
        let topic = broker.add("orders", 4, 10.0);
        topic.inherit(20);
        topic.set(store);
        assert_eq!(verdict(&broker.run(minutes(10)), RULE), (expected, Warning));
    }
}

#[test]
fn a_transaction_is_the_cause_only_if_it_has_been_open_for_long() {
    let mut broker = Broker::with(2, 10.0);
    broker.orders().transaction_since = Some(broker.second);
    let outcome = broker.run(minutes(18));
    assert_eq!(cause(&outcome), "open-transaction");
    assert!(outcome.finding(RULE).advice.contains("find-hanging --topic orders"));

    let mut broker = Broker::with(2, 10.0);
    broker.orders().set(Store::Hangs);
    broker.run(minutes(17));
    broker.orders().transaction_since = Some(broker.second);
    assert_eq!(cause(&broker.run(minutes(1))), "upload-hung");
}

#[test]
fn segments_that_kafka_does_not_try_have_an_unknown_cause_with_the_evidence() {
    let mut broker = Broker::new();
    broker.add("orders", 2, 10.0).set(Store::Skipped);
    let outcome = broker.run(minutes(18));
    let summary = &outcome.finding(RULE).summary;
    assert_eq!(cause(&outcome), "unknown");
    assert!(summary.contains("0 uploads began") && summary.contains("100% idle"), "{summary}");
}

#[test]
fn lag_pages_only_if_a_disk_is_under_four_hours_from_full() {
    let severity = |hours_left: f64| {
        let mut broker = Broker::with(2, 10.0);
        let (usable, dir) = ("kafka.log_dir.usable", [("log_dir", "/data")]);
        let left = 20.0 * MB * 3600.0 * (hours_left + 0.3);
        broker.bench.set(usable, dir, left).ramp(usable, dir, -20.0 * MB);
        broker.orders().set(Store::Hangs);
        verdict(&broker.run(minutes(18)), RULE).1
    };
    assert_eq!([severity(3.8), severity(4.2)], [Critical, Warning]);
}

#[test]
fn the_store_is_not_blamed_for_a_disk_that_fills_or_for_kafkas_stuck_gauge() {
    let mut broker = Broker::with(2, 10.0);
    let (usable, dir) = ("kafka.log_dir.usable", [("log_dir", "/data")]);
    broker.bench.set(usable, dir, 100.0 * GIB).ramp(usable, dir, -20.0 * MB);
    broker.bench.set("kafka.tiered.copy.lag.reported", ORDERS, GIB);
    broker.stays_quiet(hours(1));
    broker.orders().ingest = 0.0;
    broker.stays_quiet(hours(1));
}

#[test]
fn one_outage_of_200_topics_is_a_few_findings_that_keep_their_names() {
    let mut broker = Broker::new();
    for number in 0..200 {
        broker.add(&format!("topic-{number}"), 1, 10.0).set(Store::Fails);
    }
    broker.run(minutes(18));
    broker.topics[199].ingest = 90.0;
    let outcome = broker.run(minutes(2));
    assert_eq!([RULE, "copy-errors"].map(|rule| outcome.findings_of(rule).len()), [6, 6]);
    let rest = outcome.findings_of(RULE).pop().unwrap();
    assert!(
        rest.summary.starts_with("Uploads are behind in 195 more topics (topic-199, "),
        "{rest:?}"
    );
    assert_eq!((rest.cause.as_deref(), pages(&broker)), (Some("backend-errors"), 6));
}

#[test]
fn a_topic_can_have_its_own_window_or_none() {
    let mut broker = Broker::new();
    for name in ["orders", "patient", "ignored"] {
        broker.add(name, 1, 10.0).set(Store::Hangs);
    }
    broker.bench.window_for(RULE, [("topic", "patient")], Some(hours(1)));
    broker.bench.window_for(RULE, [("topic", "ignored")], None);
    assert_eq!(broker.run(minutes(30)).finding(RULE).labels, ORDERS.into());
    assert_eq!(broker.run(minutes(35)).findings_of(RULE).len(), 2);
}
