//! `extend-retention`.

use super::{
    extend,
    fleet::Fleet,
    topic::{USUAL_TIME, retention},
};
use crate::{
    model::Stage,
    remedy::{
        ActionsChange,
        kinds::extend_retention::ExtendError,
        target::{Target, Value, retention::UNLIMITED},
    },
};

const GIB: u64 = 1 << 30;

fn time() -> Target {
    retention("retention.ms")
}

fn size() -> Target {
    retention("retention.bytes")
}

/// The group `billing` is behind.
fn cluster(agents: usize) -> Fleet {
    let fleet = Fleet::of(agents);
    fleet.world().brokers = vec![1, 2, 3];
    fleet.world().orders.behind.insert("billing");
    fleet
}

fn extended(agents: usize) -> Fleet {
    let mut fleet = cluster(agents);
    fleet.wish(0, [extend("billing")]);
    assert!(fleet.number(&time()) > Some(USUAL_TIME));
    fleet
}

fn causes(fleet: &Fleet, host: usize) -> Vec<String> {
    fleet.agent(host).report.faults.iter().filter_map(|fault| fault.cause.clone()).collect()
}

#[test]
fn the_time_stays_ahead_of_the_backlog_and_then_returns_as_it_was() {
    for original in [None, Some(600_001)] {
        let mut fleet = cluster(1);
        fleet.world().edit(time(), original.into());
        fleet.wish(0, [extend("billing")]);
        for minute in 1..120 {
            let needed = original.unwrap_or(USUAL_TIME) + minute * 60_000;
            let limit = fleet.number(&time()).unwrap();
            assert!(needed + 50_000 < limit && limit < needed * 2 + 120_000, "{limit} at {minute}");
            fleet.run(60);
        }
        assert!(fleet.written(&time()).len() < 20 && fleet.written(&size()).is_empty());
        fleet.world().orders.behind.clear();
        fleet.wish(0, []);
        assert_eq!((fleet.number(&time()), causes(&fleet, 0)), (original, Vec::new()));
    }
}

#[test]
fn the_time_stops_at_the_longest_extension() {
    let mut fleet = Fleet::new(1);
    fleet.agent(0).config.remedy.max_extension = std::time::Duration::from_secs(200);
    fleet.start(0);
    fleet.wish(0, [extend("billing")]);
    fleet.run(600);
    assert_eq!(fleet.number(&time()), Some(USUAL_TIME + 200_000));
}

#[test]
fn the_size_stays_ahead_of_the_largest_replica() {
    let mut fleet = cluster(1);
    fleet.world().edit(time(), Value::Number(UNLIMITED));
    fleet.world().edit(size(), Value::Number(GIB));
    fleet.agent(0).wishes = vec![extend("billing")];
    for tenths in 10..50 {
        fleet.world().orders.size = GIB * tenths / 10;
        fleet.run(10);
        let ratio = fleet.number(&size()).unwrap() as f64 / fleet.world().orders.size as f64;
        assert!((1.2..=1.51).contains(&ratio), "{ratio}");
    }
    fleet.agent(0).wishes.clear();
    fleet.run(30);
    assert!(fleet.number(&size()) > Some(GIB), "the group has not read past it");
    fleet.world().orders.behind.clear();
    fleet.run(20);
    assert_eq!((fleet.number(&size()), fleet.written(&time())), (Some(GIB), Vec::new()));
}

#[test]
fn a_tiered_topic_with_a_local_limit_loses_its_limit_of_size() {
    let mut fleet = cluster(1);
    fleet.world().edit(size(), Value::Number(GIB));
    let tiered = [("remote.storage.enable", "true"), ("local.retention.ms", "1000")];
    fleet.world().orders.settings.extend(tiered);
    fleet.wish(0, [extend("billing")]);
    assert_eq!(fleet.written(&size()), [Some(UNLIMITED)]);
}

#[test]
fn nothing_begins_without_known_room_or_for_a_topic_that_deletes_nothing() {
    let mut fleet = cluster(1);
    fleet.world().orders.free.insert(3, Some(19));
    fleet.wish(0, [extend("billing")]);
    assert!(fleet.obstacle(0).starts_with("/data on broker 3 has only 19% free"));
    fleet.world().orders.free.insert(3, None);
    fleet.run(10);
    assert!(fleet.obstacle(0).starts_with("the free space of broker 3 is unknown"));
    fleet.world().orders.settings.insert("cleanup.policy", "compact");
    fleet.run(10);
    fleet.assert_obstacle(0, ExtendError::DeletesNothing);
    assert!(fleet.written(&time()).is_empty());
}

