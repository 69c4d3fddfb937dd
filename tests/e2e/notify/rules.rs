//! What the rules that come with the agent declare about their alerts.

use brokerguard::{
    collect::catalog::Catalog,
    config::Policies,
    daemon::known_series,
    engine::agent_rules,
    model::{Muting, Owner, Rule},
    runbook,
};
use brokerguard_lab::{Scratch, warm_loader};

fn all_rules() -> Vec<Rule> {
    let mut loader = warm_loader(known_series(&Catalog::built_in()));
    let policy_set = loader.scan(&Scratch::new("plugins"), &Policies::default()).unwrap();
    assert_eq!(policy_set.errors().collect::<Vec<_>>(), [""; 0]);
    policy_set.plugins().flat_map(|plugin| plugin.rules().to_vec()).chain(agent_rules()).collect()
}

#[test]
fn maintenance_mutes_only_the_rules_that_a_restart_sets_off() {
    let mut rules = all_rules();
    rules.retain(|rule| rule.muting != Muting::Never && rule.owner == Owner::Platform);
    let mut muted: Vec<_> = rules.iter().map(|rule| &*rule.name).collect();
    muted.sort_unstable();
    let expected = [
        "at-min-isr",
        "broker-down",
        "broker-slow",
        "broker-stuck",
        "controller",
        "leader-skew",
        "metadata-unhealthy",
        "nic-saturated",
        "probe-failing",
        "quorum-degraded",
        "replica-lagging",
        "under-replicated",
    ];
    assert_eq!(muted, expected);
}

#[test]
fn every_rule_has_an_entry_in_the_runbook() {
    let mut rules = all_rules();
    rules.retain(|rule| rule.runbook.as_deref().and_then(runbook::at).is_none());
    assert_eq!(rules.iter().map(|rule| &*rule.name).collect::<Vec<_>>(), [""; 0]);
}
