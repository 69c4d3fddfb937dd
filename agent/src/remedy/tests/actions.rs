//! What each kind of action does, and refuses to do.

use super::{
    fleet::{DEMAND, Fleet},
    throttle, wish,
    world::{COPIERS, RATE, client, order, pool, quota},
};
use crate::model::AgentRule;
use crate::{
    kafka::{Error, Name},
    model::{Mode, Stage, Wish},
    remedy::{
        ActionsChange, ActionsCommand,
        kinds::limit_remote_fetch::FetchLimit,
        kinds::{resize_pool::ResizeError, throttle::ThrottleError},
        target::quota::METER,
        target::quota::Quota,
        target::{Target, Value},
    },
};

#[test]
fn an_approved_proposal_writes_exactly_the_steps_that_it_showed() {
    let mut fleet = Fleet::new(1);
    fleet.world().edit(client("shop"), Value::Number(5 * DEMAND));
    fleet.agent(0).config.policy.get_mut("p").unwrap().mode = Some(Mode::Observe);
    fleet.start(0);
    let before = fleet.values();
    fleet.wish(0, [throttle("batch", 200_000)]);
    assert!(fleet.values() == before && fleet.world().topic.is_none());

    let action = fleet.action(0);
    let proposal = action.proposal.unwrap();
    let tool = "kafka-configs.sh --bootstrap-server localhost:9092 --alter --entity-type clients --entity-name batch";
    let steps = format!(
        "for rate in 500000 250000 200000; do {tool} --add-config {RATE}=$rate; sleep 4; done"
    );
    assert_eq!(
        (proposal.commands, proposal.undo),
        (vec![steps], vec![format!("{tool} --delete-config {RATE}")])
    );
    assert!(
        proposal.changes[0]
            .ends_with("A quota reaches every broker, and a throttle only buys time")
    );

    assert!(
        fleet.change(0, ActionsChange::Approve { id: "nothing".into() })[0].contains("no proposal")
    );
    assert_eq!(fleet.change(0, ActionsChange::Approve { id: action.id }), [""; 0]);
    fleet.run(120);
    assert_eq!(fleet.written(&client("batch")), [500_000, 250_000, 200_000].map(Some));
    fleet.wish(0, []);
    assert_eq!(fleet.values(), before);

    let history = fleet.ask(0, ActionsCommand::History).history;
    let events = Vec::from_iter(history.iter().map(|each| each.event.as_str()));
    assert_eq!(events, ["began", "set", "set", "set", "ended", "undid", "restored"]);
    assert_eq!(history[0].by.as_deref(), Some("ops"));

    // An approval is for once.
    fleet.wish(0, [throttle("batch", 200_000)]);
    assert_eq!(fleet.values(), before);
}

#[test]
fn a_proposal_costs_the_broker_the_same_however_many_partitions_it_names() {
    let calls = |count| {
        let mut fleet = Fleet::new(1);
        fleet.agent(0).config.policy.get_mut("p").unwrap().mode = Some(Mode::Observe);
        fleet.agent(0).config.kafka.as_mut().unwrap().bootstrap = ("::1".into(), 9092);
        fleet.agent(0).wishes = vec![wish("shed-leaders", &[], count)];
        fleet.run(1);
        fleet.start(0);
        fleet.run(3);
        let commands = fleet.action(0).proposal.unwrap().commands;
        assert_eq!(commands.len() as u64, count);
        assert!(commands[0].contains("--bootstrap-server '[::1]:9092'"), "{commands:?}");
        fleet.world().calls
    };
    assert_eq!(calls(5), calls(1));
}

#[test]
fn approval_does_not_stand_in_for_allow() {
    let mut fleet = Fleet::new(1);
    fleet.agent(0).config.policy.get_mut("p").unwrap().allow.clear();
    fleet.start(0);
    fleet.wish(0, [wish("resize-pool", &[("pool", "copier")], 20)]);
    let id = fleet.action(0).id;
    assert!(
        fleet.change(0, ActionsChange::Approve { id })[0]
            .contains("allow does not list resize-pool")
    );
    assert!(fleet.written(&pool(1)).is_empty() && fleet.world().topic.is_none());
}

#[test]
fn a_throttle_moves_in_bounded_steps_after_metering() {
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [throttle("batch", 1)]);
    let first =
        |target: Target| fleet.world().writes.iter().find(|it| it.target == target).unwrap().at;
    assert!(first(client("batch")) >= first(client(METER)) + 4_000);
    // A pause of 4 s in a window of 4 s allows a halving.
    assert_eq!(fleet.written(&client("batch")), [500_000, 250_000, 125_000, 100_000].map(Some));
    assert_eq!((fleet.action(0).state, fleet.action(0).value), (Stage::Active, Some(100_000.0)));

    fleet.wish(0, [throttle("batch", 180_000)]);
    assert_eq!(fleet.written(&client("batch"))[4..], [125_000, 156_250, 180_000].map(Some));
    fleet.wish(0, []);
    assert!(
        fleet.values().keys().all(|it| it.as_order().is_some())
            && fleet.agent(0).actions.is_empty()
    );
}

