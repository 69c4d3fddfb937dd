//! Tests what counts as lost data, and how severe it is for each kind of group.

use super::*;

const RULE: &str = "lag-past-retention";

/// The severity with which it fires for an idle partition whose last `unread` offsets are deleted.
fn severity_of_loss(settings: &str, unread: f64) -> Option<Severity> {
    let mut bench = Bench::<ConsumerLag>::with_settings(settings).unwrap();
    bench.set(MEMBERS, GROUP, 1.0).set(LAG, PAIR, unread).set(MARGIN, PAIR, -unread);
    bench.topic_setting("orders", "retention.ms", 30_000);
    bench.topic_setting("orders", "cleanup.policy", "delete").ramp(LAG_TIME, PAIR, 1.0);
    let outcome = bench.run(hours(1));
    outcome.alerts.iter().find(|(rule, _)| rule == RULE).map(|(_, alert)| alert.severity)
}

#[test]
fn the_severity_of_a_small_loss_depends_on_the_group() {
    assert_eq!(severity_of_loss("{}", 1.0), None);
    assert_eq!(severity_of_loss("{}", 3.0), Some(Severity::Warning));
    assert_eq!(severity_of_loss("{}", 101.0), Some(Severity::Critical));
    let listed = r#"{"critical_groups": ["billing"]}"#;
    assert_eq!(severity_of_loss(listed, 1.0), None);
    assert_eq!(severity_of_loss(listed, 3.0), Some(Severity::Critical));
}

#[test]
fn markers_on_an_idle_partition_do_not_page_for_the_lag_of_a_busy_one() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.set(MEMBERS, GROUP, 1.0).set(LAG, PAIR, 5_000.0).set(MARGIN, PAIR, 20.0);
    bench.set(STALL_LAG, PAIR, 3.0).set(STALL_TIME, PAIR, 7_000.0).set(LAG_TIME, PAIR, 7_000.0);
    let outcome = bench.set(RETENTION_TIME, TOPIC, 7_200.0).run(minutes(10));
    assert_eq!(outcome.finding(RULE).severity, Some(Severity::Warning));
}

#[test]
fn a_topic_that_no_member_subscribes_to_never_pages() {
    let mut group = Group::with(r#"{"critical_groups": ["billing"]}"#);
    group.bench.set(UNSUBSCRIBED, PAIR, 1.0);
    group.retention = hours(1);
    group.reads = 0.0;
    for _ in 0..720 {
        assert!(group.step().alerts.iter().all(|(_, alert)| alert.severity == Severity::Warning));
    }
    let outcome = group.step();
    assert_eq!(cause(&outcome, "consumer-stalled"), "not-subscribed");
    assert!(outcome.finding(RULE).summary.ends_with("no member subscribes to the topic"));
}

#[test]
fn a_backlog_of_unknown_age_is_never_abandoned() {
    let mut group = Group::healthy();
    group.stop();
    group.is_age_known = false;
    assert_eq!(group.run(minutes(10)).firing(), ["consumer-stalled"]);
    assert_eq!(group.run(hours(26)).firing(), ["consumer-stalled"]);
    group.start = group.commit + 3_000.0;
    assert_eq!(cause(&group.run(minutes(1)), RULE), "data-deleted");
}

#[test]
fn an_abandoned_group_is_still_warned_about_data_loss() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.interval(minutes(2)).set(MEMBERS, GROUP, 0.0).set(OFFSET, PAIR, 1e6);
    bench.set(LAG, PAIR, 3_000.0).set(STALL_LAG, PAIR, 3_000.0).set(MARGIN, PAIR, 1e6);
    bench.ramp(LAG_TIME, PAIR, 1.0).ramp(STALL_TIME, PAIR, 1.0);
    // The topic is quiet, and has no replica on the coordinator.
    bench.set(RETENTION_TIME, TOPIC, hours(7 * 24).as_secs_f64());
    assert!(bench.run(hours(7 * 24 - 5)).alerts.is_empty());
    assert_eq!(cause(&bench.run(hours(2)), RULE), "deletion-near");
    assert_eq!(cause(&bench.set(MARGIN, PAIR, -3_000.0).run(minutes(6)), RULE), "data-deleted");
    assert_eq!(bench.fired(), ["consumer-stalled", RULE]);
}

#[test]
fn a_longer_retention_ends_the_forecast() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.set(MEMBERS, GROUP, 1.0).set(LAG, PAIR, 900.0).set(MARGIN, PAIR, 20.0);
    bench.set(LAG_TIME, PAIR, 7_000.0).set(RETENTION_TIME, TOPIC, 7_200.0);
    assert_eq!(bench.run(minutes(10)).firing(), [RULE]);
    bench.check_hidden_inputs().run(minutes(6));
    assert!(bench.set(RETENTION_TIME, TOPIC, -1.0).run(minutes(1)).alerts.is_empty());
}
