//! Decides which plugin runs under each name.
//!
//! When a file fails to load, its older version keeps running. It runs under the new config if that
//! works, and otherwise under the config that it had.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    CompiledPolicy, KnownSeries, LoadError, Manifest, Plugin, Result, Source,
    built_in::is_built_in,
    loader::{CompileResult, SourceResults},
    plugin::{mode_of, names_clash},
};
use crate::{
    config::{Policies, toml_file::Invalid},
    model::{
        Bean, Mode, PolicyState, PolicyStatus, SHADOW_SUFFIX,
        text::{printable, suggestion},
    },
};

/// The policies to run from the next round on.
#[derive(Clone, Default)]
pub struct PolicySet {
    /// Each plugin comes with the reason why its newer file or settings did not load, if any.
    pub(super) running: Vec<(Arc<Plugin>, Option<String>)>,
    pub(super) failed: Vec<PolicyStatus>,
    load_errors: Vec<LoadError>,
    invalid: Vec<Invalid>,
    unknown_sections: Vec<Invalid>,
    compiling: bool,
}

/// Commands such as `plugin test` choose their plugins themselves.
impl FromIterator<Plugin> for PolicySet {
    fn from_iter<I: IntoIterator<Item = Plugin>>(plugins: I) -> Self {
        let running = plugins.into_iter().map(|plugin| (plugin.into(), None)).collect();
        Self { running, ..Self::default() }
    }
}

impl PolicySet {
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        self.running.iter().map(|(plugin, _)| &**plugin)
    }

    pub fn load_errors(&self) -> &[LoadError] {
        &self.load_errors
    }

    /// Returns the settings that a policy refuses, and rules that it does not have.
    pub fn invalid(&self) -> &[Invalid] {
        &self.invalid
    }

    /// Returns each `[policy.NAME]` that matches no plugin. Its file may be installed later.
    pub fn unknown_sections(&self) -> &[Invalid] {
        &self.unknown_sections
    }

    /// Returns one line for everything that did not load, including [`Self::invalid`].
    pub fn errors(&self) -> impl Iterator<Item = &str> {
        let running = self.running.iter().map(|(_, error)| error);
        running.chain(self.failed.iter().map(|status| &status.error)).filter_map(Option::as_deref)
    }

    /// What the plugins themselves tell the operator.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let running =
            self.plugins().filter(|plugin| plugin.mode() != Mode::Off).map(Plugin::manifest);
        running.flat_map(|it| it.warnings.iter().map(|text| format!("{}: {text}", it.name)))
    }

    /// Whether a file is still being compiled, so that another set will follow.
    pub fn is_still_compiling(&self) -> bool {
        self.compiling
    }

    pub(super) fn build(
        mut results: SourceResults,
        previous: &PolicySet,
        policies: &Policies,
        known_series: &[KnownSeries],
    ) -> Self {
        let running = |source: &Source| previous.plugins().find(|each| each.source() == source);
        results.sort_by_cached_key(|(source, result)| match (source, result, running(source)) {
            (Source::BuiltIn(name), ..) if policies.get(name).replace => LoadOrder::Replaceable,
            (Source::BuiltIn(_), ..) => LoadOrder::BuiltIn,
            (_, Some(Ok(new)), Some(old)) if new.digest != old.digest() => LoadOrder::Changed,
            (_, _, Some(_)) => LoadOrder::Unchanged,
            (_, _, None) => LoadOrder::New,
        });
        let is_gone = |old: &&Plugin| results.iter().all(|(source, _)| source != old.source());
        let mut builder = PolicySetBuilder {
            set: Self::default(),
            policies,
            known_series,
            removed: previous.plugins().filter(is_gone).collect(),
            named: BTreeSet::new(),
            nameless: None,
        };
        for (source, result) in results {
            builder.add(&source, result, running(&source));
        }
        builder.finish()
    }
}

/// The name of a policy or of a series goes to the first plugin that asks for it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LoadOrder {
    BuiltIn,
    Unchanged,
    Changed,
    New,
    Replaceable,
}

