//! Decides which plugin serves each name.
//!
//! Whatever fails leaves its predecessor running: the older file under the new config if that
//! works, else under the config that it had.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    LoadError, Plugin, Source, built_in_names,
    plugin::{Compiled, check_pin, clash, mode_of},
};
use crate::{
    config::{Policies, toml_file::Invalid},
    model::{
        Mode, PolicyState, PolicyStatus,
        text::{printable, suggestion},
    },
};

/// The policies to run from the next round on.
#[derive(Clone, Default)]
pub struct Lineup {
    /// Each with the reason why something newer was not taken in its place.
    pub(super) running: Vec<(Arc<Plugin>, Option<String>)>,
    pub(super) failed: Vec<PolicyStatus>,
    invalid: Vec<Invalid>,
    unclaimed: Vec<Invalid>,
    compiling: bool,
}

/// What one source has to offer now.
pub(super) enum Offer {
    Ready(Compiled),
    Compiling,
    Broken(String),
}

/// For `plugin test` and the like, which run plugins of their own choosing.
impl FromIterator<Plugin> for Lineup {
    fn from_iter<I: IntoIterator<Item = Plugin>>(plugins: I) -> Self {
        let running = plugins.into_iter().map(|plugin| (plugin.into(), None)).collect();
        Self { running, ..Self::default() }
    }
}

impl Lineup {
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        self.running.iter().map(|(plugin, _)| &**plugin)
    }

    /// Settings that a policy refuses, and rules that it does not have.
    pub fn invalid(&self) -> &[Invalid] {
        &self.invalid
    }

    /// Each `[policy.NAME]` that no plugin answers to. Its file may be still to come.
    pub fn unclaimed(&self) -> &[Invalid] {
        &self.unclaimed
    }

    /// Everything that did not load, a line each, [`Self::invalid`] included.
    pub fn errors(&self) -> impl Iterator<Item = &str> {
        let running = self.running.iter().map(|(_, error)| error);
        running.chain(self.failed.iter().map(|status| &status.error)).filter_map(Option::as_deref)
    }

    /// Whether a file is still being compiled, so that another lineup will follow.
    pub fn is_provisional(&self) -> bool {
        self.compiling
    }

    pub(super) fn assemble(
        mut offers: Vec<(Source, Offer)>,
        before: &Lineup,
        policies: &Policies,
        known_series: &BTreeSet<Arc<str>>,
    ) -> Self {
        let incumbent = |source: &Source| before.plugins().find(|each| each.source() == source);
        // First come, first served, for the names of policies and of series alike.
        offers.sort_by_cached_key(|(source, offer)| match (source, offer, incumbent(source)) {
            (Source::BuiltIn(name), ..) if policies.get(name).replace => Turn::Replaceable,
            (Source::BuiltIn(_), ..) => Turn::BuiltIn,
            (_, Offer::Ready(new), Some(old)) if new.digest != old.digest() => Turn::Changed,
            (_, _, Some(_)) => Turn::Incumbent,
            (_, _, None) => Turn::New,
        });
        let mut assembly =
            Assembly { lineup: Self::default(), policies, known_series, named: BTreeSet::new() };
        let sources: BTreeSet<_> = offers.iter().map(|(source, _)| source.clone()).collect();
        for (source, offer) in offers {
            assembly.consider(&source, offer, incumbent(&source), |name| {
                // The same policy under another file name, such as one with a version in it.
                let mut gone = before.plugins().filter(|each| !sources.contains(each.source()));
                gone.find(|each| &*each.manifest.name == name)
            });
        }
        assembly.finish()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    BuiltIn,
    Incumbent,
    Changed,
    New,
    Replaceable,
}

struct Assembly<'a> {
    lineup: Lineup,
    policies: &'a Policies,
    known_series: &'a BTreeSet<Arc<str>>,
    /// Every name that a plugin gave itself, whether or not it then loaded.
    named: BTreeSet<Arc<str>>,
}

