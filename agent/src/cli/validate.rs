use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use serde::Serialize;

use super::{
    EX_CONFIG, Output, complain_of,
    host::{self, NamedFiles},
};
use crate::{
    collect::JmxAccess,
    config::{Config, toml_file::Invalid},
    daemon::Setup,
    engine::{AGENT_POLICY, agent_rules},
    kafka::Client,
    policy::{Loader, PolicySet},
};

#[derive(Args)]
pub(super) struct Options {
    /// Check this file as if it were the config, before you install it
    copy: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Validation {
    valid: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
    policies: Vec<String>,
}

pub(super) fn run(path: &Path, Options { copy, output }: &Options) -> anyhow::Result<ExitCode> {
    let source = copy.as_deref().unwrap_or(path);
    let report = match Config::load_copy(source, path).and_then(Setup::new) {
        Ok(setup) => examine(path, &setup)?,
        Err(error) => Validation { errors: vec![error.to_string()], ..Validation::default() },
    };
    if !output.json {
        complain_of(&report.errors, &report.warnings);
    }
    let verdict =
        format!("{} is valid. Policies: {}", source.display(), report.policies.join(", "));
    output.print(&report, |report| if report.valid { vec![verdict] } else { Vec::new() })?;
    Ok(if report.valid { ExitCode::SUCCESS } else { EX_CONFIG.into() })
}

/// Stricter than `run`, which starts without a file that may appear later.
fn examine(path: &Path, setup: &Setup) -> anyhow::Result<Validation> {
    let config = &setup.config;
    let kafka = config.kafka.as_ref().and_then(|kafka| Client::new(kafka).check().err());
    let policy_set = policy_set(setup);

    let invalid = (JmxAccess::load(&config.jmx).err().into_iter())
        .chain(kafka.map(|error| Invalid::new("kafka.properties_file", error)));
    let mut errors: Vec<_> =
        invalid.map(|invalid| config.origin.error(invalid).to_string()).collect();
    errors.extend(plugin_errors(config, &policy_set));
    errors.extend(NamedFiles::of(path, config).closed_to(&host::agent_user(path, config)?));

    let unexported =
        setup.destination.is_none().then_some("nothing is exported; set otlp.endpoint");
    let warnings = config.jmx.warning().into_iter().chain(unexported).map(String::from);
    Ok(Validation {
        valid: errors.is_empty(),
        errors,
        warnings: warnings
            .chain(route_warnings(config, &policy_set))
            .chain(policy_set.warnings())
            .collect(),
        policies: policy_set.plugins().map(|plugin| plugin.manifest().name.to_string()).collect(),
    })
}

/// The policies that the agent would load. It writes nothing.
pub(super) fn policy_set(setup: &Setup) -> PolicySet {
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

pub(super) fn plugin_errors(config: &Config, policy_set: &PolicySet) -> Vec<String> {
    let invalid = policy_set.invalid().iter().chain(policy_set.unknown_sections());
    let located = invalid.map(|invalid| config.origin.error(invalid.clone()).to_string());
    let is_listed =
        |error: &str| policy_set.invalid().iter().any(|invalid| error.contains(&invalid.message));
    located.chain(policy_set.errors().filter(|error| !is_listed(error)).map(String::from)).collect()
}

pub(super) fn route_warnings(config: &Config, policy_set: &PolicySet) -> Vec<String> {
    if config.routes.all().is_empty() {
        return vec!["nobody is notified of findings; add a [[route]]".into()];
    }
    let own = agent_rules();
    let plugins = policy_set.plugins().map(|plugin| (&*plugin.manifest().name, plugin.rules()));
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
