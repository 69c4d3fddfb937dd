//! A few cheap incidents on a real broker. `scripts/incidents` scores all of them.

use brokerguard_lab::{
    KAFKA_4_4,
    faults::{List, Plan},
};

#[test]
fn three_incidents_at_once_are_each_named_and_notified() {
    let only = ["hanging-transaction", "records-too-large", "failed-logins"].map(String::from);
    let outcomes = Plan { only: only.into(), ..Plan::new(List::Incidents, KAFKA_4_4) }.run(|_| {});
    assert_eq!(outcomes.len(), 3);
    for outcome in outcomes {
        let mut sent = outcome.notifications().iter();
        let was_sent = sent.any(|alert| outcome.expected.starts_with(&*alert.rule));
        assert!(outcome.passed() && was_sent, "{}", outcome.lines(true));
    }
}