#[test]
fn a_throttle_never_loosens_a_limit_that_it_shadows() {
    let default = Target::Quota(Quota {
        entity: crate::kafka::Entity { user: None, client_id: Some(Name::Default) },
        key: RATE.into(),
    });
    let mut fleet = Fleet::of(1);
    fleet.world().edit(default.clone(), Value::Number(400_000));
    fleet.wish(0, [throttle("batch", 600_000)]);
    fleet.assert_obstacle(0, ThrottleError::AlreadyLimited(400_000));
    fleet.wish(0, [throttle("batch", 300_000)]);
    assert_eq!(fleet.written(&client("batch")), [Some(300_000)]);
    fleet.world().edit(default, Value::Number(150_000));
    fleet.run(10);
    assert_eq!(fleet.number(&client("batch")), Some(150_000));
}

#[test]
fn where_a_user_quota_governs_only_the_user_can_be_throttled() {
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [throttle("batch", 300_000)]);
    fleet.world().edit(quota(Some(Name::Default), None), Value::Number(2 * DEMAND));
    fleet.run(20);
    fleet.assert_obstacle(0, ThrottleError::Outranked);
    assert!(fleet.number(&client("batch")).is_none());

    fleet.wish(0, [wish("throttle-producer", &[("user", "etl")], 300_000)]);
    assert_eq!(fleet.number(&quota(Some(Name::Exact("etl".into())), None)), Some(300_000));
    fleet.wish(0, [wish("throttle-producer", &[("user", "agent")], 300_000)]);
    fleet.assert_obstacle(0, ThrottleError::OwnUser);
}

#[test]
fn a_limit_without_effect_is_released() {
    let mut fleet = Fleet::of(1);
    fleet.agent(0).leaks = true;
    fleet.wish(0, [throttle("batch", 200_000)]);
    fleet.run(80);
    assert_eq!(fleet.number(&client("batch")), None);
    assert!(fleet.obstacle(0).contains("a limit of 200000 had no effect"), "{}", fleet.obstacle(0));
}

#[test]
fn the_traffic_of_other_clients_does_not_make_a_users_throttle_look_futile() {
    let (mut fleet, alice) = (Fleet::of(1), quota(Some(Name::Exact("alice".into())), None));
    fleet.world().edit(alice.clone(), Value::Number(400_000));
    fleet.wish(0, [wish("throttle-producer", &[("user", "alice")], 200_000)]);
    fleet.run(300);
    assert_eq!(fleet.written(&alice), [Some(200_000)]);
}

fn resize(threads: u64) -> [Wish; 1] {
    [wish("resize-pool", &[("pool", "copier")], threads)]
}

#[test]
fn a_pool_stays_within_half_to_double_of_an_inherited_size() {
    let mut fleet = Fleet::of(1);
    fleet.world().cluster_default = Some(12);
    fleet.wish(0, resize(100));
    fleet.wish(0, resize(1));
    fleet.wish(0, []);
    assert_eq!(fleet.written(&pool(1)), [Some(20), Some(10), Some(6), None]);
    assert!(
        fleet
            .ask(0, ActionsCommand::History)
            .history
            .last()
            .unwrap()
            .to_string()
            .ends_with("from the cluster's default")
    );
}

#[test]
fn a_pool_at_double_its_size_on_file_grows_no_further() {
    let mut fleet = Fleet::of(1);
    fleet.world().edit(pool(1), Value::Number(20));
    fleet.wish(0, resize(40));
    fleet.assert_obstacle(0, ResizeError::OutOfRange { key: COPIERS, usual: 20, file: 10 });
}

#[test]
fn a_pool_is_not_resized_before_kafka_4() {
    let mut fleet = Fleet::of(1);
    fleet.agent(0).version = Some("3.9.2".into());
    fleet.wish(0, resize(40));
    fleet.assert_obstacle(0, ResizeError::NeedsRestart { key: COPIERS, wished: 40 });
}

#[test]
fn a_write_that_kafka_refuses_ends_the_action() {
    let mut fleet = Fleet::of(1);
    fleet.world().refusal = Some(Error::Refused("no".into()));
    fleet.agent(0).wishes = vec![wish("limit-remote-fetch", &[], 1)];
    fleet.run(12);
    assert_eq!(fleet.action(0).state, Stage::Refused);
    assert!(fleet.obstacle(0).contains("the broker refuses: no") && fleet.faults(0).is_empty());

    // A person then does it by hand.
    fleet.world().refusal = None;
    fleet.world().edit(Target::FetchLimit(FetchLimit { broker: 1 }), Value::Number(1 << 20));
    fleet.wish(0, []);
    assert_eq!(fleet.number(&Target::FetchLimit(FetchLimit { broker: 1 })), Some(1 << 20));
}

