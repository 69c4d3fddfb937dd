use std::time::Duration;

use super::*;
use crate::{
    config::{Policies, toml_file::Invalid},
    model::{Mode, PolicyState},
    series::{Kind, Metric, Reading},
};

fn loader() -> Loader {
    Loader::new(None, crate::daemon::known_series(&crate::collect::catalog::Catalog::built_in()))
}

fn policies(toml: &str) -> Policies {
    Policies { named: toml::from_str(toml).unwrap(), ..Policies::default() }
}

#[test]
fn the_built_in_policies_evaluate_on_the_real_host() {
    let (folder, mut loader) = (tempfile::tempdir().unwrap(), loader());
    let policy_set = loader.scan(folder.path(), &Policies::default()).unwrap();
    assert_eq!(policy_set.errors().collect::<Vec<_>>(), [""; 0]);
    assert!(loader.scan(folder.path(), &Policies::default()).is_none());
    let mut runner = PolicyRunner::default();
    runner.adopt(policy_set);

    let (at, mut store) = (Timestamp::from_millis(1 << 40), Store::default());
    let reachable = Metric::own("kafka.broker.reachable", Kind::Gauge, "", "");
    store.record(at, &Reading::single(&reachable, 0.0), Duration::ZERO);
    let verdicts = runner.evaluate(&Evidence {
        readings: &[],
        at,
        interval: Duration::from_secs(10),
        store: &store,
        node: &Node { node_id: Some(7), broker: true, ..Node::default() },
        topics: &TopicSettings::default(),
        broker_settings: &Default::default(),
        events: &Default::default(),
        alerts: &[],
        actions: &[],
        remedy: &Remedy::default(),
    });

    assert_eq!(verdicts.len(), built_in_names().filter(|name| *name != RULES_POLICY).count());
    for status in runner.statuses() {
        assert_eq!((status.state, status.mode), (PolicyState::Active, Mode::Observe), "{status:?}");
    }
    let verdict = verdicts.iter().find(|each| &*each.policy == "replica-health").unwrap();
    let summaries: Vec<_> = verdict.findings.iter().map(|each| &each.summary).collect();
    assert!(matches!(&summaries[..], [only] if only.starts_with("Broker 7 does not answer")));
    assert!(verdict.is_undecided("under-replicated", &Default::default()));

    // Of the two policies that read the lag, `resources` has the longer window.
    let history = |name| runner.plan().retention(name).thinned.as_secs();
    assert_eq!((history("kafka.max.lag"), history("kafka.partition.is_at_min_isr")), (720, 0));
}

#[test]
fn a_bad_setting_or_rule_is_refused_at_its_key() {
    let compiled = loader().compile(Source::BuiltIn("replica-health")).unwrap();
    for (toml, key, message) in [
        ("settings.voter_lags = 1", "settings.voter_lags", "did you mean \"voter_lag\"?"),
        ("settings.voter_silence = 30", "settings.voter_silence", "not a duration"),
        ("settings.churn_cycles = 1", "settings.churn_cycles", "must be 2 or more"),
        ("rule.brokerdown.hold = '1s'", "rule.brokerdown", "did you mean \"broker-down\"?"),
    ] {
        let policies = policies(&format!("replica-health.{toml}"));
        let refused = compiled.configure(&policies, &[]).err();
        let Some(LoadError::Config(Invalid { key: at, message: why })) = refused else {
            panic!("{toml}: {refused:?}")
        };
        assert_eq!(at, format!("policy.replica-health.{key}"));
        assert!(why.contains(message), "{why}");
    }
}

#[test]
fn a_read_only_loader_never_writes_to_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("compiled");
    let loader = || Loader::new(Some(cache.clone()), []);
    let loads = |loader: Loader| loader.compile(Source::BuiltIn("saturation")).is_ok();
    let no_compiler = Compiler { program: Some(folder.path().join("none")), ..Compiler::default() };
    let from_cache = || {
        let mut loader = loader().read_only();
        loader.compiler = no_compiler.clone();
        loads(loader)
    };

    assert!(loads(loader().read_only()) && !cache.exists() && !from_cache());
    assert!(loads(loader()) && from_cache());
}
