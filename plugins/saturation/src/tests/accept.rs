use super::*;
use crate::accept::{DROPPED, LIMIT, OVERFLOWS};

const RULE: &str = "accept-overflow";
const CLIENTS: [(&str, &str); 1] = [("listener", "CLIENTS")];

fn dropping(dropped: f64, overflows: f64) -> Broker {
    let mut broker = healthy();
    broker.set(LIMIT, CLIENTS, 50).ramp(DROPPED, CLIENTS, dropped).ramp(OVERFLOWS, [], overflows);
    broker
}

#[test]
fn a_queue_that_keeps_overflowing_fires_until_it_stops() {
    let mut broker = dropping(2.0, 2.0);
    assert_eq!(broker.run(minutes(4)).firing(), [RULE]);
    assert_eq!(
        broker.run(minutes(2)).finding(RULE).summary,
        "The kernel dropped 600 attempts to connect to CLIENTS in the last 5m. Its accept queue \
        holds 50"
    );
    broker.check_hidden_inputs().run(minutes(6));
    broker.restart().run(minutes(1));
    assert!(broker.ramp(DROPPED, CLIENTS, 0).run(minutes(6)).firing().is_empty());
    assert_eq!(broker.fired(), [RULE]);
}

#[test]
fn the_overflow_of_another_program_is_not_kafkas() {
    assert!(dropping(0.0, 100.0).run(minutes(20)).is_quiet());
    assert!(dropping(0.0, 100.0).remove(DROPPED, []).run(minutes(20)).is_quiet());
}

#[test]
fn drops_without_an_overflow_are_not_reported() {
    assert!(dropping(2.0, 0.0).run(minutes(20)).is_quiet());
}

#[test]
fn the_reconnects_of_a_rolling_restart_are_not_reported() {
    let mut broker = dropping(0.0, 1.0);
    for _ in 0..10 {
        broker.ramp(DROPPED, CLIENTS, 100).run(seconds(20));
        broker.ramp(DROPPED, CLIENTS, 0).run(minutes(2));
    }
    assert!(broker.fired().is_empty());
}
