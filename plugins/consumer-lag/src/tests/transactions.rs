//! A group that waits at an open transaction.

use super::*;

const RULE: &str = "consumer-stalled";
const AGE: &str = transaction::SERIES[0];
const START: &str = transaction::SERIES[1];

fn transaction(partition: u32, id: &str, state: &str) -> Labels {
    let labels = Labels::from(TOPIC).with("partition", partition).with("transactional_id", id);
    labels.with("producer_id", 4_000).with("state", state)
}

/// The partition's commit stands still from now on.
fn stall(bench: &mut Bench<ConsumerLag>, partition: u32, commit: f64, unread_a_second: f64) {
    let [.., offset, lag, time] = transaction::SERIES;
    let labels = Labels::from(PAIR).with("partition", partition);
    bench.set(offset, &labels, commit).ramp(lag, &labels, unread_a_second).ramp(time, &labels, 1.0);
}

impl Group {
    /// It stops reading, and a transaction begins this many offsets after its commit.
    fn stop_before(&mut self, transaction: &Labels, offsets: f64) {
        self.reads = 0.0;
        stall(&mut self.bench, 0, self.commit, self.writes);
        self.bench.set(START, transaction, self.commit + offsets).ramp(AGE, transaction, 1.0);
    }

    fn behind_a_transaction() -> Self {
        let mut group = Self::healthy();
        group.stop_before(&transaction(0, "flink-sink-7", "ongoing"), 0.0);
        group
    }
}

#[test]
fn the_first_notification_names_the_transaction_and_is_the_only_one() {
    let mut group = Group::behind_a_transaction();
    let outcome = group.until_firing(minutes(10));
    assert_eq!(cause(&outcome, RULE), "open-transaction");
    let finding = outcome.finding(RULE);
    assert!(
        finding.summary.ends_with(
            "of partition 0, behind a transaction of transactional id flink-sink-7 that has been open for 9m 30s"
        ),
        "{finding:?}"
    );
    assert!(finding.advice.contains("owner of the producer with transactional id flink-sink-7"));

    // The lag drains slowly after hours of growth.
    assert_eq!(cause(&group.run(hours(3)), RULE), "open-transaction");
    group.bench.remove(START, TOPIC).remove(AGE, TOPIC);
    assert_eq!(group.run(seconds(20)).alerts[0].1.cause.as_deref(), Some("open-transaction"));
    group.reads = 2_000.0;
    assert!(group.run(hours(4)).is_quiet());
    assert_eq!(group.bench.fired(), [RULE]);
}

#[test]
fn the_cause_is_known_with_no_hold_and_with_a_short_window() {
    for (window, hold) in [(minutes(4), seconds(0)), (seconds(100), seconds(30))] {
        let mut group = Group::behind_a_transaction();
        group.bench.rule(RULE).window(window).hold(hold);
        assert_eq!(cause(&group.until_firing(minutes(5)), RULE), "open-transaction");
    }
}

#[test]
fn only_a_hanging_transaction_gets_the_advice_to_abort() {
    for (state, wanted) in [("hanging", "hanging-transaction"), ("unknown", "open-transaction")] {
        let mut group = Group::healthy();
        group.stop_before(&transaction(0, "", state), 1.0);
        let outcome = group.until_firing(minutes(10));
        assert_eq!(cause(&outcome, RULE), wanted);
        let finding = outcome.finding(RULE);
        assert!(finding.summary.contains("producer id 4000 that has been open for at least 9m"));
        let abort =
            format!("abort --topic orders --partition 0 --start-offset {}", group.commit + 1.0);
        assert_eq!(finding.advice.contains(&abort), state == "hanging", "{finding:?}");
    }
}

#[test]
fn a_transaction_elsewhere_in_the_topic_is_not_the_cause() {
    // It is further on, already passed, or on another partition.
    for (partition, offsets) in [(0, 50.0), (0, -1.0), (1, 0.0)] {
        let mut group = Group::healthy();
        group.stop_before(&transaction(partition, "flink-sink-7", "ongoing"), offsets);
        assert_eq!(cause(&group.until_firing(minutes(10)), RULE), "not-committing");
    }
}

