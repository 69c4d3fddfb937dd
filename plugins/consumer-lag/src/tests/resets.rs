//! Groups whose commits go back.

use super::*;

const RULE: &str = "offsets-reset";

impl Group {
    pub(super) fn go_back(&mut self, offsets: f64, has_started_over: bool) {
        self.read_before = Some(self.commit);
        self.commit -= offsets;
        self.position = self.commit;
        self.bench.set(RESET_SIZE, PAIR, offsets).set(RESET_AGE, PAIR, 0.0);
        self.bench.set(RESET_STARTED_OVER, PAIR, if has_started_over { offsets } else { 0.0 });
        self.bench.ramp(RESET_AGE, PAIR, 1.0);
    }
}

#[test]
fn a_reset_lasts_until_the_group_is_back_where_it_was() {
    for (has_started_over, wanted) in [(true, "started-over"), (false, "moved-back")] {
        let mut group = Group::healthy();
        group.go_back(6e6, has_started_over);
        let outcome = group.until_firing(minutes(1));
        assert_eq!(cause(&outcome, RULE), wanted);
        assert_eq!(
            outcome.finding(RULE).summary,
            "billing on orders went back by 6,000,000 offsets, 40s ago. \
             It has 5,800,000 of them left to read again"
        );
        group.bench.check_hidden_inputs();
        assert_eq!(group.run(minutes(19)).firing(), [RULE]);
        let outcome = group.run(minutes(2));
        assert!(outcome.is_quiet() && outcome.alerts.is_empty());
        assert_eq!(group.bench.fired(), [RULE]);
    }
}

#[test]
fn a_reset_that_is_read_again_at_once_still_fires() {
    let mut group = Group::healthy();
    group.go_back(400_000.0, false);
    group.reads = 100_000.0;
    assert!(group.until_firing(minutes(1)).finding(RULE).summary.ends_with("read them again"));
    assert!(group.run(minutes(6)).alerts.is_empty());
}

#[test]
fn a_late_commit_is_not_a_reset_even_if_the_traffic_ends() {
    let mut group = Group::healthy();
    group.go_back(60_000.0, false);
    group.writes = 0.0;
    group.run(minutes(30));
    // On a quiet topic, one poll is all that was read.
    group.go_back(500.0, false);
    group.run(minutes(30));
    assert_eq!(group.bench.fired(), [""; 0]);

    group.stop();
    group.go_back(500.0, false);
    assert_eq!(group.run(minutes(1)).firing(), [RULE]);
}

#[test]
fn the_lag_and_the_deletion_of_records_that_were_read_fold_into_the_reset() {
    for reads in [0.0, 600.0] {
        let mut group = Group::healthy();
        group.retention = hours(12);
        group.run(hours(1));
        group.go_back(group.commit - group.start, true);
        group.reads = reads;
        group.run(hours(3));
        assert!(group.commit < group.start);
        assert_eq!(group.bench.fired(), [RULE]);
        // Now retention comes near to records that the group has never read.
        assert!(group.run(hours(5)).firing().contains(&"lag-past-retention"));
    }
}

#[test]
fn a_consumer_that_dies_while_it_reads_again_is_stalled() {
    let mut group = Group::healthy();
    group.go_back(1e8, false);
    group.run(minutes(10));
    group.stop();
    assert_eq!(group.run(minutes(10)).firing(), ["consumer-stalled", RULE]);
}

#[test]
fn a_reset_that_the_agent_cannot_follow_to_its_end_is_withdrawn() {
    let withdrawn = [(RULE.to_owned(), Labels::from(PAIR))];
    let mut group = Group::healthy();
    group.go_back(1e8, false);
    group.run(minutes(1));
    group.bench.restart().remove(RESET_SIZE, PAIR);
    assert_eq!(group.step().withdrawn, withdrawn);

    let mut group = Group::healthy();
    group.go_back(2e8, false);
    group.reads = 1_000.0;
    assert_eq!(group.run(hours(24) - seconds(10)).firing(), [RULE]);
    assert_eq!(group.step().withdrawn, withdrawn);
}
