mod extensions;
mod healthy;
mod limits;
mod losses;
mod properties;
mod resets;
mod restarts;
mod storms;
mod transactions;

use std::time::Duration;

use brokerguard_sdk::testing::{Bench, Outcome};

use super::*;

const PAIR: [(&str, &str); 2] = [("group", "billing"), ("topic", "orders")];
const GROUP: [(&str, &str); 1] = [PAIR[0]];
const TOPIC: [(&str, &str); 1] = [PAIR[1]];
/// The records of 1 KiB in a segment of 1 GiB.
const SEGMENT: f64 = 1_048_576.0;

/// One group on one partition that takes 1,000 records a second. Retention runs every 5 minutes.
struct Group {
    bench: Bench<ConsumerLag>,
    members: f64,
    /// Records a second, at most.
    reads: f64,
    writes: f64,
    /// Seconds between commits.
    period: u64,
    retention: Duration,
    start: f64,
    position: f64,
    commit: f64,
    end: f64,
    stalled: f64,
    is_age_known: bool,
    /// The commit before it went back.
    read_before: Option<f64>,
    seconds: u64,
}

impl Group {
    fn with(settings: &str) -> Self {
        let end = 1e9;
        let mut group = Self {
            bench: Bench::with_settings(settings).unwrap(),
            members: 2.0,
            reads: 5_000.0,
            writes: 1_000.0,
            period: 10,
            retention: hours(7 * 24),
            start: 0.0,
            position: end,
            commit: end,
            end,
            stalled: 0.0,
            is_age_known: true,
            read_before: None,
            seconds: 0,
        };
        assert!(group.run(minutes(20)).is_quiet());
        group
    }

    fn healthy() -> Self {
        Self::with("{}")
    }

    fn stop(&mut self) {
        self.members = 0.0;
        self.reads = 0.0;
    }

    fn step(&mut self) -> Outcome {
        self.seconds += 10;
        // It commits what it had read five seconds before.
        self.position = (self.position + self.reads * 10.0).min(self.end + self.writes * 5.0);
        let commit =
            if self.seconds.is_multiple_of(self.period) { self.position } else { self.commit };
        self.end += self.writes * 10.0;
        self.stalled =
            if commit == self.commit && commit < self.end { self.stalled + 10.0 } else { 0.0 };
        self.commit = commit;
        if self.seconds.is_multiple_of(300) {
            let expired = self.end - self.retention.as_secs_f64() * 1_000.0;
            self.start = self.start.max(expired - expired % SEGMENT);
        }
        let lag = self.end - self.commit;
        self.bench.set(MEMBERS, GROUP, self.members).set(OFFSET, PAIR, self.commit);
        self.bench.set(LAG, PAIR, lag).set(STALL_TIME, PAIR, self.stalled);
        if self.is_age_known {
            self.bench.set(LAG_TIME, PAIR, lag / self.writes.max(1.0));
        } else {
            self.bench.remove(LAG_TIME, PAIR).partial(LAG_TIME);
        }
        self.bench.set(STALL_LAG, PAIR, if self.stalled > 0.0 { lag } else { 0.0 });
        if let Some(before) = self.read_before {
            self.bench.set(RESET_REMAINING, PAIR, (before - self.commit).max(0.0));
            self.bench.set(RESET_MARGIN, PAIR, before.max(self.commit) - self.start);
        }
        if lag > 0.0 {
            self.bench.set(MARGIN, PAIR, self.commit - self.start).step()
        } else {
            self.bench.remove(MARGIN, PAIR).step()
        }
    }

    /// Returns the round of the first notification.
    #[track_caller]
    fn until_firing(&mut self, most: Duration) -> Outcome {
        let mut outcomes = (0..most.as_secs() / 10).map(|_| self.step());
        outcomes.find(|outcome| !outcome.firing().is_empty()).expect("a finding that fires")
    }

    fn run(&mut self, time: Duration) -> Outcome {
        (0..time.as_secs() / 10).map(|_| self.step()).reduce(|_, last| last).unwrap()
    }
}

