//! Tests when a listed group's topic is extended, and when that ends.

use brokerguard_sdk::ActionState;

use super::*;

const RULE: &str = "lag-past-retention";
const LISTED: &str = r#"{"critical_groups": ["bill*"]}"#;

fn wishes(outcome: &Outcome) -> bool {
    outcome.wishes.iter().any(|(_, wish)| wish.kind == ActionKind::ExtendRetention)
}

fn stopped(settings: &str, retention: Duration, is_by_time: bool) -> Group {
    let mut group = Group::with(settings);
    group.retention = retention;
    group.bench.enforce().set(
        RETENTION_TIME,
        TOPIC,
        if is_by_time { retention.as_secs_f64() } else { -1.0 },
    );
    group.run(hours(5));
    group.stop();
    group
}

/// Runs until the first wish, and then extends the topic as the agent would.
fn extend(group: &mut Group) -> Duration {
    let rounds = (1..100_000).find(|_| wishes(&group.step())).expect("a wish");
    assert!(group.commit >= group.start, "the wish came after a loss");
    group.retention = hours(1_000);
    group.bench.set(RETENTION_TIME, TOPIC, group.retention.as_secs_f64());
    seconds(rounds * 10)
}

#[test]
fn a_listed_group_is_protected_before_it_loses_anything_and_until_it_has_read_past() {
    for (retention, is_by_time) in [(minutes(3), true), (hours(2), true), (hours(2), false)] {
        let mut group = stopped(LISTED, retention, is_by_time);
        // The short log is less than one segment, so any deletion may reach the group.
        assert!(extend(&mut group) + minutes(1) >= retention * 2 / 5, "{retention:?}");
        let rounds = retention.as_secs() * 3 / 10;
        assert!((0..rounds).all(|_| wishes(&group.step())));
        assert!(!group.step().stated().contains(&RULE), "the danger is over");

        (group.members, group.reads) = (2.0, 3_000.0);
        assert!((0..100_000).any(|_| !wishes(&group.step())));
        assert!((group.end - group.commit) / group.writes <= retention.as_secs_f64() / 2.0);
        assert!((0..100).all(|_| !wishes(&group.step())));
        assert_eq!(group.bench.acted(), [ActionKind::ExtendRetention]);
    }
}

#[test]
fn nothing_is_extended_for_a_group_that_is_not_listed_or_keeps_up() {
    let mut unlisted = stopped("{}", hours(1), true);
    assert!((0..1_000).all(|_| !wishes(&unlisted.step())));
    let mut healthy = Group::with(LISTED);
    healthy.retention = minutes(10);
    healthy.bench.set(RETENTION_TIME, TOPIC, 600.0);
    assert!((0..3_000).all(|_| !wishes(&healthy.step())));
}

#[test]
fn neither_a_restart_nor_missing_figures_end_an_extension() {
    let mut group = stopped(LISTED, hours(1), true);
    extend(&mut group);
    group.is_age_known = false;
    group.bench.restart();
    assert!((0..100).all(|_| wishes(&group.step())));
    assert!(group.bench.unreadable(LAG).run(minutes(5)).is_undecided(RULE));
    assert!(wishes(&group.bench.readable(LAG).step()));
    assert_eq!(group.bench.acted().len(), 1);
}

#[test]
fn the_agent_beside_a_new_coordinator_takes_over_an_undo_that_waits() {
    let mut bench = Bench::<ConsumerLag>::with_settings(LISTED).unwrap();
    bench.set(MEMBERS, GROUP, 0.0).set(LAG, PAIR, 1e6).set(MARGIN, PAIR, 1e5);
    bench.set(RETENTION_TIME, TOPIC, 1e6).partial(LAG_TIME);
    assert!(!wishes(&bench.run(minutes(1))));
    bench.action(RULE, &Wish::extend_retention("billing", "orders"), ActionState::Releasing);
    assert!(wishes(&bench.step()));
    assert!(!wishes(&bench.remove(LAG, PAIR).step()), "the group has moved on again");
}
