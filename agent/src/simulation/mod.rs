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
    model::{Mode, Snapshot, Verdict},
    names::exporter,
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
    policies.keys.clear();
    for policy in policies.named.values_mut() {
        // The file under test is seldom the pinned one, and may not be switched on yet.
        policy.sha256 = None;
        policy.mode = policy.mode.filter(|mode| *mode != Mode::Off);
    }
    let mut known = known_series(&Catalog::with_beans(&config.beans)?);
    let unknown = unknown_inputs(&compiled.describe(&policies, &known)?, &known);
    known.extend(unknown.iter().map(|name| KnownSeries::from(&**name)));
    compiled.configure(&policies, &known)
}

/// Returns the series that only a `[[bean]]` in the config could give the policy.
pub fn unknown_inputs(manifest: &Manifest, known: &[KnownSeries]) -> BTreeSet<Arc<str>> {
    let mut names = inputs(manifest);
    names.retain(|name| {
        known.iter().all(|series| series.name != *name)
            && manifest.extras.beans.iter().all(|bean| *bean.name != **name)
            && exporter::find(name).is_none()
    });
    names
}

/// What the policy says of a node of which nothing could be read.
pub fn verdict_without_data(plugin: Plugin, config: Config) -> Verdict {
    let interval = config.interval;
    let snapshot = Snapshot { at: scenario::start(), ..Snapshot::default() };
    Simulation::new(plugin, config).round(interval, &snapshot).verdicts.pop().unwrap_or_default()
}

struct Simulation {
    engine: Engine,
    config: Config,
    policy: Arc<str>,
    /// The policy's inputs that are on request.
    on_request: BTreeSet<Arc<str>>,
    timeline: Timeline,
}

impl Simulation {
    fn new(plugin: Plugin, config: Config) -> Self {
        let mut engine = Engine::new(config.interval, &config.policies());
        let policy = plugin.manifest().name.clone();
        let on_request = plugin.manifest().inputs.iter().filter(|input| input.on_request);
        let on_request = on_request.map(|input| input.name.clone()).collect();
        engine.adopt([plugin].into_iter().collect());
        Self { engine, config, policy, on_request, timeline: Timeline::default() }
    }

    /// Leaves the policy only the detail that it requested, as collection would.
    /// Returns the series of which it requested more than the snapshot has.
    fn answer_requests(&self, snapshot: &mut Snapshot) -> Vec<Arc<str>> {
        let (plan, mut unanswered) = (self.engine.plan(), Vec::new());
        for name in &self.on_request {
            let requests = plan.requests(name).labels;
            if requests.is_empty() {
                snapshot.readings.retain(|reading| reading.metric.name != *name);
            }
            let mut answered = Vec::new();
            if let Some(reading) = snapshot.readings.iter_mut().find(|it| it.metric.name == *name) {
                reading.keep_requested(&requests);
                answered = reading.answered.clone().unwrap_or_default();
            }
            if !requests.iter().all(|request| request.is_covered_by(&answered)) {
                unanswered.push(name.clone());
            }
        }
        unanswered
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
