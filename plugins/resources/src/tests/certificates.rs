use super::*;
use crate::certificates::{LIFETIME, REMAINING};

const RULE: &str = "listener-certificate";
const DAY: f64 = 86_400.0;
const LEAF: [(&str, &str); 2] = [("listener", "CLIENTS"), ("certificate", "leaf")];
const ISSUER: [(&str, &str); 2] = [("listener", "CLIENTS"), ("certificate", "issuer")];

fn listener(days_left: f64, days_of_life: f64) -> Bench<Resources> {
    let mut bench = Bench::new(Resources::default());
    bench.set(REMAINING, LEAF, days_left * DAY).set(LIFETIME, LEAF, days_of_life * DAY);
    let other = [("listener", "INTERNAL"), ("certificate", "leaf")];
    bench.set(REMAINING, other, 300.0 * DAY).set(LIFETIME, other, 365.0 * DAY);
    bench
}

#[test]
fn the_severity_follows_the_time_left_and_the_lifetime() {
    let (warning, critical) = (Some(Severity::Warning), Some(Severity::Critical));
    for (left, life, severity) in [
        (29.0, 365.0, None),
        (22.0, 90.0, None),
        (20.0, 365.0, warning),
        (2.9, 365.0, critical),
        (-1.0, 365.0, critical),
        (0.3, 1.0, None),
        (0.2, 1.0, warning),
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
    assert_eq!(outcome.finding(RULE).labels, LEAF.into());
    assert_eq!(
        outcome.finding(RULE).summary,
        "The certificate of listener CLIENTS expires in 2d 12h"
    );
    bench.check_hidden_inputs().run(minutes(6));
    assert!(bench.set(REMAINING, LEAF, 365.0 * DAY).run(minutes(1)).firing().is_empty());
}

#[test]
fn a_listener_that_is_removed_is_withdrawn() {
    let mut bench = listener(-1.0, 365.0);
    assert!(bench.run(minutes(1)).finding(RULE).summary.contains("expired 1d ago"));
    assert_eq!(bench.remove(REMAINING, LEAF).step().withdrawn.len(), 1);
}

#[test]
fn an_expired_issuer_is_a_warning_that_does_not_hide_the_leaf() {
    let mut bench = listener(300.0, 365.0);
    bench.set(REMAINING, ISSUER, -2.0 * DAY).set(LIFETIME, ISSUER, 3_650.0 * DAY);
    let finding = bench.run(minutes(1)).finding(RULE).clone();
    assert_eq!((finding.severity, finding.labels), (Some(Severity::Warning), ISSUER.into()));
    assert_eq!(
        finding.summary,
        "An issuer's certificate in the chain of listener CLIENTS expired 2d ago, so clients that need it cannot connect"
    );

    let outcome = bench.set(REMAINING, LEAF, DAY).run(minutes(1));
    let critical = outcome.alerts.iter().filter(|(_, it)| it.severity == Severity::Critical);
    assert_eq!(Vec::from_iter(critical.map(|(_, it)| it.labels.clone())), [LEAF.into()]);
}
