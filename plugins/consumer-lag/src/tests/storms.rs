//! Groups whose consumers keep coming back.

use super::*;

const RULE: &str = "rebalance-storm";

impl Group {
    /// A consumer comes back at the end of each period. `bystander` says whether another one stays.
    fn rejoin(&mut self, times: u32, period: Duration, bystander: bool) -> Outcome {
        self.bench.add(REJOINS, GROUP, 0.0).add(OUTLASTED, GROUP, 0.0);
        for _ in 0..times {
            self.run(period - seconds(10));
            self.bench.add(REJOINS, GROUP, 1.0).add(OUTLASTED, GROUP, bystander);
            self.step();
        }
        self.step()
    }
}

#[test]
fn a_consumer_that_interrupts_the_others_is_named_until_it_stays() {
    let mut group = Group::healthy();
    let last = Labels::from(GROUP).with("client_id", "billing-7").with("host", "10.0.0.7");
    group.bench.set(REJOIN_AGE, last, 0.0);
    assert!(group.rejoin(5, seconds(30), true).is_quiet());
    let outcome = group.rejoin(5, seconds(30), true);
    assert_eq!((outcome.firing(), cause(&outcome, RULE)), (vec![RULE], "member-rejoining"));
    assert_eq!(outcome.finding(RULE).labels, GROUP.into());
    assert_eq!(
        outcome.finding(RULE).summary,
        "billing keeps rebalancing: a consumer left and came back 10 times in the last 30m. \
         The last was client billing-7 on 10.0.0.7"
    );
    group.bench.check_hidden_inputs();
    assert!(group.run(minutes(13)).alerts.is_empty());
    assert_eq!(group.bench.fired(), [RULE]);
}

#[test]
fn a_stall_and_its_growing_lag_fold_into_the_storm() {
    let mut group = Group::healthy();
    group.reads = 0.0;
    let outcome = group.rejoin(180, minutes(1), false);
    assert!(outcome.finding(RULE).summary.contains("offsets of orders unread"));
    group.bench.check_hidden_inputs();
    group.rejoin(3, minutes(1), false);
    group.reads = 20_000.0;
    assert!(group.run(minutes(15)).alerts.is_empty());
    assert_eq!(group.bench.fired(), [RULE]);
}

#[test]
fn a_member_that_outsleeps_the_default_poll_interval_is_found() {
    // Its partition waits for five minutes, and then another member reads it.
    let mut group = Group::healthy();
    for _ in 0..12 {
        group.reads = 0.0;
        group.run(minutes(5));
        group.reads = 50_000.0;
        group.rejoin(1, minutes(2), true);
    }
    assert_eq!((group.step().firing(), group.bench.fired()), (vec![RULE], vec![RULE]));
}

#[test]
fn findings_that_fired_before_the_storm_name_it() {
    for (reads, rule) in [(0.0, "consumer-stalled"), (500.0, "lag-growing")] {
        let mut group = Group::healthy();
        group.reads = reads;
        assert_eq!(group.run(minutes(30)).firing(), [rule]);
        assert_eq!(cause(&group.rejoin(10, minutes(1), true), rule), "rebalancing");
    }
}

#[test]
fn a_long_rebalance_is_a_storm_only_with_a_stall() {
    let mut group = Group::healthy();
    group.bench.ramp(REBALANCE_TIME, GROUP, 1.0);
    assert!(group.run(minutes(30)).is_quiet());
    group.reads = 0.0;
    assert_eq!(cause(&group.run(minutes(30)), RULE), "never-stable");
    group.bench.check_hidden_inputs();
    group.run(minutes(2));
    group.bench.remove(REBALANCE_TIME, GROUP);
    group.reads = 50_000.0;
    assert!(group.run(minutes(3)).alerts.is_empty());
    assert_eq!(group.bench.fired(), [RULE]);
}

#[test]
fn a_job_with_an_old_stall_is_not_a_storm() {
    let mut group = Group::healthy();
    let old = Labels::from(GROUP).with("topic", "old");
    group.bench.set(STALL_LAG, &old, 9_000.0).set(OFFSET, &old, 5.0).ramp(STALL_TIME, &old, 1.0);
    group.rejoin(60, minutes(1), false);
    assert_eq!(group.bench.fired(), ["consumer-stalled"]);
}

#[test]
fn neither_a_restart_of_the_agent_nor_a_move_resolves_a_storm() {
    let mut group = Group::healthy();
    group.rejoin(10, minutes(1), true);
    group.bench.restart().remove(REJOINS, GROUP).remove(OUTLASTED, GROUP);
    assert_eq!(group.run(minutes(8)).firing(), [RULE]);
    assert_eq!(group.rejoin(8, minutes(5), true).stated(), [RULE]);
    assert_eq!(group.bench.fired(), [RULE]);
    let outcome = group.bench.remove(MEMBERS, GROUP).step();
    assert_eq!(outcome.withdrawn, [(RULE.into(), GROUP.into())]);
}

#[test]
fn advice_for_a_share_group_names_its_own_tool() {
    let mut group = Group::healthy();
    group.bench.set(SHARE, GROUP, 1.0);
    group.stop();
    let outcome = group.run(minutes(10));
    assert!(outcome.finding("consumer-stalled").advice.contains("kafka-share-groups --delete"));
}
