//! One policy in the real engine, on simulated input ([`scenario`]) or recorded input ([`replay`]).

pub mod replay;
pub mod scenario;
mod timeline;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use timeline::{Change, Timeline};

use crate::{
    collect::catalog::Catalog,
    config::Config,
    daemon::known_series,
    engine::{ActionResults, Engine, Outcome, RoundInput},
    model::{Mode, Snapshot},
    policy::{CompiledPolicy, KnownSeries, Manifest, Plugin, Result},
};

/// Returns the series that a policy reads, without those that it emits itself.
pub fn inputs(manifest: &Manifest) -> BTreeSet<Arc<str>> {
    let names = manifest.inputs.iter().map(|input| input.name.clone());
    names.filter(|name| manifest.outputs.iter().all(|own| own.metric.name != *name)).collect()
}

/// Loads the policy as if the agent had every series that it reads, since an operator may add beans.
pub fn load_for_simulation(compiled: &CompiledPolicy, config: &Config) -> Result<Plugin> {
    let mut policies = config.policies();
    for policy in policies.named.values_mut() {
        // The file under test is seldom the pinned one, and may not be switched on yet.
        policy.sha256 = None;
        policy.mode = policy.mode.filter(|mode| *mode != Mode::Off);
    }
    let mut known = known_series(&Catalog::with_beans(&config.beans)?);
    for name in inputs(&compiled.describe(&policies)?) {
        if known.iter().all(|series| series.name != name) {
            known.push(KnownSeries { name, labels: None });
        }
    }
    compiled.configure(&policies, &known)
}

struct Simulation {
    engine: Engine,
    config: Config,
    policy: Arc<str>,
    timeline: Timeline,
}

impl Simulation {
    fn new(plugin: Plugin, config: Config) -> Self {
        let mut engine = Engine::new(config.interval, &config.policies());
        let policy = plugin.manifest().name.clone();
        engine.adopt([plugin].into_iter().collect());
        Self { engine, config, policy, timeline: Timeline::default() }
    }

    /// The outcome leaves out the agent's own rules.
    fn round(&mut self, interval: Duration, snapshot: &Snapshot) -> Outcome {
        if self.config.interval != interval {
            self.config.interval = interval;
            self.engine.reconfigure(interval, &self.config.policies());
        }
        let input = RoundInput { actions: ActionResults::Simulated, ..RoundInput::new(snapshot) };
        let mut outcome = self.engine.evaluate(&input);
        outcome.verdicts.retain(|each| each.policy == self.policy);
        outcome.alerts.retain(|each| each.policy == self.policy);
        outcome.transitions.retain(|each| each.alert.policy == self.policy);
        self.timeline.record(snapshot.at, &outcome);
        outcome
    }
}