#[test]
fn a_transaction_does_not_hide_a_larger_stall_on_another_partition() {
    let mut group = Group::behind_a_transaction();
    stall(&mut group.bench, 1, 7.0, 5_000.0);
    assert_eq!(cause(&group.until_firing(minutes(10)), RULE), "not-committing");

    let mut group = Group::behind_a_transaction();
    stall(&mut group.bench, 1, 7.0, 10.0);
    let outcome = group.until_firing(minutes(10));
    assert!(outcome.finding(RULE).summary.ends_with("that no known transaction blocks"));
}

#[test]
fn a_consumer_that_stays_stopped_after_the_transaction_is_blamed() {
    let mut group = Group::behind_a_transaction();
    group.run(minutes(12));
    group.bench.remove(START, TOPIC).remove(AGE, TOPIC);
    assert_eq!(cause(&group.run(minutes(3)), RULE), "not-committing");
}

#[test]
fn a_stall_fires_without_the_transactions_and_gets_its_cause_later() {
    let mut group = Group::behind_a_transaction();
    group.bench.unreadable(START);
    let outcome = group.until_firing(minutes(10));
    assert!(outcome.finding(RULE).advice.contains("could not check whether an open transaction"));
    group.bench.readable(START);
    assert_eq!(cause(&group.run(minutes(12)), RULE), "open-transaction");
}

#[test]
fn the_cause_outlasts_hidden_inputs_and_a_restart() {
    let mut group = Group::behind_a_transaction();
    group.run(minutes(8));
    group.bench.unreadable(START);
    assert_eq!(cause(&group.until_firing(minutes(2)), RULE), "open-transaction");
    group.bench.readable(START).check_hidden_inputs();
    group.run(minutes(3));
    group.bench.restart();
    for _ in 0..12 {
        assert_eq!(group.step().alerts[0].1.cause.as_deref(), Some("open-transaction"));
    }
}

#[test]
fn growth_and_the_retention_page_point_at_the_transaction() {
    let mut group = Group::healthy();
    group.reads = 900.0;
    assert_eq!(group.run(minutes(30)).firing(), ["lag-growing"]);
    group.stop_before(&transaction(0, "flink-sink-7", "ongoing"), 0.0);
    group.bench.set(RETENTION_TIME, TOPIC, 3_600.0);
    let outcome = group.run(minutes(50));
    assert_eq!(cause(&outcome, "lag-growing"), "open-transaction");
    assert!(outcome.finding("lag-past-retention").advice.contains("end the transaction"));
}

#[test]
fn many_groups_on_a_large_topic_take_turns_and_all_get_the_cause() {
    let mut bench = Bench::new(ConsumerLag::default());
    let [.., offset, lag, time] = transaction::SERIES;
    bench.set(START, transaction(0, "flink-sink-7", "ongoing"), 70.0);
    for group in 0..20 {
        let pair = Labels::from(TOPIC).with("group", group);
        bench.set(STALL_LAG, &pair, 500.0).set(LAG, &pair, 500.0).set(STALL_TIME, &pair, 600.0);
        for partition in 0..150 {
            let labels = pair.clone().with("partition", partition);
            bench.set(offset, &labels, 70.0).set(time, &labels, 600.0);
            bench.set(lag, &labels, if partition == 0 { 500.0 } else { 2.0 });
        }
    }
    let found = |outcome: Outcome| {
        let causes = outcome.alerts.into_iter().filter_map(|(_, alert)| alert.cause);
        causes.filter(|cause| cause == "open-transaction").count()
    };
    assert_eq!([(); 3].map(|()| found(bench.step())), [0, 12, 20]);
}

#[test]
fn many_stalled_topics_take_turns() {
    let mut bench = Bench::new(ConsumerLag::default());
    for topic in 0..25 {
        let pair = Labels::from(GROUP).with("topic", topic);
        bench.set(STALL_LAG, &pair, 500.0).set(LAG, &pair, 500.0).ramp(STALL_TIME, &pair, 1.0);
    }
    let mut topics = std::collections::BTreeSet::new();
    for _ in 0..120 {
        let outcome = bench.step();
        assert!(outcome.requested(START).len() <= 10);
        topics.extend(outcome.requested(START).into_iter().cloned());
    }
    assert_eq!(topics.len(), 25);
}
