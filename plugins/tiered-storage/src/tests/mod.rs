mod broker;
mod copy_lag;
mod other_rules;
mod remedies;
mod resolving;

use brokerguard_sdk::{
    prelude::*,
    testing::{Bench, Outcome},
};

use crate::TieredStorage;

fn bench() -> Bench<TieredStorage> {
    let mut bench = Bench::new(TieredStorage::default());
    bench.fact("node.tiered", true);
    bench
}

/// The cause and severity of a rule's one finding.
#[track_caller]
fn verdict<'o>(outcome: &'o Outcome, rule: &str) -> (&'o str, Severity) {
    let alert = outcome.alerts.iter().find(|(own, _)| own == rule);
    (outcome.finding(rule).cause.as_deref().unwrap(), alert.unwrap().1.severity)
}

#[test]
fn a_node_without_tiering_is_quiet_from_the_first_round() {
    let mut bench = Bench::new(TieredStorage::default());
    assert!(bench.step().is_quiet() && bench.run(hours(1)).is_quiet());
}

#[test]
fn a_setting_that_makes_no_sense_is_refused_by_name() {
    for (key, value) in [
        ("error_share", "1.5"),
        ("hung_after_passes", "1"),
        ("max_topics", "0"),
        ("spike_factor", "1"),
        ("spike_baseline", "\"0s\""),
    ] {
        let refused = Bench::<TieredStorage>::with_settings(&format!("{{\"{key}\": {value}}}"));
        assert_eq!(refused.err().unwrap().key, key);
    }
}
