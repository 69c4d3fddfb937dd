use super::*;
use crate::certificates::{LIFETIME, REMAINING};

const RULE: &str = "listener-certificate";
const DAY: f64 = 86_400.0;

fn listener(days_left: f64, days_of_life: f64) -> Bench<Resources> {
    let mut bench = Bench::new(Resources::default());
    bench.set(REMAINING, CLIENTS, days_left * DAY).set(LIFETIME, CLIENTS, days_of_life * DAY);
    let other = [("listener", "INTERNAL")];
    bench.set(REMAINING, other, 300.0 * DAY).set(LIFETIME, other, 365.0 * DAY);
    bench
}

#[test]
fn the_severity_follows_the_time_left_and_the_lifetime() {
    let (warning, critical) = (Some(Severity::Warning), Some(Severity::Critical));
    for (left, life, severity) in [
        (31.0, 365.0, None),
        (29.0, 365.0, warning),
        (2.9, 365.0, critical),
        (-1.0, 365.0, critical),
        (0.5, 1.0, None),
        (0.3, 1.0, warning),
        (0.1, 1.0, critical),
    ] {
        let outcome = listener(left, life).run(minutes(1));
        let found = outcome.findings_of(RULE).pop().and_then(|finding| finding.severity);
        assert_eq!(found, severity, "{left} of {life} days");
    }
}

#[test]
fn it_names_the_listener_and_resolves_only_on_a_renewal() {
    let mut bench = listener(2.5, 365.0);
    let outcome = bench.run(minutes(1));
    assert_eq!(outcome.finding(RULE).labels, CLIENTS.into());
    assert_eq!(
        outcome.finding(RULE).summary,
        "The certificate of listener CLIENTS expires in 2d 12h"
    );
    bench.check_hidden_inputs().run(minutes(6));
    assert!(bench.set(REMAINING, CLIENTS, 365.0 * DAY).run(minutes(1)).firing().is_empty());
}

#[test]
fn a_listener_that_is_removed_is_withdrawn() {
    let mut bench = listener(-1.0, 365.0);
    assert!(bench.run(minutes(1)).finding(RULE).summary.contains("expired 1d ago"));
    assert_eq!(bench.remove(REMAINING, CLIENTS).step().withdrawn.len(), 1);
}
