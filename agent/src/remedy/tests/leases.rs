//! How actions last and end, whatever happens to their agents.

use std::time::Duration;

use super::{
    fleet::Fleet,
    throttle, wish,
    world::{Late, client, pool},
};
use crate::{
    model::{AgentRule, Stage, Wish},
    remedy::{ActionsChange, ActionsCommand, Lease, LeaseOp, lease::LeaseRecord, target::Value},
};

const OPERATORS: u64 = 900_000;

/// The operator's own quota was there first.
fn throttled(agents: usize) -> Fleet {
    let mut fleet = Fleet::of(agents);
    fleet.world().edit(client("batch"), Value::Number(OPERATORS));
    fleet.wish(0, [throttle("batch", 300_000)]);
    assert_eq!(limit(&fleet), 300_000);
    fleet
}

fn limit(fleet: &Fleet) -> u64 {
    fleet.number(&client("batch")).unwrap()
}

fn tick() -> Late {
    Late::Record(br#"{"format":1,"agent":"other","deed":"tick"}"#.into())
}

fn grow() -> Wish {
    wish("resize-pool", &[("pool", "copier")], 20)
}

#[test]
fn the_strictest_live_wish_is_in_force() {
    let mut fleet = throttled(3);
    fleet.wish(1, [throttle("batch", 200_000)]);
    fleet.wish(2, [throttle("batch", 400_000)]);
    assert_eq!(limit(&fleet), 200_000);
    fleet.kill(0);
    fleet.wish(1, []);
    assert_eq!(limit(&fleet), 400_000);
    assert!(!fleet.written(&client("batch")).contains(&Some(OPERATORS)));
    fleet.kill(2);
    fleet.run(45);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn an_agent_that_returns_late_does_not_take_a_survivors_undo_for_a_persons() {
    let mut fleet = throttled(2);
    fleet.kill(0);
    fleet.run(120);
    fleet.start(0);
    fleet.wish(0, []);
    assert!(
        fleet.ask(0, ActionsCommand::History).history.iter().all(|each| each.event != "yielded")
    );
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn a_persons_change_ends_every_agents_action() {
    let mut fleet = throttled(2);
    fleet.wish(1, [throttle("batch", 200_000)]);
    fleet.world().edit(client("batch"), Value::Number(777_000));
    fleet.run(15);
    assert_eq!(limit(&fleet), 777_000);
    assert!((0..2).all(|host| fleet.obstacle(host).contains("someone else changed")));
    fleet.wish(0, []);
    assert_eq!(limit(&fleet), 200_000);
    fleet.wish(1, []);
    assert_eq!(limit(&fleet), 777_000);
}

#[test]
fn while_the_policy_is_blind_the_lease_just_runs() {
    let mut fleet = throttled(1);
    fleet.agent(0).is_blind = true;
    fleet.run(15);
    assert_eq!(limit(&fleet), 300_000);
    fleet.run(60);
    assert_eq!((limit(&fleet), fleet.action(0).state), (OPERATORS, Stage::Proposed));
}

#[test]
fn only_a_start_within_the_lease_takes_up_what_a_stop_undid() {
    let mut fleet = throttled(1);
    fleet.change(0, ActionsChange::Pause);
    fleet.stop(0);
    assert_eq!(limit(&fleet), OPERATORS);
    fleet.agent(0).is_blind = true;
    fleet.start(0);
    fleet.run(8);
    assert_eq!(limit(&fleet), 300_000);

    fleet.stop(0);
    fleet.run(60);
    fleet.start(0);
    fleet.run(10);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn after_a_crash_an_unexpired_action_is_adopted_without_a_write() {
    let mut fleet = throttled(1);
    let written = fleet.written(&client("batch"));
    fleet.kill(0);
    fleet.start(0);
    fleet.run(120);
    assert_eq!((fleet.written(&client("batch")), fleet.action(0).state), (written, Stage::Active));
}

#[test]
fn another_hosts_pause_outlives_the_loss_of_the_topic() {
    let mut fleet = Fleet::of(2);
    assert_eq!(fleet.change(1, ActionsChange::Pause), [""; 0]);
    fleet.run(10);
    for host in 0..2 {
        fleet.kill(host);
    }
    fleet.world().topic = None;
    fleet.start(0);
    fleet.wish(0, [grow()]);
    assert!(fleet.obstacle(0).contains("paused by ops") && fleet.written(&pool(1)).is_empty());
    fleet.change(0, ActionsChange::Resume);
    assert_eq!(fleet.number(&pool(1)), Some(20));
}

#[test]
fn a_spent_budget_lasts_an_hour_across_a_restart() {
    let mut fleet = Fleet::new(1);
    fleet.agent(0).config.remedy.budget = 2;
    fleet.start(0);
    for _ in 0..2 {
        fleet.wish(0, [grow()]);
        fleet.wish(0, []);
    }
    fleet.stop(0);
    fleet.start(0);
    fleet.wish(0, [grow()]);
    assert_eq!((fleet.number(&pool(1)), fleet.faults(0)), (None, vec![AgentRule::BudgetSpent]));
    fleet.run(3400);
    assert_eq!((fleet.number(&pool(1)), fleet.faults(0)), (Some(20), vec![]));
}

#[test]
fn a_release_on_any_host_ends_every_claim() {
    let mut fleet = throttled(3);
    fleet.wish(1, [throttle("batch", 200_000), grow()]);
    let leases = fleet.ask(2, ActionsCommand::List).leases;
    assert_eq!((leases.len(), &leases[0].claimed_by), (2, &[1, 2].into()));
    let release = |id| ActionsChange::Release { id, forget: false };
    assert!(fleet.change(2, release(Some("nothing".into())))[0].contains("no action"));
    assert_eq!(fleet.change(2, release(Some(leases[0].id.clone()))), [""; 0]);
    assert_eq!((limit(&fleet), fleet.number(&pool(2))), (OPERATORS, Some(20)));
    assert_eq!(fleet.change(2, release(None)), [""; 0]);
    assert_eq!((limit(&fleet), fleet.number(&pool(2))), (OPERATORS, None));
    assert!(fleet.obstacle(0).contains("ops released it"));
}

#[test]
fn an_undo_that_fails_pages_until_a_retry_works() {
    let mut fleet = throttled(1);
    fleet.world().controller_down = true;
    fleet.wish(0, []);
    for _ in 0..600 {
        fleet.run(1);
        assert_eq!(
            (fleet.faults(0), fleet.action(0).state),
            (vec![AgentRule::UndoFailed], Stage::Releasing)
        );
    }
    fleet.world().controller_down = false;
    fleet.run(15);
    assert_eq!((limit(&fleet), fleet.faults(0)), (OPERATORS, vec![]));
}

#[test]
fn without_the_topic_only_unclaimed_undos_run() {
    let mut fleet = throttled(2);
    fleet.wish(1, [throttle("batch", 300_000)]);
    fleet.kill(1);
    fleet.world().hosts[0].cut_from_topic = true;
    fleet.agent(0).wishes = vec![grow()];
    fleet.run(15);
    assert_eq!(limit(&fleet), 300_000);
    fleet.run(25);
    assert_eq!((limit(&fleet), fleet.number(&pool(1))), (OPERATORS, None));
    assert!(fleet.obstacle(0).contains("the lease topic is out of reach"));
}

#[test]
fn a_restart_without_the_topic_does_not_take_its_own_throttle_for_the_operators() {
    let mut fleet = throttled(1);
    fleet.kill(0);
    fleet.world().hosts[0].cut_from_topic = true;
    fleet.start(0);
    fleet.run(10);
    assert_eq!((fleet.action(0).state, limit(&fleet)), (Stage::Active, 300_000));
}

#[test]
fn a_lost_topic_is_rebuilt_from_the_journals() {
    let mut fleet = throttled(2);
    fleet.world().topic = None;
    fleet.wish(1, [throttle("batch", 200_000)]);
    assert_eq!(limit(&fleet), 200_000);
    fleet.wish(0, []);
    fleet.wish(1, []);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn a_topic_that_lost_its_last_records_while_the_agent_was_down_is_recovered() {
    let mut fleet = throttled(1);
    fleet.change(0, ActionsChange::Pause);
    fleet.kill(0);
    fleet.world().truncate(usize::MAX);
    fleet.start(0);
    fleet.wish(0, []);
    assert!(limit(&fleet) == OPERATORS && fleet.ask(0, ActionsCommand::List).paused.is_some());
}

#[test]
fn an_agent_notices_that_the_topic_has_lost_records_and_grown_again() {
    let mut fleet = throttled(1);
    fleet.world().truncate(usize::MAX);
    fleet.world().hosts[0].lost_the_leader = false;
    for _ in 0..30 {
        fleet.world().land(tick()).unwrap();
    }
    fleet.run(15);
    fleet.kill(0);
    fleet.start(1);
    fleet.run(90);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn a_later_record_that_lacks_an_agents_value_does_not_make_it_a_persons() {
    let mut fleet = throttled(1);
    fleet.kill(0);
    let journalled = fleet.world().hosts[0].disk.lease(&client("batch")).unwrap();
    let at = journalled.at + Duration::from_secs(1);
    let lease = Lease { written_values: vec![Value::Number(450_000)], at, ..journalled };
    let record = LeaseRecord::new("other", LeaseOp::Recover { target: client("batch"), lease });
    fleet.world().truncate(usize::MAX);
    fleet.world().land(Late::Record(serde_json::to_vec(&record).unwrap())).unwrap();
    fleet.start(0);
    fleet.wish(0, []);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn a_lease_whose_watch_is_over_is_not_closed_until_an_agent_has_looked() {
    let mut fleet = throttled(1);
    fleet.agent(0).wishes.clear();
    while limit(&fleet) != OPERATORS {
        fleet.run(1);
    }
    fleet.run(5);
    fleet.kill(0);
    // A late write lands, and the topic keeps only the first record.
    fleet.world().edit(client("batch"), Value::Number(300_000));
    let count = fleet.world().topic.as_ref().unwrap().records.len();
    fleet.world().truncate(count - 1);
    fleet.run(60);
    fleet.world().land(tick()).unwrap();
    fleet.start(0);
    fleet.run(30);
    assert_eq!(limit(&fleet), OPERATORS);
}

#[test]
fn an_undo_that_is_given_up_is_given_up_by_all() {
    let mut fleet = throttled(2);
    fleet.world().controller_down = true;
    let id = Some(fleet.action(0).id);
    fleet.wish(0, []);
    assert_eq!(fleet.change(1, ActionsChange::Release { id, forget: true }), [""; 0]);
    fleet.world().controller_down = false;
    fleet.run(120);
    assert!(limit(&fleet) == 300_000 && (0..2).all(|host| fleet.agent(host).actions.is_empty()));
}

#[test]
fn an_agent_that_was_away_does_not_take_up_an_undo_that_was_given_up() {
    for seconds_away in [15, 120] {
        let mut fleet = throttled(2);
        let id = Some(fleet.action(0).id);
        fleet.kill(0);
        fleet.agent(0).wishes.clear();
        assert_eq!(fleet.change(1, ActionsChange::Release { id, forget: true }), [""; 0]);
        fleet.run(seconds_away);
        fleet.start(0);
        fleet.run(120);
        assert_eq!(limit(&fleet), 300_000, "after {seconds_away} s");
    }
}

#[test]
fn a_lease_that_was_watched_when_the_topic_was_lost_closes_for_good() {
    let mut fleet = throttled(1);
    fleet.agent(0).wishes.clear();
    while limit(&fleet) != OPERATORS {
        fleet.run(1);
    }
    fleet.run(5);
    fleet.world().topic = None;
    fleet.run(120);
    assert_eq!(fleet.world().hosts[0].disk.lease(&client("batch")), None);
    fleet.world().edit(client("batch"), Value::Number(300_000));
    fleet.run(60);
    assert_eq!(limit(&fleet), 300_000);
}

#[test]
fn a_damaged_journal_stops_new_actions_but_not_the_undo() {
    let mut fleet = throttled(1);
    fleet.kill(0);
    let disk = fleet.world().hosts[0].disk.clone();
    let second_page = disk.state().bytes.len() / 2;
    [20, second_page + 20].into_iter().for_each(|at| disk.state().bytes[at] ^= 1);
    let damaged = disk.state().bytes.clone();
    fleet.start(0);
    fleet.run(90);
    assert_eq!((limit(&fleet), fleet.faults(0)), (OPERATORS, vec![AgentRule::JournalDamaged]));
    assert!(fleet.obstacle(0).contains("is damaged") && disk.state().bytes == damaged);
}

#[test]
fn no_action_begins_while_the_journal_cannot_be_written() {
    let mut fleet = Fleet::of(1);
    fleet.run(10);
    let disk = fleet.world().hosts[0].disk.clone();
    disk.state().is_failing = true;
    fleet.wish(0, [grow()]);
    assert!(fleet.written(&pool(1)).is_empty() && fleet.obstacle(0).contains("cannot be written"));
    disk.state().is_failing = false;
    fleet.run(30);
    assert_eq!(fleet.number(&pool(1)), Some(20));
}

#[test]
fn a_newcomer_can_undo_from_a_trimmed_topic() {
    let mut fleet = throttled(1);
    fleet.run(3600);
    let kept =
        fleet.world().topic.as_ref().map(|topic| (topic.start > 300, topic.records.len() < 50));
    assert_eq!(kept, Some((true, true)));
    fleet.kill(0);
    fleet.start(1);
    fleet.run(45);
    assert_eq!(limit(&fleet), OPERATORS);
}