impl Assembly<'_> {
    fn consider<'p>(
        &mut self,
        source: &Source,
        offer: Offer,
        incumbent: Option<&'p Plugin>,
        renamed: impl Fn(&str) -> Option<&'p Plugin>,
    ) {
        let (mut name, mut digest) = (None, None);
        if let Source::BuiltIn(own) = source {
            name = Some(Arc::from(*own));
            self.named.extend(name.clone());
            if self.holder(own).is_some() {
                return;
            }
        }
        let error = match offer {
            Offer::Compiling => {
                self.lineup.compiling = true;
                None
            }
            Offer::Broken(reason) => Some(LoadError::Plugin(reason)),
            Offer::Ready(compiled) => {
                digest = Some(compiled.digest.clone());
                match self.load(compiled, &mut name) {
                    Ok(plugin) => return self.lineup.running.push((plugin.into(), None)),
                    Err(error) => Some(error),
                }
            }
        };
        let error = error.map(|error| match (error, source) {
            (LoadError::Config(invalid), _) => {
                self.lineup.invalid.push(invalid.clone());
                printable(&invalid.to_string()).into_owned()
            }
            (error, Source::BuiltIn(name)) => format!("the built-in {name}: {error}"),
            (error, Source::File(_)) => format!("{source}: {error}"),
        });
        let predecessor = incumbent.or_else(|| renamed(name.as_deref()?));
        match predecessor.and_then(|old| self.keep(old, source)) {
            Some(plugin) => self.lineup.running.push((plugin.into(), error)),
            None if error.is_some() => self.fail(source, name, digest, error),
            None => {}
        }
    }

    /// Sets `name` as soon as it is known.
    fn load(
        &mut self,
        compiled: Compiled,
        name: &mut Option<Arc<str>>,
    ) -> Result<Plugin, LoadError> {
        let manifest = compiled.code.describe(self.policies).map_err(LoadError::Plugin)?;
        self.named.insert(name.insert(manifest.name.clone()).clone());
        self.check_name(&manifest.name, &compiled.source).map_err(LoadError::Plugin)?;
        let plugin = Plugin::new(compiled, manifest, self.policies, self.known_series)?;
        self.check_outputs(&plugin).map_err(LoadError::Plugin)?;
        Ok(plugin)
    }

    /// Even an old plugin obeys the newest word on whether it may run, and in which mode.
    fn keep(&mut self, old: &Plugin, source: &Source) -> Option<Plugin> {
        let compiled = Compiled { source: source.clone(), ..old.compiled.clone() };
        if let Ok(plugin) = self.load(compiled.clone(), &mut None) {
            return Some(plugin);
        }
        let (name, mut config) = (&old.manifest.name, old.config.clone());
        let newest = self.policies.get(name);
        self.check_name(name, source).and(self.check_outputs(old)).ok()?;
        check_pin(&compiled, name, &newest).ok()?;
        config.mode = newest.mode;
        Some(Plugin { compiled, config, ..old.clone() })
    }

    fn holder(&self, name: &str) -> Option<&Plugin> {
        self.lineup.plugins().find(|plugin| &*plugin.manifest.name == name)
    }

    fn check_name(&self, name: &str, source: &Source) -> Result<(), String> {
        let shadows =
            matches!(source, Source::File(_)) && built_in_names().any(|each| each == name);
        if shadows && !self.policies.get(name).replace {
            return Err(format!(
                "{name} is built in; to use this file, set policy.{name}.replace = true"
            ));
        }
        self.holder(name).map_or(Ok(()), |holder| {
            Err(format!("{} is already {name}; remove one of the two", holder.source()))
        })
    }

    fn check_outputs(&self, plugin: &Plugin) -> Result<(), String> {
        for other in self.lineup.plugins() {
            for name in plugin.manifest.outputs.iter().map(|output| &output.metric.name) {
                if other.manifest.outputs.iter().any(|output| clash(&output.metric.name, name)) {
                    return Err(format!("it emits {name}, as {} does", other.manifest.name));
                }
            }
        }
        Ok(())
    }

    fn fail(
        &mut self,
        source: &Source,
        name: Option<Arc<str>>,
        digest: Option<String>,
        error: Option<String>,
    ) {
        let mode =
            name.as_ref().map_or(Mode::Shadow, |name| mode_of(name, &self.policies.get(name)));
        // No two entries of the status share a name.
        let is_free = |name: &Arc<str>| {
            self.holder(name).is_none()
                && self.lineup.failed.iter().all(|each| each.name != *name)
                && built_in_names().all(|each| each != &**name)
        };
        let name = match source {
            Source::BuiltIn(name) => Arc::from(*name),
            Source::File(path) => name.filter(is_free).unwrap_or_else(|| {
                printable(&path.file_name().unwrap_or_default().to_string_lossy()).into()
            }),
        };
        let (state, source) = (PolicyState::Failed, source.to_string());
        let status =
            PolicyStatus { name, state, mode, digest, error, source, ..Default::default() };
        self.lineup.failed.push(status);
    }

    fn finish(mut self) -> Lineup {
        self.named.extend(self.lineup.plugins().map(|plugin| plugin.manifest.name.clone()));
        let names = || self.named.iter().map(|name| &**name);
        for name in self.policies.named.keys().filter(|_| !self.lineup.compiling) {
            // The agent's own rules are tuned like a policy's.
            if name != "agent" && !self.named.contains(&**name) {
                let message = format!("there is no such policy{}", suggestion(name, names()));
                self.lineup.unclaimed.push(Invalid::new(format!("policy.{name}"), message));
            }
        }
        self.lineup.running.sort_by_key(|(plugin, _)| plugin.manifest.name.clone());
        self.lineup
    }
}