#[test]
fn only_one_broker_sheds_leaders_a_few_at_a_time() {
    let mut fleet = Fleet::of(2);
    let (before, leaders) = (fleet.values(), fleet.world().leaders.clone());
    fleet.world().out_of_sync = Some(2);
    fleet.world().moving = vec![0];
    fleet.agent(0).wishes = vec![wish("shed-leaders", &[], 5)];
    fleet.run(4);
    assert_eq!(Vec::from_iter(fleet.world().leaders.values().copied()), [1, 3, 3, 3, 1, 2]);
    fleet.wish(1, [wish("shed-leaders", &[], 1)]);
    assert_eq!(Vec::from_iter(fleet.world().leaders.values().copied()), [1, 3, 3, 3, 3, 2]);
    assert!(fleet.obstacle(1).contains("max_shedders") && fleet.action(0).value == Some(4.0));

    fleet.world().out_of_sync = None;
    fleet.wish(1, []);
    fleet.wish(0, []);
    assert_eq!((fleet.values(), fleet.world().leaders.clone()), (before, leaders));
}

#[test]
fn an_undo_never_overwrites_a_reassignment() {
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [wish("shed-leaders", &[], 2)]);
    fleet.world().moving = vec![0];
    fleet.wish(0, []);
    assert_eq!((fleet.written(&order(0)).len(), fleet.written(&order(1)).len()), (1, 2));
    assert_eq!(fleet.action(0).state, Stage::Releasing);

    fleet.world().edit(order(0), Value::Order(vec![2, 1, 4]));
    fleet.world().moving.clear();
    fleet.run(60);
    assert_eq!(fleet.values()[&order(0)], Value::Order(vec![2, 1, 4]));
    assert!(fleet.agent(0).actions.is_empty() && fleet.faults(0).is_empty());
}

#[test]
fn a_deleted_topic_does_not_end_the_shedding() {
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [wish("shed-leaders", &[], 2)]);
    fleet.world().edit(order(0), Value::Unset);
    fleet.run(60);
    let history = fleet.ask(0, ActionsCommand::History).history;
    let count = |event: &str| history.iter().filter(|each| each.event == event).count();
    assert_eq!(["deleted", "yielded", "ended"].map(count), [1, 0, 0]);
    assert_eq!((fleet.written(&order(1)).len(), fleet.action(0).value), (1, Some(2.0)));
    fleet.wish(0, []);
    assert!(fleet.agent(0).actions.is_empty() && fleet.faults(0).is_empty());
}

#[test]
fn a_partition_that_only_seemed_deleted_gets_its_order_back() {
    let mut fleet = Fleet::of(1);
    let before = fleet.values();
    fleet.wish(0, [wish("shed-leaders", &[], 1)]);
    let shed = fleet.values()[&order(0)].clone();
    fleet.world().edit(order(0), Value::Unset);
    fleet.run(15);
    fleet.world().edit(order(0), shed);
    fleet.wish(0, []);
    assert_eq!((fleet.values(), fleet.faults(0)), (before, vec![]));
}

#[test]
fn a_topic_deleted_just_after_a_reorder_is_no_collision() {
    let mut fleet = Fleet::of(1);
    fleet.world().racing_edit = Some((order(0), Value::Unset));
    fleet.wish(0, [wish("shed-leaders", &[], 1)]);
    assert_eq!((fleet.written(&order(0)).len(), fleet.faults(0)), (1, vec![]));
}

#[test]
fn a_reorder_that_meets_another_change_pages() {
    let mut fleet = Fleet::of(1);
    fleet.world().racing_edit = Some((order(0), Value::Order(vec![1, 4, 3])));
    fleet.wish(0, [wish("shed-leaders", &[], 1)]);
    assert_eq!(fleet.faults(0), [AgentRule::Collision]);
    fleet.wish(0, []);
    assert_eq!(fleet.values()[&order(0)], Value::Order(vec![1, 4, 3]));

    // To release another action is not to have seen to it.
    fleet.wish(0, [wish("resize-pool", &[("pool", "copier")], 20)]);
    for (id, faults) in [(Some(fleet.action(0).id), &[AgentRule::Collision][..]), (None, &[])] {
        assert_eq!(fleet.change(0, ActionsChange::Release { id, forget: false }), [""; 0]);
        fleet.run(10);
        assert_eq!(fleet.faults(0), faults);
    }
}
