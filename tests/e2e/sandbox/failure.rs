//! A policy that fails decides nothing, says why, and harms no other.

use brokerguard::model::PolicyState;

use super::*;

/// It counts its rounds in its state, and aborts while its input is 1.
fn counter() -> String {
    act("count", 0, "index out of bounds")
}

fn step(world: &mut World, failing: bool) -> Result<String, String> {
    world.record([(Labels::default(), failing.into())]);
    world.outcome().map(|mut verdict| verdict.findings.remove(0).summary)
}

#[test]
fn a_failed_evaluation_is_discarded_whole_and_leaves_every_rule_undecided() {
    let mut world = World::of(load_probe(&counter()).unwrap());
    assert_eq!(step(&mut world, false).unwrap(), "1");

    world.record([(Labels::default(), 1.0)]);
    let verdict = world.round().remove(0);
    assert!(verdict.findings.is_empty());
    assert!(["first", "second"].iter().all(|rule| verdict.is_undecided(rule, &Labels::default())));
    let status = world.status();
    assert_eq!(
        (status.state, status.error.as_deref()),
        (PolicyState::Failed, Some("index out of bounds"))
    );

    assert_eq!(step(&mut world, false).unwrap(), "2");
    assert_eq!(world.status().state, PolicyState::Active);
}

#[test]
fn repeated_failures_lead_to_ever_longer_quarantines_until_one_success() {
    let mut world = World::of(load_probe(&counter()).unwrap());
    step(&mut world, false).unwrap();
    let mut attempts = Vec::new();
    for _ in 0..600 {
        step(&mut world, true).unwrap_err();
        let mut readings = world.roster.readings().into_iter();
        let failures = readings.find(|each| &*each.metric.name == "brokerguard.policy.failures");
        if failures.unwrap().values[0].1 == 1.0 {
            attempts.push(world.at);
        }
    }
    let gaps: Vec<_> = attempts.windows(2).map(|pair| pair[1].since(pair[0]).as_secs()).collect();
    assert_eq!(gaps, [10, 10, 60, 120, 240, 480, 960, 1800, 1800]);
    assert_eq!(world.status().state, PolicyState::Quarantined);

    step(&mut world, false).unwrap_err();
    world.at = world.status().retry_at.unwrap();
    assert_eq!(step(&mut world, false).unwrap(), "1", "its state is dropped");
    step(&mut world, true).unwrap_err();
    assert_eq!(world.status().state, PolicyState::Failed);
}

#[test]
fn a_quarantine_outlasts_a_reload_unless_the_plugin_or_its_config_changed() {
    let mut world = World::of(load_probe(&counter()).unwrap());
    (0..3).for_each(|_| drop(step(&mut world, true)));
    world.roster.adopt(load_probe(&counter()).into_iter().collect());
    assert_eq!(world.status().state, PolicyState::Quarantined);
    world.roster.adopt(load_probe(&(counter() + "max_memory = '64MiB'")).into_iter().collect());
    step(&mut world, false).unwrap();
}

#[test]
fn a_trap_in_one_policy_leaves_the_next_to_judge() {
    let config = format!("[probe]\n{}", act("trap", 0, ""));
    let plugins =
        ["probe", "second"].map(|name| load_with(&loader(), &probe(name, "1"), &config).unwrap());
    let mut world = World::default();
    world.roster.adopt(plugins.into_iter().collect());
    let verdicts = world.round();
    assert_eq!((verdicts[0].findings.len(), verdicts[1].findings.len()), (0, 1));
    assert_refused(world.outcome(), "unreachable");
}