fn cause<'a>(outcome: &'a Outcome, rule: &str) -> &'a str {
    outcome.finding(rule).cause.as_deref().unwrap()
}

#[test]
fn a_broker_with_no_groups_has_no_findings() {
    assert!(Bench::new(ConsumerLag::default()).step().is_quiet());
}

#[test]
fn lag_that_dips_on_its_way_up_is_growing() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.interval(seconds(150));
    let outcomes =
        [100.0, 90.0, 300.0, 290.0, 600.0, 590.0].map(|lag| bench.set(LAG, PAIR, lag).step());
    assert_eq!(outcomes[5].stated(), ["lag-growing"]);
}

#[test]
fn a_slow_consumer_is_growing_until_it_begins_to_catch_up() {
    let mut group = Group::healthy();
    assert_eq!(group.step().emitted(growing::FLAG, TOPIC), Some(0.0));
    group.reads = 800.0;
    let outcome = group.run(minutes(25));
    assert_eq!(
        (outcome.firing(), cause(&outcome, "lag-growing")),
        (vec!["lag-growing"], "too-slow")
    );
    assert_eq!(outcome.emitted(growing::FLAG, TOPIC), Some(1.0));
    assert_eq!(
        outcome.finding("lag-growing").summary,
        "billing on orders is 305,000 offsets behind, about 5m 5s, and the lag is growing. \
         Over the last 15m it read 800 offsets a second, while producers wrote 1,000"
    );
    assert_eq!(group.run(hours(8)).firing(), ["lag-growing"]);
    group.members = 1.0;
    assert_eq!(cause(&group.step(), "lag-growing"), "members-changing");
    group.reads = 1_200.0;
    assert!(group.run(minutes(20)).firing().is_empty());
    assert_eq!(group.bench.fired().len(), 1);
}

#[test]
fn lag_that_does_not_keep_rising_is_not_growth() {
    let mut group = Group::healthy();
    for reads in [1_100.0, 1_000.0, 5_000.0] {
        group.end += 2e6;
        group.reads = reads;
        group.run(hours(3));
    }
    for _ in 0..20 {
        group.stop();
        group.run(minutes(4));
        group.members = 2.0;
        group.reads = 5_000.0;
        group.run(minutes(3));
    }
    for _ in 0..60 {
        group.writes += 50.0;
        group.run(minutes(1));
    }
    assert_eq!(group.bench.fired(), [""; 0]);
}

#[test]
fn a_stall_fires_once_within_ten_minutes() {
    for (members, wanted) in [(0.0, "no-members"), (2.0, "not-committing")] {
        let mut group = Group::healthy();
        group.members = members;
        group.reads = 0.0;
        assert!(group.run(minutes(9)).firing().is_empty());
        assert_eq!(group.run(minutes(1)).firing(), ["consumer-stalled"]);
        let outcome = group.run(minutes(16));
        assert_eq!(cause(&outcome, "consumer-stalled"), wanted);
        assert_eq!(outcome.emitted(growing::FLAG, TOPIC), Some(1.0));
        group.members = 2.0;
        group.reads = 5_000.0;
        assert!(group.run(minutes(11)).firing().is_empty());
        assert_eq!(group.bench.fired(), ["consumer-stalled"]);
    }
}

#[test]
fn one_stuck_partition_is_a_stall_unless_it_stops_at_a_marker() {
    let outcome = |stuck: [f64; 2]| {
        let mut bench = Bench::new(ConsumerLag::default());
        bench
            .set(MEMBERS, GROUP, 2.0)
            .set(LAG, PAIR, 9_000.0)
            .ramp(OFFSET, PAIR, 500.0)
            .ramp(STALL_TIME, PAIR, 1.0);
        (0..200)
            .map(|round| bench.set(STALL_LAG, PAIR, stuck[round % 2]).step())
            .reduce(|_, last| last)
            .unwrap()
    };
    let stuck = outcome([4_000.0, 9_000.0]);
    assert_eq!(cause(&stuck, "consumer-stalled"), "partition-stuck");
    assert!(stuck.finding("consumer-stalled").advice.ends_with("find-hanging --topic orders."));
    assert!(outcome([1.0, 9_000.0]).is_quiet());
}

