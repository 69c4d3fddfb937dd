//! A policy that fails decides nothing, says why, and harms no other.

use brokerguard::model::PolicyState;

use super::*;

/// It counts its rounds in its state, and aborts while its input is 1.
fn counter() -> String {
    behaving("count", 0, "index out of bounds")
}

fn step(harness: &mut Harness, failing: bool) -> Result<String, CallError> {
    harness.record([(Labels::default(), failing.into())]);
    harness.outcome().map(|mut verdict| verdict.findings.remove(0).summary)
}

#[test]
fn a_failed_evaluation_decides_nothing() {
    let mut harness = Harness::of(load_probe(&counter()).unwrap());
    assert_eq!(step(&mut harness, false).unwrap(), "1");

    harness.record([(Labels::default(), 1.0)]);
    let verdict = harness.round().remove(0);
    assert!(verdict.findings.is_empty());
    assert!(["first", "second"].iter().all(|rule| verdict.is_undecided(rule, &Labels::default())));
    let status = harness.status();
    assert_eq!(
        (status.state, status.error.as_deref()),
        (PolicyState::Failed, Some("index out of bounds"))
    );

    assert_eq!(step(&mut harness, false).unwrap(), "2");
    assert_eq!(harness.status().state, PolicyState::Active);
}

#[test]
fn repeated_failures_lead_to_ever_longer_quarantines_until_one_success() {
    let mut harness = Harness::of(load_probe(&counter()).unwrap());
    step(&mut harness, false).unwrap();
    let mut attempts = Vec::new();
    for _ in 0..600 {
        step(&mut harness, true).unwrap_err();
        let mut readings = harness.runner.readings().into_iter();
        let failures = readings.find(|each| &*each.metric.name == "brokerguard.policy.failures");
        if failures.unwrap().values[0].1 == 1.0 {
            attempts.push(harness.at);
        }
    }
    let gaps: Vec<_> = attempts.windows(2).map(|pair| pair[1].since(pair[0]).as_secs()).collect();
    assert_eq!(gaps, [10, 10, 60, 120, 240, 480, 960, 1800, 1800]);
    assert_eq!(harness.status().state, PolicyState::Quarantined);

    step(&mut harness, false).unwrap_err();
    harness.at = harness.status().retry_at.unwrap();
    assert_eq!(step(&mut harness, false).unwrap(), "1", "its state is dropped");
    step(&mut harness, true).unwrap_err();
    assert_eq!(harness.status().state, PolicyState::Failed);
}

#[test]
fn a_quarantine_outlasts_a_reload_unless_the_plugin_or_its_config_changed() {
    let mut harness = Harness::of(load_probe(&counter()).unwrap());
    for _ in 0..3 {
        step(&mut harness, true).unwrap_err();
    }
    harness.runner.adopt(load_probe(&counter()).into_iter().collect());
    assert_eq!(harness.status().state, PolicyState::Quarantined);
    harness.runner.adopt(load_probe(&(counter() + "max_memory = '64MiB'")).into_iter().collect());
    step(&mut harness, false).unwrap();
}

#[test]
fn a_trap_in_one_policy_does_not_stop_the_next() {
    let config = format!("[probe]\n{}", behaving("trap", 0, ""));
    let plugins =
        ["probe", "second"].map(|name| load_with(&loader(), &probe(name, "1"), &config).unwrap());
    let mut harness = Harness::default();
    harness.runner.adopt(plugins.into_iter().collect());
    let verdicts = harness.round();
    assert_eq!((verdicts[0].findings.len(), verdicts[1].findings.len()), (0, 1));
    assert_refused!(harness.outcome(), CallError::Crashed(why) if why.contains("unreachable"));
}
