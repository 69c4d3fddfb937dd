//! One policy in the real engine, on time that is made up ([`scenario`]) or past ([`replay`]).

pub mod replay;
pub mod scenario;
mod timeline;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use timeline::{Change, Event, Timeline, Usage};

use crate::{
    collect::catalog::Catalog,
    config::Config,
    daemon::known_series,
    engine::{Engine, Outcome},
    model::{Mode, Snapshot},
    policy::{Candidate, LoadError, Manifest, Plugin},
};

/// What a policy reads, other than the series that it emits itself.
pub fn inputs(manifest: &Manifest) -> BTreeSet<Arc<str>> {
    let names = manifest.inputs.iter().map(|input| input.name.clone());
    names.filter(|name| manifest.outputs.iter().all(|own| own.metric.name != *name)).collect()
}

/// Loads it as if the agent had every series that it reads: it may count on an operator's beans.
pub fn load_anywhere(candidate: &Candidate, config: &Config) -> Result<Plugin, LoadError> {
    let mut policies = config.policies();
    for policy in policies.named.values_mut() {
        // What is tried out is seldom the file that is pinned, and may not be switched on yet.
        policy.sha256 = None;
        policy.mode.take_if(|mode| *mode == Mode::Off);
    }
    let mut known = known_series(&Catalog::built_in());
    known.extend(inputs(&candidate.describe(&policies)?));
    candidate.configure(&policies, &known)
}

struct Rehearsal {
    engine: Engine,
    config: Config,
    policy: Arc<str>,
    timeline: Timeline,
}

impl Rehearsal {
    fn new(plugin: Plugin, config: Config) -> Self {
        let mut engine = Engine::new(config.interval, &config.policies());
        let policy = plugin.manifest().name.clone();
        engine.rehearse();
        engine.adopt([plugin].into_iter().collect());
        Self { engine, config, policy, timeline: Timeline::default() }
    }

    /// The outcome leaves out what the agent says of itself.
    fn round(&mut self, interval: Duration, snapshot: &Snapshot) -> Outcome {
        if self.config.interval != interval {
            self.config.interval = interval;
            self.engine.reconfigure(interval, &self.config.policies());
        }
        let mut outcome = self.engine.round(snapshot);
        outcome.verdicts.retain(|each| each.policy == self.policy);
        outcome.alerts.retain(|each| each.policy == self.policy);
        outcome.transitions.retain(|each| each.alert.policy == self.policy);
        self.timeline.note(snapshot.at, &outcome);
        outcome
    }
}