#[test]
fn an_hourly_job_with_its_own_window_fires_only_for_missed_runs() {
    let mut group = Group::healthy();
    for rule in ["lag-growing", "consumer-stalled"] {
        group.bench.window_for(rule, GROUP, Some(hours(2)));
    }
    for _ in 0..24 {
        group.stop();
        group.run(minutes(55));
        group.members = 1.0;
        group.reads = 20_000.0;
        group.run(minutes(5));
    }
    assert_eq!(group.bench.fired(), [""; 0]);
    group.stop();
    assert_eq!(group.run(hours(3)).firing(), ["consumer-stalled"]);
}

#[test]
fn an_abandoned_group_is_withdrawn_unless_it_is_critical() {
    let mut group = Group::healthy();
    group.stop();
    assert_eq!(group.run(hours(23)).firing(), ["consumer-stalled"]);
    assert!((0..400).any(|_| !group.step().withdrawn.is_empty()));
    let outcome = group.run(hours(10));
    assert!(outcome.is_quiet() && outcome.emitted(growing::FLAG, TOPIC) == Some(0.0));
    assert_eq!(group.bench.fired(), ["consumer-stalled"]);

    let mut listed = Group::with(r#"{"critical_groups": ["bill*"]}"#);
    listed.stop();
    assert_eq!(listed.run(hours(30)).firing(), ["consumer-stalled"]);
}

#[test]
fn a_coordinator_move_is_not_a_recovery() {
    for (reads, rule, stands) in [(0.0, "consumer-stalled", 12), (500.0, "lag-growing", 45)] {
        let mut group = Group::healthy();
        group.reads = reads;
        group.run(minutes(30));
        let all = [LAG, LAG_TIME, OFFSET, MEMBERS, STALL_LAG, STALL_TIME, MARGIN];
        for name in all {
            group.bench.unreadable(name);
        }
        assert_eq!(group.bench.run(hours(1)).firing(), [rule]);

        for name in all {
            group.bench.remove(name, GROUP).readable(name);
        }
        let outcome = group.bench.run(minutes(stands));
        assert_eq!((outcome.firing(), cause(&outcome, rule)), (vec![rule], "coordinator-moved"));
        assert!(outcome.undecided.is_empty());
        let outcome = group.bench.step();
        assert_eq!(
            (outcome.withdrawn, outcome.alerts.len()),
            (vec![(rule.into(), PAIR.into())], 0)
        );
    }
}

#[test]
fn a_finding_outlasts_the_history_that_showed_it() {
    for (reads, rule) in [(0.0, "consumer-stalled"), (500.0, "lag-growing")] {
        let mut group = Group::healthy();
        group.reads = reads;
        group.run(minutes(30));
        group.bench.remove(LAG, PAIR).remove(STALL_LAG, PAIR);
        group.stalled = 0.0;
        assert!((0..200).all(|_| group.step().firing() == [rule]));
    }
}

#[test]
fn the_retention_page_follows_a_loss_from_forecast_to_deletion() {
    for (members, settings, severity) in [
        (2.0, "{}", None),
        (0.0, "{}", Some(Severity::Warning)),
        (0.0, r#"{"critical_groups": ["billing"]}"#, None),
    ] {
        let mut group = Group::with(settings);
        group.retention = hours(12);
        group.run(hours(5));
        group.members = members;
        group.reads = 0.0;
        assert_eq!(group.run(hours(7)).firing(), ["consumer-stalled"]);
        let outcome = group.run(hours(2));
        assert_eq!(cause(&outcome, "lag-past-retention"), "deletion-near");
        assert_eq!(outcome.finding("lag-past-retention").severity, severity);
        assert_eq!(cause(&group.run(hours(4)), "lag-past-retention"), "data-deleted");
        assert_eq!(group.bench.fired().len(), 2);
    }
}

#[test]
fn a_restart_of_the_agent_keeps_the_page_until_the_group_catches_up() {
    let mut group = Group::healthy();
    group.retention = hours(12);
    group.run(hours(5));
    group.reads = 0.0;
    assert!(group.run(hours(9)).firing().contains(&"lag-past-retention"));
    group.bench.restart();
    assert!((0..360).all(|_| group.step().firing().contains(&"lag-past-retention")));
    group.reads = 50_000.0;
    assert!(!group.run(minutes(6)).firing().contains(&"lag-past-retention"));
}

#[test]
fn a_topic_that_rolls_seldom_is_judged_by_its_retention_time() {
    let summary_at = |cleanup, age: Duration| {
        let mut bench = Bench::new(ConsumerLag::default());
        bench.topic_setting("orders", "retention.ms", hours(8).as_millis());
        bench.topic_setting("orders", "cleanup.policy", cleanup).set(MEMBERS, GROUP, 1.0);
        bench.set(LAG, PAIR, 900.0).set(MARGIN, PAIR, 20.0).set(LAG_TIME, PAIR, age.as_secs_f64());
        bench.run(minutes(10)).findings.pop().map(|(_, finding)| finding.summary)
    };
    assert!(summary_at("delete", hours(7)).unwrap().ends_with("in about 1h"));
    assert_eq!((summary_at("delete", hours(5)), summary_at("compact", hours(7))), (None, None));
}

#[test]
fn a_harmless_short_margin_is_not_near_retention() {
    let mut group = Group::healthy();
    group.retention = minutes(10);
    group.run(hours(6));
    assert_eq!(group.bench.fired(), [""; 0]);

    let mut group = Group::healthy();
    group.position = group.start + 400_000.0;
    group.reads = 3_000.0;
    group.run(hours(6));
    assert!(group.bench.set(MARGIN, PAIR, -5.0).step().is_quiet());
    assert_eq!(group.bench.fired(), [""; 0]);
}

#[test]
fn a_loss_is_reported_although_the_consumer_jumps_over_it() {
    let mut group = Group::healthy();
    group.reads = 0.0;
    group.writes = 0.0;
    group.start = group.end - 10.0;
    group.run(seconds(20));
    group.reads = 5_000.0;
    let outcome = group.run(minutes(1));
    assert_eq!(outcome.firing(), ["lag-past-retention"]);
    assert!(outcome.finding("lag-past-retention").summary.contains("at least 4,990 offsets"));
    assert!(group.run(minutes(5)).firing().is_empty());
}

#[test]
fn commits_that_disappear_from_a_group_that_stays_are_not_a_recovery() {
    let mut group = Group::healthy();
    group.reads = 0.0;
    group.run(minutes(11));
    for name in [LAG, LAG_TIME, OFFSET, STALL_LAG, STALL_TIME, MARGIN] {
        group.bench.remove(name, PAIR);
    }
    assert_eq!(cause(&group.bench.run(minutes(4)), "consumer-stalled"), "commits-gone");
    assert_eq!(group.bench.step().withdrawn, [("consumer-stalled".into(), PAIR.into())]);
}

#[test]
fn a_commit_past_the_end_is_reported_until_it_is_within_the_log() {
    let mut bench = Bench::new(ConsumerLag::default());
    bench.set(LAG, PAIR, 0.0).set(MEMBERS, GROUP, 0.0).set(PAST_END, PAIR, 1e6);
    let outcome = bench.run(minutes(1));
    assert_eq!(outcome.firing(), ["commit-past-end"]);
    assert!(outcome.finding("commit-past-end").summary.contains("1,000,000 offsets past the end"));
    bench.check_hidden_inputs().run(minutes(2));
    let outcome = bench.remove(PAST_END, PAIR).run(minutes(1));
    assert!(outcome.is_quiet() && outcome.alerts.is_empty());
}

#[test]
fn rare_commits_that_keep_up_count_as_healthy() {
    let mut group = Group::healthy();
    group.period = 7 * 60;
    group.run(hours(6));
    assert_eq!(group.bench.fired(), [""; 0]);
    group.reads = 500.0;
    assert_eq!(group.run(hours(2)).firing(), ["lag-growing"]);
    group.reads = 5_000.0;
    assert!(group.run(hours(1)).firing().is_empty());
    assert_eq!(group.bench.fired(), ["lag-growing"]);
}
