use std::time::Duration;

use super::{
    slow::{disk, running},
    *,
};
use crate::slow::{UPTIME, peers};

fn set_peers(broker: &mut Broker, slow: [u8; 2]) {
    for (id, slow) in ["2", "3"].into_iter().zip(slow) {
        broker.set(peers::SLOW, [("broker", id)], slow);
    }
}

fn set_slow(broker: &mut Broker, is_slow: bool) {
    phase(broker, "Produce", "local", if is_slow { 0.3 } else { 0.001 });
    disk(broker, if is_slow { 0.14 } else { 0.001 });
}

fn away(broker: &Broker) -> Option<f64> {
    broker.in_force(ActionKind::DemoteBroker, [])
}

fn demoted() -> Broker {
    let mut broker = running();
    set_peers(broker.enforce(), [0, 0]);
    set_slow(&mut broker, true);
    let outcome = broker.run(seconds(90));
    assert_eq!(away(&broker), Some(100.0));
    assert_eq!(outcome.wishes[0].1.data.get("successors"), Some("2,3"));
    broker
}

/// Runs until the percentage changes. Returns the new one, and how long that took.
fn next_step(broker: &mut Broker) -> (Option<f64>, Duration) {
    let before = away(broker);
    let rounds = (1..5_000).find(|_| {
        broker.step();
        away(broker) != before
    });
    (away(broker), seconds(rounds.expect("a step") * 10))
}

#[test]
fn the_leaderships_stay_away_while_the_broker_is_slow_and_then_return_in_steps() {
    let mut broker = demoted();
    broker.run(hours(3));
    assert_eq!(away(&broker), Some(100.0));
    set_slow(&mut broker, false);
    let steps = [(); 5].map(|()| next_step(&mut broker));
    assert_eq!(steps.map(|it| it.0), [Some(90.0), Some(75.0), Some(50.0), Some(0.0), None]);
    assert!((minutes(5)..minutes(8)).contains(&steps[0].1), "{steps:?}");
    assert!(steps[1..].iter().all(|it| (minutes(2)..minutes(3)).contains(&it.1)), "{steps:?}");
    assert!(broker.run(hours(1)).wishes.is_empty());
    assert_eq!(broker.acted(), [ActionKind::DemoteBroker]);
}

#[test]
fn a_broker_that_is_slow_only_under_load_is_tested_less_and_less_often() {
    let mut broker = demoted();
    let mut tests = 0;
    for _ in 0..24 * 360 {
        let before = away(&broker);
        set_slow(&mut broker, before != Some(100.0));
        broker.step();
        assert!(away(&broker) >= Some(90.0), "a test moves only a tenth of the leaderships");
        tests += u32::from(away(&broker) < before);
    }
    assert!((6..=10).contains(&tests), "{tests} tests in a day");
}

#[test]
fn no_demotion_begins_or_lasts_while_most_brokers_are_slow() {
    let mut broker = running();
    set_peers(broker.enforce(), [1, 0]);
    set_slow(&mut broker, true);
    broker.run(minutes(30));
    assert_eq!(broker.acted(), []);

    let mut broker = demoted();
    set_peers(&mut broker, [1, 0]);
    broker.run(seconds(40));
    set_peers(&mut broker, [0, 0]);
    broker.run(minutes(5));
    assert_eq!(away(&broker), Some(100.0), "a short peak on another broker changes nothing");
    set_peers(&mut broker, [1, 1]);
    let (percent, after) = next_step(&mut broker);
    assert!(percent.is_none() && after <= minutes(2));
}

#[test]
fn a_broker_that_cannot_be_read_keeps_its_demotion_for_half_an_hour() {
    let mut broker = demoted();
    set_slow(&mut broker, false);
    assert_eq!(broker.unreadable(UPTIME).run(minutes(29)).wishes.len(), 1);
    assert_eq!(away(&broker), Some(100.0));
    assert!(broker.run(minutes(2)).wishes.is_empty());
}
