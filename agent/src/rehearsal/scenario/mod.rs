//! A file of made-up series, and of what a policy must make of them.

mod claim;
mod expect;
mod file;
mod signal;
mod span;
mod world;

use std::{path::Path, time::Duration};

use expect::Expectation;
use file::File;
use serde::Serialize;
pub use span::clock;
use world::World;

use super::{Rehearsal, Timeline};
use crate::{
    collect::catalog::Catalog,
    config::{
        Config, Error,
        toml_file::{self, Invalid, require},
    },
    daemon::known_series,
    model::{Mode, text::suggestion},
    policy::{Candidate, LoadError, Plugin},
    series::Timestamp,
};

const MAX_ROUNDS: u128 = 100_000;
/// For series, and likewise for expectations.
const MAX_ENTRIES: usize = 1_000;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Each names its file and line.
    pub failures: Vec<String>,
    /// What may make the scenario prove less than it seems to.
    pub warnings: Vec<String>,
    pub expectations: usize,
    #[serde(flatten)]
    pub timeline: Timeline,
}

/// When every scenario begins: the first moment of 2026.
pub fn start() -> Timestamp {
    Timestamp::from_millis(1_767_225_600_000)
}

/// An error is a fault of the file. What the policy gets wrong is in the report.
pub fn run(candidate: &Candidate, path: &Path) -> Result<Report, Error> {
    let (file, origin) = toml_file::load::<File>(&[path.into()])?;
    let mut warnings = Vec::new();
    let scenario = Scenario::new(candidate, file, &mut warnings);
    let scenario = scenario.map_err(|invalid| origin.error(invalid))?;
    let expectations = scenario.expectations.len();
    let (timeline, failures) = scenario.play();
    let locate = |faults: Vec<Invalid>| {
        faults.into_iter().map(|invalid| origin.error(invalid).to_string()).collect()
    };
    Ok(Report { failures: locate(failures), warnings: locate(warnings), expectations, timeline })
}

struct Scenario {
    plugin: Plugin,
    config: Config,
    world: World,
    length: Duration,
    expectations: Vec<Expectation>,
}

impl Scenario {
    fn new(
        candidate: &Candidate,
        file: File,
        warnings: &mut Vec<Invalid>,
    ) -> Result<Self, Invalid> {
        require(!file.expect.is_empty(), "expect", "it expects nothing; add an [[expect]]")?;
        for (key, count) in [("series", file.series.len()), ("expect", file.expect.len())] {
            require(count <= MAX_ENTRIES, key, &format!("there may be {MAX_ENTRIES} at most"))?;
        }
        let config = file.config()?;
        let catalog = Catalog::with_beans(&config.beans)?;
        let plugin = load(candidate, &config, &catalog)?;
        let world = World::new(&file, &catalog, plugin.manifest(), warnings)?;

        let named = file.expect.iter().map(|expect| expect.last_time()).max().unwrap_or_default();
        let length = file.duration.unwrap_or(named.max(world.length()));
        require(!length.is_zero(), "duration", "nothing says how long it runs; set this key")?;
        require(
            length.as_millis() / config.interval.as_millis() <= MAX_ROUNDS,
            "interval",
            &format!("it would take more than {MAX_ROUNDS} rounds; set a longer interval"),
        )?;
        let expectations = file.expect.into_iter().enumerate().map(|(index, expect)| {
            Expectation::new(format!("expect[{index}]"), expect, &plugin, config.interval, length)
        });
        let expectations = expectations.collect::<Result<_, _>>()?;
        Ok(Self { plugin, config, world, length, expectations })
    }

    fn play(mut self) -> (Timeline, Vec<Invalid>) {
        let interval = self.config.interval;
        let key = format!("policy.{}", self.plugin.manifest().name);
        let mut rehearsal = Rehearsal::new(self.plugin, self.config);
        for time in (0..).map(|round| interval * round).take_while(|time| *time <= self.length) {
            let outcome = rehearsal.round(interval, &self.world.snapshot(time));
            if let Some(error) = outcome.policies.iter().find_map(|status| status.error.as_ref()) {
                let failure = format!("it failed at {}: {error}", clock(time));
                return (rehearsal.timeline, vec![Invalid::new(key, failure)]);
            }
            self.expectations.iter_mut().for_each(|each| each.observe(time, &outcome));
        }
        (rehearsal.timeline, self.expectations.iter().filter_map(Expectation::failure).collect())
    }
}

fn load(candidate: &Candidate, config: &Config, catalog: &Catalog) -> Result<Plugin, Invalid> {
    let plugin = candidate.configure(&config.policies(), &known_series(catalog));
    let plugin = plugin.map_err(|error| match error {
        LoadError::Config(invalid) => invalid,
        LoadError::Plugin(reason) => Invalid::new("policy", reason),
    })?;
    let name = &*plugin.manifest().name;
    if let Some(other) = config.policy.keys().find(|key| *key != name) {
        let near_miss = suggestion(other, [name]);
        let message = format!("what is tested is [policy.{name}]{near_miss}");
        return Err(Invalid::new(format!("policy.{other}"), message));
    }
    let key = format!("policy.{name}.mode");
    require(plugin.mode() != Mode::Off, &key, "a policy that is off judges nothing")?;
    Ok(plugin)
}

#[cfg(test)]
mod tests;
