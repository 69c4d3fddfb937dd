use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use super::{
    CallError, KnownSeries, LoadError, Manifest, Result, built_in::is_built_in, limits,
    sandbox::LinkedComponent,
};
use crate::{
    config::{
        Policies, Policy,
        toml_file::{Invalid, reword},
    },
    model::{
        Demand, Mode, Requests, Rule, Verdict,
        text::{printable, suggestion},
    },
};

#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, strum::EnumIs)]
pub enum Source {
    #[display("built-in")]
    BuiltIn(&'static str),
    #[display("{}", printable(&_0.to_string_lossy()))]
    File(PathBuf),
}

/// A component that is compiled once, and may then be configured many times.
#[derive(Clone)]
pub struct CompiledPolicy {
    pub source: Source,
    pub digest: String,
    pub(super) component: LinkedComponent,
}

impl PartialEq for CompiledPolicy {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source && self.digest == other.digest
    }
}

impl CompiledPolicy {
    /// This succeeds even if the plugin refuses its settings.
    pub fn describe(&self, policies: &Policies) -> Result<Manifest> {
        Ok(self.component.describe(policies)?)
    }

    pub fn configure(&self, policies: &Policies, known_series: &[KnownSeries]) -> Result<Plugin> {
        Plugin::new(self.clone(), self.describe(policies)?, policies, known_series)
    }

    pub(super) fn check_pin(&self, policy: &Arc<str>, config: &Policy) -> Result<()> {
        if self.source.is_file() && config.pinned_digest().is_some_and(|pin| pin != self.digest) {
            let digest = self.digest.clone();
            return Err(LoadError::WrongDigest { policy: policy.clone(), digest });
        }
        Ok(())
    }
}

/// A policy that is ready to evaluate: it is compiled and tuned, and has accepted its settings.
#[derive(Clone)]
pub struct Plugin {
    pub(super) compiled: CompiledPolicy,
    pub(super) manifest: Arc<Manifest>,
    pub(super) config: Policy,
    /// The rules that are switched on, as the operator tuned them.
    pub(super) rules: Arc<[Rule]>,
}

impl Plugin {
    pub(super) fn new(
        compiled: CompiledPolicy,
        mut manifest: Manifest,
        policies: &Policies,
        known_series: &[KnownSeries],
    ) -> Result<Self> {
        let config = policies.get(&manifest.name);
        compiled.check_pin(&manifest.name, &config)?;
        compiled.component.check_settings(&manifest.name, &config).map_err(
            |error| match error {
                CallError::Returned(text) => {
                    LoadError::Config(invalid_setting(&manifest.name, &text))
                }
                other => LoadError::Call(other),
            },
        )?;
        let rules = policies.tune(&manifest.name, &manifest.rules)?.into();
        check_series(&mut manifest, known_series)?;
        Ok(Self { compiled, manifest: manifest.into(), config, rules })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn source(&self) -> &Source {
        &self.compiled.source
    }

    pub fn digest(&self) -> &str {
        &self.compiled.digest
    }

    pub fn mode(&self) -> Mode {
        mode_of(&self.manifest.name, &self.config)
    }

    pub(super) fn empty_verdict(&self) -> Verdict {
        let (policy, rules) = (self.manifest.name.clone(), self.rules.clone());
        Verdict { policy, mode: self.mode(), rules, ..Verdict::default() }
    }

    pub(super) fn demand(&self, requests: &Requests) -> Demand {
        let history = self.rules.iter().map(Rule::longest_window).max().unwrap_or_default();
        let mut histories = BTreeMap::<_, Duration>::new();
        for input in &self.manifest.inputs {
            let longest = histories.entry(input.name.clone()).or_default();
            *longest = input.history.unwrap_or(history).max(*longest);
        }
        let default_beans = match self.source() {
            Source::BuiltIn(_) => usize::MAX,
            Source::File(_) => limits::DEFAULT_MAX_BEANS,
        };
        let beans = self.config.max_beans.unwrap_or(default_beans);
        let series = histories.keys().cloned().collect();
        Demand { series, history, histories, beans, requests: requests.clone() }
    }
}

/// A file that replaces a built-in policy must notify in its place, so it is not in shadow.
pub(super) fn mode_of(name: &str, config: &Policy) -> Mode {
    config.mode.unwrap_or(if is_built_in(name) { Mode::Observe } else { Mode::Shadow })
}

fn invalid_setting(policy: &str, refusal: &str) -> Invalid {
    let settings = format!("policy.{policy}.settings");
    match refusal.split_once(": ") {
        Some(("" | ".", message)) => Invalid::new(settings, reword(message)),
        Some((key, message)) if !key.contains(' ') => {
            Invalid::new(format!("{settings}.{key}"), reword(message))
        }
        _ => Invalid::new(settings, refusal),
    }
}

/// Also fills in what the host knows of each input.
fn check_series(manifest: &mut Manifest, known: &[KnownSeries]) -> Result<()> {
    let emitted = manifest.outputs.iter().map(|it| (&*it.metric.name, Some(&it.labels)));
    let readable = emitted.clone().chain(known.iter().map(|it| (&*it.name, it.labels.as_ref())));
    for input in &mut manifest.inputs {
        let Some((_, labels)) = readable.clone().find(|(name, _)| **name == *input.name) else {
            let hint = suggestion(&input.name, readable.map(|(name, _)| name));
            return Err(LoadError::UnknownSeries { name: input.name.clone(), hint });
        };
        input.labels = labels.cloned();
        input.on_request = known.iter().any(|it| it.name == input.name && it.on_request);
    }
    for (name, _) in emitted {
        let is_taken = known.iter().any(|each| names_clash(&each.name, name));
        if is_taken || exported(name).starts_with("brokerguard_") {
            return Err(LoadError::ReservedSeries(name.into()));
        }
    }
    Ok(())
}

/// Prometheus has no dots, so `a.b` and `a_b` would be one series there.
pub(super) fn names_clash(one: &str, other: &str) -> bool {
    one.len() == other.len() && exported(one) == exported(other)
}

fn exported(name: &str) -> String {
    name.replace('.', "_")
}
