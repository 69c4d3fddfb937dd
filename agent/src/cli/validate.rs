use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use serde::Serialize;

use super::{EX_CONFIG, Output, complain};
use crate::{
    collect::JmxAccess,
    config::{Config, toml_file::Invalid},
    daemon::Setup,
    engine::{AGENT_POLICY, agent_rules},
    kafka::Client,
    policy::{Lineup, Loader},
};

#[derive(Args)]
pub(super) struct Options {
    /// Check this file as if it stood in the config's place, before it is put there
    copy: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    valid: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
    policies: Vec<String>,
}

pub(super) fn run(path: &Path, Options { copy, output }: &Options) -> anyhow::Result<ExitCode> {
    let source = copy.as_deref().unwrap_or(path);
    let report = match Config::load_copy(source, path).and_then(Setup::new) {
        Ok(setup) => examine(&setup),
        Err(error) => Report { errors: vec![error.to_string()], ..Report::default() },
    };
    if !output.json {
        report.errors.iter().for_each(|error| complain(error));
        report.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    }
    let verdict =
        format!("{} is valid. Policies: {}", source.display(), report.policies.join(", "));
    output.print(&report, |report| report.valid.then_some(verdict).into_iter().collect())?;
    Ok(if report.valid { ExitCode::SUCCESS } else { EX_CONFIG.into() })
}

/// Stricter than `run`, which starts without a file that may yet come.
fn examine(setup: &Setup) -> Report {
    let config = &setup.config;
    let kafka = config.kafka.as_ref().and_then(|kafka| Client::new(kafka).check().err());
    let lineup = lineup(setup);

    let invalid = (JmxAccess::load(&config.jmx).err().into_iter())
        .chain(kafka.map(|error| Invalid::new("kafka.properties_file", error)));
    let mut errors: Vec<_> =
        invalid.map(|invalid| config.origin.error(invalid).to_string()).collect();
    errors.extend(plugin_errors(config, &lineup));

    let unexported =
        setup.destination.is_none().then_some("nothing is exported; set otlp.endpoint");
    let warnings = config.jmx.warning().into_iter().chain(unexported).map(String::from);
    Report {
        valid: errors.is_empty(),
        errors,
        warnings: warnings.chain(route_warnings(config, &lineup)).collect(),
        policies: lineup.plugins().map(|plugin| plugin.manifest().name.to_string()).collect(),
    }
}

/// The policies that the agent would load. It writes nothing.
pub(super) fn lineup(setup: &Setup) -> Lineup {
    let config = &setup.config;
    let cache = own_cache(&config.state_dir, rustix::process::geteuid().as_raw());
    let mut loader = Loader::new(cache, setup.series_names()).read_only();
    loader.scan_to_end(&config.plugin_dir, &config.policies())
}

/// The cache holds machine code, and whoever owns the folder above it can put anything in its
/// place. So root does without the agent's, and compiles.
fn own_cache(state_dir: &Path, user: u32) -> Option<PathBuf> {
    let is_own = fs::metadata(state_dir).is_ok_and(|folder| folder.uid() == user);
    is_own.then(|| state_dir.join("compiled"))
}

pub(super) fn plugin_errors(config: &Config, lineup: &Lineup) -> Vec<String> {
    let invalid = lineup.invalid().iter().chain(lineup.unclaimed());
    let located = invalid.map(|invalid| config.origin.error(invalid.clone()).to_string());
    let is_told =
        |error: &str| lineup.invalid().iter().any(|invalid| error.contains(&invalid.message));
    located.chain(lineup.errors().filter(|error| !is_told(error)).map(String::from)).collect()
}

pub(super) fn route_warnings(config: &Config, lineup: &Lineup) -> Vec<String> {
    if config.routes.all().is_empty() {
        return vec!["nobody is told of findings; add a [[route]]".into()];
    }
    let own = agent_rules();
    let plugins = lineup.plugins().map(|plugin| (&*plugin.manifest().name, plugin.rules()));
    let known = plugins.chain([(AGENT_POLICY, &own[..])]);
    let known =
        known.flat_map(|(policy, rules)| rules.iter().map(move |rule| (policy, &*rule.name)));
    let unmatched = config.routes.unmatched(&known.collect::<Vec<_>>()).into_iter();
    let located = unmatched.map(|invalid| config.origin.error(invalid).to_string());
    located.chain(config.routes.warning()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn root_never_uses_a_cache_that_another_user_could_swap() {
        let state = tempfile::tempdir().unwrap();
        if rustix::process::geteuid().is_root() {
            chown(&state, Some(54_321), None).unwrap();
        }
        symlink("/", state.path().join("compiled")).unwrap();
        assert_eq!(own_cache(state.path(), 0), None);
        assert!(own_cache(state.path(), fs::metadata(&state).unwrap().uid()).is_some());
    }
}