struct PolicySetBuilder<'a> {
    set: PolicySet,
    policies: &'a Policies,
    known_series: &'a [KnownSeries],
    /// The plugins whose files are gone. One may be back under another file name.
    removed: Vec<&'a Plugin>,
    /// Every name that a plugin gave itself, whether or not it then loaded.
    named: BTreeSet<Arc<str>>,
    /// The first file that failed before it could say which policy it is.
    nameless: Option<PolicyStatus>,
}

impl PolicySetBuilder<'_> {
    fn add(&mut self, source: &Source, result: Option<CompileResult>, running: Option<&Plugin>) {
        let mut name = None;
        if let Source::BuiltIn(built_in) = *source {
            name = Some(Arc::from(built_in));
            self.named.insert(built_in.into());
            if self.loaded(built_in).is_some() {
                return;
            }
        }
        let digest = result.iter().flatten().next().map(|compiled| compiled.digest.clone());
        let error = match result.map(|compiled| self.load(compiled?, running, &mut name)) {
            Some(Ok(plugin)) => return self.set.running.push((plugin.into(), None)),
            Some(Err(error)) => Some(self.record_error(source, error)),
            None => {
                self.set.compiling = true;
                None
            }
        };
        let status = PolicyStatus { digest, error, ..PolicyStatus::default() };
        let renamed = self.removed.iter().find(|old| Some(&old.manifest.name) == name.as_ref());
        match running.or(renamed.copied()).and_then(|old| self.keep(old, source)) {
            Some(plugin) => self.set.running.push((plugin.into(), status.error)),
            None if status.error.is_some() => self.fail(source, name, status),
            None => {}
        }
    }

    /// Returns the message to show.
    fn record_error(&mut self, source: &Source, error: LoadError) -> String {
        self.set.load_errors.push(error.clone());
        match (error, source) {
            (LoadError::Config(invalid), _) => {
                self.set.invalid.push(invalid.clone());
                printable(&invalid.to_string()).into_owned()
            }
            (error, Source::BuiltIn(name)) => format!("the built-in {name}: {error}"),
            (error, _) => format!("{source}: {error}"),
        }
    }

    /// Sets `name` as soon as it is known.
    fn load(
        &mut self,
        compiled: CompiledPolicy,
        earlier: Option<&Plugin>,
        name: &mut Option<Arc<str>>,
    ) -> Result<Plugin> {
        let manifest = compiled.describe_after(earlier, self.policies, self.known_series)?;
        *name = Some(manifest.name.clone());
        self.named.insert(manifest.name.clone());
        self.check_name(&manifest.name, &compiled.source)?;
        let plugin = Plugin::new(compiled, manifest, self.policies, self.known_series)?;
        self.check_series(&plugin)?;
        Ok(plugin)
    }

    /// Even for an old plugin, the newest config decides whether it may run, and in which mode.
    fn keep(&mut self, old: &Plugin, source: &Source) -> Option<Plugin> {
        let compiled = CompiledPolicy { source: source.clone(), ..old.compiled.clone() };
        if let Ok(plugin) = self.load(compiled.clone(), Some(old), &mut None) {
            return Some(plugin);
        }
        let name = &old.manifest.name;
        self.check_name(name, source).ok()?;
        self.check_series(old).ok()?;
        compiled.check_allowed(&old.manifest, self.policies).ok()?;
        Some(old.with_source_and_mode(compiled, self.policies.get(name).mode))
    }

    fn loaded(&self, name: &str) -> Option<&Plugin> {
        self.set.plugins().find(|plugin| &*plugin.manifest.name == name)
    }

    fn check_name(&self, name: &str, source: &Source) -> Result<()> {
        if source.is_file() && is_built_in(name) && !self.policies.get(name).replace {
            return Err(LoadError::BuiltInName(name.into()));
        }
        let Some(other) = self.loaded(name) else { return Ok(()) };
        Err(LoadError::DuplicateName { name: name.into(), other: other.source().clone() })
    }

    fn check_series(&self, plugin: &Plugin) -> Result<()> {
        let own = plugin.manifest();
        let others = self.set.plugins().map(Plugin::manifest);
        for other in others.filter(|other| !other.is_new_version() && !own.is_new_version()) {
            let emits =
                |name: &str| other.outputs.iter().any(|it| names_clash(&it.metric.name, name));
            for name in own.outputs.iter().map(|output| &output.metric.name) {
                if emits(name) || beans_named(other, name).next().is_some() {
                    let other = other.name.clone();
                    return Err(LoadError::DuplicateSeries { name: name.clone(), other });
                }
            }
            for Bean { name, .. } in &own.extras.beans {
                let mut theirs = beans_named(other, name).peekable();
                if emits(name) || (theirs.peek().is_some() && theirs.ne(beans_named(own, name))) {
                    return Err(LoadError::DuplicateBean {
                        name: name.clone(),
                        other: other.name.clone(),
                    });
                }
            }
        }
        Ok(())
    }

    /// `status` holds the digest and the error.
    fn fail(&mut self, source: &Source, name: Option<Arc<str>>, status: PolicyStatus) {
        let is_nameless = name.is_none() && !source.is_new_version();
        let mode =
            name.as_ref().map_or(Mode::Shadow, |name| mode_of(name, &self.policies.get(name)));
        // No two entries of the status share a name.
        let is_free = |name: &Arc<str>| {
            let has_failed = self.set.failed.iter().any(|each| each.name == *name);
            self.loaded(name).is_none() && !has_failed && !is_built_in(name)
        };
        let name = match source {
            Source::BuiltIn(name) => Arc::from(*name),
            Source::File(path) | Source::NewVersion(path) => {
                name.filter(is_free).unwrap_or_else(|| {
                    let file = path.file_name().unwrap_or_default().to_string_lossy();
                    let suffix = if source.is_new_version() { SHADOW_SUFFIX } else { "" };
                    format!("{}{suffix}", printable(&file)).into()
                })
            }
        };
        let (state, source) = (PolicyState::Failed, source.to_string());
        let status = PolicyStatus { name, state, mode, source, ..status };
        if is_nameless && self.nameless.is_none() {
            self.nameless = Some(status.clone());
        }
        self.set.failed.push(status);
    }

    /// A policy that the config expects to notify, and that no file provides, may be in a damaged
    /// file. It then counts as failed and not as removed, so its alerts and actions stay.
    fn fail_if_damaged(&mut self, name: &str) {
        let mode = mode_of(name, &self.policies.get(name));
        if let Some(file) = &self.nameless
            && mode > Mode::Shadow
        {
            let cause = file.error.as_deref().unwrap_or_default();
            let error = Some(format!("the policy {name} is missing, and may be in {cause}"));
            self.set.failed.push(PolicyStatus { name: name.into(), mode, error, ..file.clone() });
        }
    }

    fn finish(mut self) -> PolicySet {
        self.named.extend(self.set.plugins().map(|plugin| plugin.manifest.name.clone()));
        let policies = self.policies;
        for name in policies.named.keys() {
            // The agent's own rules are tuned like a policy's.
            if self.set.compiling || name == "agent" || self.named.contains(&**name) {
                continue;
            }
            let near_miss = suggestion(name, self.named.iter().map(|each| &**each));
            let message = format!("there is no such policy{near_miss}");
            self.set.unknown_sections.push(Invalid::new(format!("policy.{name}"), message));
            self.fail_if_damaged(name);
        }
        self.set.running.sort_by_key(|(plugin, _)| plugin.manifest.name.clone());
        self.set
    }
}

fn beans_named<'a>(manifest: &'a Manifest, series: &'a str) -> impl Iterator<Item = &'a Bean> {
    manifest.extras.beans.iter().filter(move |bean| bean.name == series)
}
