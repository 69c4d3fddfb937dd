//! A scenario is a file of simulated series, and of what a policy must decide about them.

mod condition;
mod error;
mod events;
mod expect;
mod file;
mod node;
mod signal;
mod span;

use std::path::Path;

use condition::Condition;
use error::{Error, Reason, require};
use events::SimulatedEvents;
use expect::Expectation;
use file::File;
use node::SimulatedNode;
use serde::Serialize;
use span::Span;
pub use span::format_time;

use super::{Simulation, Timeline};
use crate::{
    collect::catalog::Catalog,
    config::{
        self, Config,
        toml_file::{self, Invalid, Origin},
    },
    daemon::known_series,
    model::Mode,
    policy::{CompiledPolicy, LoadError, Plugin},
    series::Timestamp,
};

const MAX_ROUNDS: u128 = 100_000;
/// This limits the series, and also the expectations.
const MAX_ENTRIES: usize = 1_000;

#[derive(Debug, Default, Serialize)]
pub struct ScenarioResult {
    /// Each names its file and line.
    pub failures: Vec<String>,
    /// These may make the scenario prove less than it seems to.
    pub warnings: Vec<String>,
    pub expectations: usize,
    #[serde(flatten)]
    pub timeline: Timeline,
}

/// Every scenario begins at the first moment of 2026.
pub fn start() -> Timestamp {
    Timestamp::from_millis(1_767_225_600_000)
}

/// An error is a fault of the file. What the policy gets wrong is in the result.
/// `adjust` may change the config that the file gives.
pub fn run(
    compiled: &CompiledPolicy,
    path: &Path,
    adjust: impl Fn(&mut Config),
) -> Result<ScenarioResult, config::Error> {
    let (file, origin) = toml_file::load::<File>(&[path.into()])?;
    let result = simulate(compiled, file, &origin, adjust);
    result.map_err(|error| origin.error(Invalid::new(error.key, error.reason)))
}

fn simulate(
    policy: &CompiledPolicy,
    file: File,
    origin: &Origin,
    adjust: impl Fn(&mut Config),
) -> Result<ScenarioResult, Error> {
    require(!file.expect.is_empty(), "expect", Reason::NoExpectations)?;
    require(file.series.len() <= MAX_ENTRIES, "series", Reason::TooManyEntries)?;
    require(file.expect.len() <= MAX_ENTRIES, "expect", Reason::TooManyEntries)?;
    let mut config = Config { origin: origin.clone(), ..file.config()? };
    adjust(&mut config);
    let interval = config.interval;
    let catalog = Catalog::with_beans(&config.beans)?;
    let plugin = load(policy, &config, &catalog)?;
    let catalog = catalog.with_declared(&plugin.manifest().extras.beans);
    let mut node = SimulatedNode::new(&file, &catalog, plugin.manifest())?;
    let mut events = SimulatedEvents::new(&file)?;

    let last_named = file.expect.iter().map(|expect| expect.last_time()).max().unwrap_or_default();
    let length = file.duration.unwrap_or(last_named.max(node.length()).max(events.length()));
    require(!length.is_zero(), "duration", Reason::Missing("a duration above 0"))?;
    let rounds = length.as_millis() / interval.as_millis();
    require(rounds <= MAX_ROUNDS, "interval", Reason::TooManyRounds)?;
    let mut expectations = Vec::new();
    for (index, expect) in file.expect.into_iter().enumerate() {
        let key = format!("expect[{index}]");
        let span = Span::new(&expect, interval, length).map_err(|reason| reason.at(&key))?;
        let condition = Condition::new(&key, expect, &plugin)?;
        expectations.push(Expectation::new(key, condition, span));
    }

    let locate = |invalid| origin.error(invalid).to_string();
    let mut result = ScenarioResult { expectations: expectations.len(), ..Default::default() };
    result.warnings.extend(node.warnings.drain(..).map(locate));
    result.warnings.extend(plugin.manifest().warnings.clone());
    let key = format!("policy.{}", plugin.manifest().name);
    let mut simulation = Simulation::new(plugin, config);
    for time in (0..).map(|round| interval * round).take_while(|time| *time <= length) {
        let mut snapshot = node.snapshot(time);
        events.add_to(&mut snapshot);
        simulation.answer_requests(&mut snapshot);
        let outcome = simulation.round(interval, &snapshot);
        if let Some(error) = outcome.policies.iter().find_map(|status| status.error.as_ref()) {
            let failure = format!("it failed at {}: {error}", format_time(time));
            let failures = vec![locate(Invalid::new(key, failure))];
            return Ok(ScenarioResult { failures, timeline: simulation.timeline, ..result });
        }
        for expectation in &mut expectations {
            expectation.observe(time, &outcome);
        }
    }
    let failures = expectations.iter().filter_map(Expectation::failure).map(locate).collect();
    Ok(ScenarioResult { failures, timeline: simulation.timeline, ..result })
}

fn load(compiled: &CompiledPolicy, config: &Config, catalog: &Catalog) -> Result<Plugin, Error> {
    let plugin = compiled.configure(&config.policies(), &known_series(catalog));
    let plugin = plugin.map_err(|error| match error {
        LoadError::Config(invalid) => invalid,
        other => Invalid::new("policy", other),
    })?;
    let name = &*plugin.manifest().name;
    if let Some(other) = config.policy.keys().find(|key| *key != name) {
        return Err(Reason::OtherPolicy(name.into()).at(format!("policy.{other}")));
    }
    require(plugin.mode() != Mode::Off, &format!("policy.{name}.mode"), Reason::PolicyIsOff)?;
    Ok(plugin)
}

#[cfg(test)]
mod tests;
