use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    CallError, KnownSeries, LoadError, Manifest, Result, beans, built_in::is_built_in, limits,
    sandbox::LinkedComponent, signature,
};
use crate::{
    config::{
        Policies, Policy,
        toml_file::{Invalid, reword},
    },
    model::{
        Demand, Extras, Mode, Requests, Rule, SHADOW_SUFFIX, SigningKey, Verdict,
        text::{printable, suggestion},
    },
    names::exporter,
};

#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord, strum::EnumIs)]
pub enum Source {
    #[display("built-in")]
    BuiltIn(&'static str),
    #[display("{}", printable(&_0.to_string_lossy()))]
    File(PathBuf),
    /// A file in the shadow folder.
    #[display("{}", printable(&_0.to_string_lossy()))]
    NewVersion(PathBuf),
}

impl Source {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::BuiltIn(_) => None,
            Self::File(path) | Self::NewVersion(path) => Some(path),
        }
    }
}

/// A component that is compiled once, and may then be configured many times.
#[derive(Clone)]
pub struct CompiledPolicy {
    pub source: Source,
    pub digest: String,
    /// Their signatures have been verified.
    pub signers: Vec<SigningKey>,
    pub(super) component: LinkedComponent,
}

impl PartialEq for CompiledPolicy {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source && self.digest == other.digest
    }
}

impl CompiledPolicy {
    /// This succeeds even if the plugin refuses its settings.
    pub fn describe(&self, policies: &Policies, known_series: &[KnownSeries]) -> Result<Manifest> {
        self.describe_after(None, policies, known_series)
    }

    /// `earlier` is what ran from the same source until now.
    pub(super) fn describe_after(
        &self,
        earlier: Option<&Plugin>,
        policies: &Policies,
        known_series: &[KnownSeries],
    ) -> Result<Manifest> {
        let same = earlier.filter(|earlier| earlier.digest() == self.digest);
        let prepared = same.map(|earlier| earlier.manifest.prepared.clone()).unwrap_or_default();
        let mut manifest = self.component.describe(policies, known_series, prepared)?;
        if self.source.is_new_version() {
            manifest.name = format!("{}{SHADOW_SUFFIX}", manifest.name).into();
        }
        Ok(manifest)
    }

    pub fn configure(&self, policies: &Policies, known_series: &[KnownSeries]) -> Result<Plugin> {
        Plugin::new(self.clone(), self.describe(policies, known_series)?, policies, known_series)
    }

    /// Checks what the operator allows to run: the pin, the keys and the beans.
    pub(super) fn check_allowed(&self, manifest: &Manifest, policies: &Policies) -> Result<()> {
        if self.source.is_built_in() {
            return Ok(());
        }
        let config = policies.get(&manifest.name);
        signature::check_trust(&self.signers, &policies.keys)?;
        if config.pinned_digests().is_some_and(|pins| !pins.contains(&self.digest)) {
            let (policy, digest) = (manifest.section().into(), self.digest.clone());
            return Err(LoadError::WrongDigest { policy, digest });
        }
        beans::check(manifest.section(), &manifest.extras.beans, &config)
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
    /// It has no requests.
    demand: Arc<Demand>,
}

impl Plugin {
    pub(super) fn new(
        compiled: CompiledPolicy,
        mut manifest: Manifest,
        policies: &Policies,
        known_series: &[KnownSeries],
    ) -> Result<Self> {
        let config = policies.get(&manifest.name);
        // The agent's own series of a name wins, so an operator can adapt a bean to the broker.
        manifest.extras.beans.retain(|bean| known_series.iter().all(|it| *it.name != *bean.name));
        compiled.check_allowed(&manifest, policies)?;
        compiled.component.check_settings(&manifest.name, &config).map_err(
            |error| match error {
                CallError::Returned(text) => {
                    LoadError::Config(invalid_setting(manifest.section(), &text))
                }
                other => LoadError::Call(other),
            },
        )?;
        for unknown in policies.unknown_rules(&manifest.name, &manifest.rules) {
            // A rule that was removed from a file must not stop the others.
            if !manifest.reads_files {
                return Err(unknown.into());
            }
            manifest.warnings.push(printable(&unknown.to_string()).into());
        }
        let rules: Arc<[Rule]> = policies.tune_known(&manifest.name, &manifest.rules).into();
        check_series(&mut manifest, known_series)?;
        let default_beans =
            if compiled.source.is_built_in() { usize::MAX } else { limits::DEFAULT_MAX_BEANS };
        let demand = demand(&manifest, &rules, config.max_beans.unwrap_or(default_beans)).into();
        Ok(Self { compiled, manifest: manifest.into(), config, rules, demand })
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
        Demand { requests: requests.clone(), ..(*self.demand).clone() }
    }

    /// The same plugin and settings, from another source or in another mode.
    pub(super) fn with_source_and_mode(
        &self,
        compiled: CompiledPolicy,
        mode: Option<Mode>,
    ) -> Self {
        Self { compiled, config: Policy { mode, ..self.config.clone() }, ..self.clone() }
    }
}

fn demand(manifest: &Manifest, rules: &[Rule], beans: usize) -> Demand {
    let history = rules.iter().map(Rule::longest_window).max().unwrap_or_default();
    let mut histories = BTreeMap::<Arc<str>, Duration>::new();
    let mut every_point = histories.clone();
    for input in &manifest.inputs {
        let name = Arc::<str>::from(manifest.stored_name(&input.name));
        histories.entry(name.clone()).or_default();
        let kept = if input.every_point { &mut every_point } else { &mut histories };
        let longest = kept.entry(name).or_default();
        *longest = input.history.unwrap_or(history).max(*longest);
    }
    let mut extras = manifest.extras.clone();
    for bean in &mut extras.beans {
        bean.name = manifest.stored_name(&bean.name).into();
    }
    let (series, extras) = (histories.keys().cloned().collect(), Arc::new(extras));
    Demand { series, history, histories, every_point, extras, beans, requests: Requests::new() }
}

/// A file that replaces a built-in policy must notify in its place, so it is not in shadow.
pub(super) fn mode_of(name: &str, config: &Policy) -> Mode {
    let mode = config.mode.unwrap_or(if is_built_in(name) { Mode::Observe } else { Mode::Shadow });
    if name.ends_with(SHADOW_SUFFIX) { mode.min(Mode::Shadow) } else { mode }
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
    let Extras { beans, exporter_series, .. } = &mut manifest.extras;
    let bean_keys =
        Vec::from_iter(beans.iter().map(|it| Vec::from_iter(it.labels.keys().cloned())));
    let declared = beans.iter().zip(&bean_keys).map(|(bean, keys)| (&*bean.name, Some(keys)));
    let others = declared.chain(known.iter().map(|it| (&*it.name, it.labels.as_ref())));
    let readable = emitted.clone().chain(others.clone());
    for input in &mut manifest.inputs {
        if let Some((_, labels)) = readable.clone().find(|(name, _)| **name == *input.name) {
            input.labels = labels.cloned();
            input.on_request = known.iter().any(|it| it.name == input.name && it.on_request);
        } else if let Some(found) = exporter::find(&input.name) {
            input.labels = Some(found.labels);
            exporter_series.insert(input.name.clone());
        } else {
            let hint = suggestion(&input.name, readable.map(|(name, _)| name));
            return Err(LoadError::UnknownSeries { name: input.name.clone(), hint });
        }
    }
    for (name, _) in emitted {
        let is_taken = others.clone().any(|(other, _)| names_clash(other, name));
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