#[test]
fn the_disk_wins_whatever_else_has_failed() {
    let failures: [fn(&mut Fleet); 4] = [
        |_| {},
        |fleet| fleet.agent(0).is_blind = true,
        |fleet| fleet.world().hosts[0].cut_from_topic = true,
        |fleet| fleet.agent(0).wishes.clear(),
    ];
    for fail in failures {
        let mut fleet = extended(1);
        fleet.world().orders.free.insert(2, Some(17));
        fleet.run(20);
        assert_eq!(causes(&fleet, 0), ["disk-low"]);
        assert_eq!(fleet.action(0).state, Stage::Active);
        fail(&mut fleet);
        fleet.world().orders.free.insert(2, Some(14));
        fleet.run(20);
        assert_eq!((fleet.number(&time()), causes(&fleet, 0)), (None, vec!["disk-full".into()]));
    }
}

#[test]
fn an_undo_that_would_delete_unread_data_is_told_first() {
    let endings: [fn(&mut Fleet); 4] = [
        |fleet| fleet.stop(0),
        |fleet| fleet.kill(0),
        |fleet| fleet.agent(0).is_blind = true,
        |fleet| fleet.agent(0).wishes.clear(),
    ];
    for end in endings {
        let mut fleet = extended(2);
        end(&mut fleet);
        let mut told_for = 0;
        for _ in 0..200 {
            fleet.run(1);
            let tells = |host| fleet.is_running(host) && causes(&fleet, host) == ["unread-data"];
            told_for += u32::from((tells(0) || tells(1)) && fleet.number(&time()).is_some());
        }
        assert!(told_for >= 15, "{told_for}");
        assert_eq!((fleet.number(&time()), causes(&fleet, 1)), (None, Vec::new()));
    }
}

#[test]
fn a_stop_undoes_what_no_group_needs_and_keeps_what_cannot_be_checked() {
    for has_no_coordinator in [false, true] {
        let mut fleet = extended(1);
        fleet.world().orders.behind.clear();
        fleet.world().orders.has_no_coordinator = has_no_coordinator;
        fleet.stop(0);
        assert_eq!(fleet.number(&time()).is_some(), has_no_coordinator);
    }
}

#[test]
fn another_agent_is_shown_the_undo_that_waits_and_can_take_it_over() {
    let mut fleet = extended(2);
    fleet.stop(0);
    fleet.run(20);
    let shown = fleet.action(1);
    assert_eq!((shown.state, shown.target), (Stage::Releasing, extend("billing").target));
    fleet.wish(1, [extend("billing")]);
    fleet.run(600);
    assert_eq!((fleet.action(1).state, causes(&fleet, 1)), (Stage::Active, Vec::new()));
    assert!(fleet.written(&time()).is_sorted() && !fleet.world().orders.may_lose_data);
}

#[test]
fn a_group_whose_agent_is_gone_is_not_forgotten_when_another_has_caught_up() {
    let mut fleet = cluster(2);
    fleet.wish(0, [extend("audit")]);
    fleet.wish(1, [extend("billing")]);
    fleet.kill(1);
    fleet.run(60);
    fleet.agent(0).wishes.clear();
    fleet.run(52);
    assert!(fleet.number(&time()).is_some());
    assert_eq!(causes(&fleet, 0), ["unread-data"]);
}

#[test]
fn a_release_deletes_unread_data_only_with_discard() {
    let mut fleet = extended(1);
    let errors = fleet.change(0, ActionsChange::Release { id: None, forget: false });
    assert!(
        errors[0].contains("the group billing has not read") && errors[0].contains("--discard")
    );
    assert!(fleet.number(&time()).is_some());
    assert_eq!(fleet.change(0, ActionsChange::Discard { id: None }), [""; 0]);
    assert_eq!(fleet.number(&time()), None);
}

#[test]
fn a_persons_value_stays_and_a_deleted_topic_ends_the_lease() {
    let mut fleet = extended(1);
    fleet.world().edit(time(), Value::Number(999_999_999));
    fleet.wish(0, []);
    assert_eq!((fleet.number(&time()), causes(&fleet, 0)), (Some(999_999_999), Vec::new()));

    let mut fleet = extended(1);
    fleet.world().orders.is_deleted = true;
    fleet.wish(0, []);
    assert!(fleet.agent(0).actions.is_empty() && fleet.faults(0).is_empty());
}
