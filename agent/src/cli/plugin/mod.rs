//! The commands to write, test and ship a policy. Only `compare` needs a running agent.

mod build;
mod compare;
mod inspect;
mod list;
mod load;
mod new;
mod python;
mod registry;
mod replay;
mod rule_file;
mod sdk;
mod sign;
mod test;

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
};

use bytesize::ByteSize;
use clap::Subcommand;

use super::{Ask, Output};
use crate::{
    config::{self, Config, toml_file},
    series::Timestamp,
    simulation::Timeline,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write a working, tested policy into ./NAME
    New(new::Options),
    /// Build a policy's folder into one .wasm file
    Build(build::Options),
    /// Run a policy through scenarios, on simulated time
    Test(test::Options),
    /// Run a policy over a recording, and show what it finds
    Replay(replay::Options),
    /// Show what a policy reads, raises, emits and may do
    Inspect(inspect::Options),
    /// List the built-in policies, and those in plugin_dir
    List(Output),
    /// Update a project's copy of the SDK, or write one that several policies share
    Sdk(sdk::Options),
    /// Make a key that signs plugins
    Keygen(sign::Keygen),
    /// Add a signature to a .wasm file
    Sign(sign::Sign),
    /// Upload a plugin to an OCI registry
    Push(registry::Push),
    /// Download a plugin from an OCI registry
    Pull(registry::Pull),
    /// Show where a new version in shadow judges otherwise than the current one
    Compare(compare::Options),
}

impl Command {
    pub(super) fn run(
        &self,
        config: &Path,
        socket: impl Fn(&Ask) -> Result<PathBuf, config::Error>,
    ) -> anyhow::Result<ExitCode> {
        match self {
            Self::New(options) => new::run(options)?,
            Self::Build(options) => build::run(options)?,
            Self::Test(options) => return test::run(options, || optional_config(config)),
            Self::Replay(options) => return replay::run(options, optional_config(config)?),
            Self::Inspect(options) => inspect::run(options, optional_config(config)?)?,
            Self::List(output) => list::run(output, &optional_config(config)?)?,
            Self::Sdk(options) => sdk::run(options)?,
            Self::Keygen(options) => sign::keygen(options)?,
            Self::Sign(options) => sign::sign(options)?,
            Self::Push(options) => registry::push(options)?,
            Self::Pull(options) => registry::pull(options, &optional_config(config)?)?,
            Self::Compare(options) => return compare::run(&socket(&options.ask)?, options),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The default file need not be there, and no file needs `[jmx]`.
fn optional_config(path: &Path) -> Result<Config, config::Error> {
    if path == Path::new(config::DEFAULT_PATH) && File::open(path).is_err() {
        return Ok(Config::default());
    }
    let (config, origin) = toml_file::load::<Config>(&Config::files(path)?)?;
    config.check_for_policies().map_err(|invalid| origin.error(invalid))?;
    Ok(Config { origin, ..config })
}

fn events(timeline: &Timeline, time: impl Fn(Timestamp) -> String) -> Vec<String> {
    let events = timeline.events.iter();
    let mut lines = Vec::from_iter(events.map(|it| format!("{}  {}", time(it.at), it.change)));
    if timeline.events_left_out > 0 {
        lines.push(format!("and {} more events", timeline.events_left_out));
    }
    lines
}

fn usage(Timeline { fuel, memory, .. }: &Timeline) -> String {
    let memory = ByteSize(memory.most);
    format!("fuel {} on average and {} at most; memory {memory} at most", fuel.mean, fuel.most)
}
