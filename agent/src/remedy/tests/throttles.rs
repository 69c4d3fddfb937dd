//! A throttle slows its client on every broker, and stops it on none.

use super::{
    fleet::{DEMAND, FLOOR, Fleet},
    throttle, wish,
    world::{client, quota, silence},
};
use crate::{
    kafka::{Entity, Name},
    model::Mode,
    remedy::{
        kinds::throttle::ThrottleError,
        lease::Pace,
        target::quota::METER,
        target::quota::Quota,
        target::{Target, Value, quota::CONSUMER_RATE},
    },
};

/// In seconds. Kafka pauses a client for (rate / quota - 1) windows, and here a window has 4 s.
fn longest_pause(fleet: &Fleet, demand: u64) -> f64 {
    let (mut rate, mut longest) = (demand as f64, 0.0_f64);
    for quota in fleet.written(&client("batch")).into_iter().flatten() {
        longest = longest.max((rate / quota as f64 - 1.0) * 4.0);
        rate = rate.min(quota as f64);
    }
    longest
}

/// The client sends 40 times as much to broker 2 as to broker 1, whose agent throttles it.
fn throttled_with(agents: usize) -> Fleet {
    let mut fleet = Fleet::of(agents);
    fleet.world().brokers = vec![1, 2, 3];
    fleet.world().traffic[1] = Some(40 * DEMAND);
    fleet.wish(0, [throttle("batch", 1)]);
    fleet.run(60);
    assert_eq!(fleet.number(&client("batch")), Some(FLOOR));
    fleet
}

#[test]
fn the_first_step_starts_from_the_busiest_broker() {
    let fleet = throttled_with(3);
    assert_eq!(fleet.written(&client("batch"))[0], Some(20 * DEMAND));
    assert!(longest_pause(&fleet, 40 * DEMAND) <= 4.0);
}

#[test]
fn a_broker_whose_agent_says_nothing_is_taken_to_be_very_busy() {
    let fleet = throttled_with(1);
    assert_eq!(fleet.written(&client("batch"))[0], Some(Pace::UNKNOWN_RATE / 2));
    assert!(longest_pause(&fleet, 40 * DEMAND) <= 4.0);
}

#[test]
fn the_commands_of_a_proposal_are_safe_on_other_brokers_too() {
    let mut fleet = Fleet::new(1);
    fleet.world().brokers = vec![1, 2];
    fleet.world().edit(client("shop"), Value::Number(5 * DEMAND));
    fleet.agent(0).config.policy.get_mut("p").unwrap().mode = Some(Mode::Observe);
    fleet.start(0);
    fleet.wish(0, [throttle("batch", 200_000)]);
    let commands = fleet.action(0).proposal.unwrap().commands;
    assert!(commands[0].starts_with("for rate in 625000000 312500000 "), "{commands:?}");
}

#[test]
fn a_consumers_quota_always_lets_the_largest_batch_through() {
    let entity = Entity { user: None, client_id: Some(Name::Exact("batch".into())) };
    let target = Target::Quota(Quota { entity, key: CONSUMER_RATE.into() });
    let mut fleet = Fleet::of(1);
    fleet.wish(0, [wish("throttle-consumer", &[("client_id", "batch")], 1)]);
    assert!(fleet.written(&target).is_empty());
    fleet.assert_obstacle(0, ThrottleError::BatchSizeUnknown(silence()));

    // Kafka lets one response have three of the window's four seconds.
    for (batch, quota) in [(30_000, FLOOR), (1_200_000, 440_000)] {
        fleet.world().largest_batch = Some(batch);
        fleet.run(90);
        assert_eq!(fleet.number(&target), Some(quota));
    }
}

#[test]
fn a_quota_on_another_user_does_not_hide_a_client_id() {
    let mut fleet = Fleet::of(1);
    fleet.world().edit(quota(Some(Name::Exact("other".into())), None), Value::Number(DEMAND));
    let before = fleet.values();
    fleet.wish(0, [wish("meter-clients", &[], 0)]);
    assert!(fleet.number(&client(METER)).is_some());
    fleet.wish(0, [throttle("batch", 300_000)]);
    assert_eq!(fleet.number(&client("batch")), Some(300_000));
    fleet.wish(0, []);
    assert_eq!(fleet.values(), before);
}

#[test]
fn a_user_who_is_metered_already_is_throttled_without_the_meter() {
    let mut fleet = Fleet::of(1);
    fleet.world().edit(quota(Some(Name::Exact("other".into())), None), Value::Number(DEMAND));
    fleet.wish(0, [wish("throttle-producer", &[("user", "etl")], 300_000)]);
    assert_eq!(fleet.number(&quota(Some(Name::Exact("etl".into())), None)), Some(300_000));
    assert!(fleet.written(&client(METER)).is_empty());
}
