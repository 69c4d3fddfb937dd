use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use super::{Manifest, limits, sandbox::Code};
use crate::{
    config::{
        self, Policies,
        toml_file::{Invalid, reword},
    },
    model::{
        Demand, Mode, Rule, Verdict,
        text::{printable, suggestion},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    BuiltIn(&'static str),
    File(PathBuf),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(_) => f.write_str("built-in"),
            Self::File(path) => f.write_str(&printable(&path.to_string_lossy())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoadError {
    /// The component is at fault. The text does not name its file.
    #[error("{0}")]
    Plugin(String),
    #[error(transparent)]
    Config(#[from] Invalid),
}

/// A component that is ready to run.
#[derive(Clone)]
pub(super) struct Compiled {
    pub source: Source,
    pub digest: String,
    pub code: Code,
}

/// A policy that is ready to judge: compiled, described, tuned, and content with its settings.
#[derive(Clone)]
pub struct Plugin {
    pub(super) compiled: Compiled,
    pub(super) manifest: Arc<Manifest>,
    pub(super) config: config::Policy,
    /// Those that are switched on, as the operator tuned them.
    pub(super) rules: Arc<[Rule]>,
}

impl Plugin {
    pub(super) fn new(
        compiled: Compiled,
        manifest: Manifest,
        policies: &Policies,
        known_series: &BTreeSet<Arc<str>>,
    ) -> Result<Self, LoadError> {
        let config = policies.get(&manifest.name);
        check_pin(&compiled, &manifest.name, &config)?;
        compiled
            .code
            .check_settings(&manifest, &config)
            .map_err(LoadError::Plugin)?
            .map_err(|refusal| invalid_setting(&manifest.name, &refusal))?;
        let rules = policies.tune(&manifest.name, &manifest.rules)?.into();
        check_series(&manifest, known_series).map_err(LoadError::Plugin)?;
        Ok(Self { compiled, manifest: manifest.into(), config, rules })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Those that are switched on, as the operator tuned them.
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

    pub(super) fn demand(&self) -> Demand {
        let history = self.rules.iter().map(Rule::longest_window).max().unwrap_or_default();
        let mut histories = BTreeMap::<_, Duration>::new();
        for input in &self.manifest.inputs {
            let longest = histories.entry(input.name.clone()).or_default();
            *longest = input.history.unwrap_or(history).max(*longest);
        }
        let unasked = match self.source() {
            Source::BuiltIn(_) => usize::MAX,
            Source::File(_) => limits::BEANS,
        };
        Demand {
            series: histories.keys().cloned().collect(),
            history,
            histories,
            beans: self.config.max_beans.unwrap_or(unasked),
        }
    }
}

/// A file that replaces a built-in policy takes over its duty to tell, so it is not in shadow.
pub(super) fn mode_of(name: &str, config: &config::Policy) -> Mode {
    let built_in = super::built_in_names().any(|each| each == name);
    config.mode.unwrap_or(if built_in { Mode::Observe } else { Mode::Shadow })
}

pub(super) fn check_pin(
    compiled: &Compiled,
    name: &str,
    config: &config::Policy,
) -> Result<(), LoadError> {
    match (&compiled.source, config.pinned_digest()) {
        (Source::File(_), Some(pin)) if pin != compiled.digest => Err(LoadError::Plugin(format!(
            "its digest is {}, but policy.{name}.sha256 pins another",
            compiled.digest
        ))),
        _ => Ok(()),
    }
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

fn check_series(manifest: &Manifest, known: &BTreeSet<Arc<str>>) -> Result<(), String> {
    let own = manifest.outputs.iter().map(|output| &*output.metric.name);
    let readable = known.iter().map(|name| &**name).chain(own.clone());
    for name in manifest.inputs.iter().map(|input| &*input.name) {
        if !readable.clone().any(|each| each == name) {
            let near_miss = suggestion(name, readable);
            return Err(format!("it reads {name}, and there is no such series{near_miss}"));
        }
    }
    for name in own {
        if exported(name).starts_with("brokerguard_") || known.iter().any(|each| clash(each, name))
        {
            return Err(format!("it emits {name}, a name that is the agent's own; choose another"));
        }
    }
    Ok(())
}

/// Prometheus has no dots, so `a.b` and `a_b` would be one series there.
pub(super) fn clash(one: &str, other: &str) -> bool {
    one.len() == other.len() && exported(one) == exported(other)
}

fn exported(name: &str) -> String {
    name.replace('.', "_")
}
