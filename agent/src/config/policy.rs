//! How each policy runs: `[policy_defaults]` and `[policy.NAME]`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use smart_default::SmartDefault;

use super::{
    Remedy,
    toml_file::{Invalid, require},
    units,
};
use crate::model::{
    ActionKind, Glob, Mode, Override, Rule, SHADOW_SUFFIX, Severity, SigningKey, text::suggestion,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub defaults: Timing,
    pub named: BTreeMap<String, Policy>,
    pub remedy: Remedy,
    pub keys: Vec<SigningKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    #[serde(deserialize_with = "units::optional_duration")]
    pub window: Option<Duration>,
    #[serde(deserialize_with = "units::optional_duration")]
    pub hold: Option<Duration>,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Unset, it is `observe` for a built-in policy and `shadow` for any other.
    pub mode: Option<Mode>,
    /// The kinds of action that may be taken for it.
    pub allow: Vec<String>,
    /// Lets a file in `plugin_dir` take the place of the built-in policy of this name.
    pub replace: bool,
    /// Only a file with one of these digests is loaded.
    pub sha256: Option<Pin>,
    /// The beans that it declares must match one of these. Unset, any are allowed that hold no secret.
    pub allow_beans: Option<Vec<Glob>>,
    #[serde(deserialize_with = "units::optional_duration")]
    pub window: Option<Duration>,
    #[serde(deserialize_with = "units::optional_duration")]
    pub hold: Option<Duration>,
    pub settings: toml::Table,
    /// The relative paths in `settings.files` start here.
    #[serde(skip)]
    pub files_folder: PathBuf,
    pub rule: BTreeMap<String, RuleTuning>,
    /// About one unit for each WebAssembly instruction, for one evaluation.
    #[default(500_000_000)]
    pub max_fuel: u64,
    #[serde(deserialize_with = "units::size")]
    #[default(32 << 20)]
    pub max_memory: u64,
    /// By the clock, for one evaluation. It is a backstop: fuel is the budget.
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(5))]
    pub max_time: Duration,
    /// Unset, it is 5,000 for a plugin and unlimited for a built-in policy.
    pub max_beans: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "must be a digest in quotes, or a list of them")]
pub enum Pin {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleTuning {
    enabled: Option<bool>,
    severity: Option<Severity>,
    #[serde(deserialize_with = "units::optional_duration")]
    window: Option<Duration>,
    #[serde(deserialize_with = "units::optional_duration")]
    hold: Option<Duration>,
    #[serde(rename = "override")]
    overrides: Vec<OverrideTuning>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OverrideTuning {
    topic: Option<Glob>,
    group: Option<Glob>,
    enabled: Option<bool>,
    severity: Option<Severity>,
    #[serde(deserialize_with = "units::optional_duration")]
    window: Option<Duration>,
    #[serde(deserialize_with = "units::optional_duration")]
    hold: Option<Duration>,
}

impl From<&OverrideTuning> for Override {
    fn from(tuning: &OverrideTuning) -> Self {
        let globs = [("topic", &tuning.topic), ("group", &tuning.group)].into_iter();
        Self {
            globs: globs.filter_map(|(key, glob)| Some((key, glob.clone()?))).collect(),
            enabled: tuning.enabled.unwrap_or(true),
            severity: tuning.severity,
            window: tuning.window,
            hold: tuning.hold,
        }
    }
}

impl Policies {
    /// A new version in shadow has the config of the policy that it runs beside.
    pub fn get(&self, name: &str) -> Policy {
        self.named.get(name.trim_end_matches(SHADOW_SUFFIX)).cloned().unwrap_or_default()
    }

    /// The enabled rules of a policy, with the most specific setting of each kind applied.
    pub fn tune(&self, name: &str, declared: &[Rule]) -> Result<Vec<Rule>, Invalid> {
        match self.unknown_rules(name, declared).into_iter().next() {
            Some(unknown) => Err(unknown),
            None => Ok(self.tune_known(name, declared)),
        }
    }

    /// The sections that tune a rule which the policy does not have.
    pub fn unknown_rules(&self, name: &str, declared: &[Rule]) -> Vec<Invalid> {
        let section = name.trim_end_matches(SHADOW_SUFFIX);
        let names = || declared.iter().map(|rule| &*rule.name);
        let unknown =
            self.get(name).rule.into_keys().filter(|key| !names().any(|name| name == key));
        let invalid = |key: String| {
            let message = format!("{name} has no such rule{}", suggestion(&key, names()));
            Invalid::new(format!("policy.{section}.rule.{key}"), message)
        };
        unknown.map(invalid).collect()
    }

    pub fn tune_known(&self, name: &str, declared: &[Rule]) -> Vec<Rule> {
        let policy = self.get(name);
        let tuned = declared.iter().filter_map(|rule| {
            let tuning = policy.rule.get(&*rule.name).cloned().unwrap_or_default();
            let window = tuning.window.or(policy.window).or(self.defaults.window);
            let hold = tuning.hold.or(policy.hold).or(self.defaults.hold);
            tuning.enabled.unwrap_or(true).then(|| Rule {
                severity: tuning.severity.unwrap_or(rule.severity),
                severity_is_fixed: tuning.severity.is_some(),
                window: window.unwrap_or(rule.window),
                hold: hold.unwrap_or(rule.hold),
                hold_is_fixed: hold.is_some(),
                overrides: tuning.overrides.iter().map(Override::from).collect(),
                ..rule.clone()
            })
        });
        tuned.collect()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_window(self.defaults.window, "policy_defaults")?;
        self.remedy.check()?;
        for (name, policy) in &self.named {
            if let Some(kind) = policy.allow.iter().find(|it| it.parse::<ActionKind>().is_err()) {
                let near_miss = suggestion(kind, ActionKind::NAMES.iter().copied());
                let message = format!("{kind:?} is not an action{near_miss}");
                return Err(Invalid::new(format!("policy.{name}.allow"), message));
            }
            check_window(policy.window, &format!("policy.{name}"))?;
            for (rule, tuning) in &policy.rule {
                check_window(tuning.window, &format!("policy.{name}.rule.{rule}"))?;
                for (index, each) in tuning.overrides.iter().enumerate() {
                    let key = format!("policy.{name}.rule.{rule}.override[{index}]");
                    let selects = each.topic.is_some() || each.group.is_some();
                    require(selects, &key, "needs a topic or a group to apply to")?;
                    check_window(each.window, &key)?;
                }
            }
            let is_bounded = (1..=60_000).contains(&policy.max_time.as_millis());
            require(is_bounded, &format!("policy.{name}.max_time"), "must be from 1ms to 1m")?;
            if let Some(pins) = policy.pinned_digests() {
                let is_digest = |pin: &String| {
                    pin.len() == 71 && pin[7..].bytes().all(|b| b.is_ascii_hexdigit())
                };
                let message =
                    "must be the 64 hex digits that `sha256sum` prints, or a list of such digests";
                let is_valid = !pins.is_empty() && pins.iter().all(is_digest);
                require(is_valid, &format!("policy.{name}.sha256"), message)?;
            }
        }
        Ok(())
    }
}

impl Policy {
    pub fn allowed_kinds(&self) -> impl Iterator<Item = ActionKind> {
        self.allow.iter().filter_map(|name| name.parse().ok())
    }

    /// In the form of [`crate::files::digest`].
    pub fn pinned_digests(&self) -> Option<Vec<String>> {
        let written = match self.sha256.as_ref()? {
            Pin::One(digest) => std::slice::from_ref(digest),
            Pin::Several(digests) => digests,
        };
        let digest =
            |text: &String| format!("sha256:{}", text.trim_start_matches("sha256:").to_lowercase());
        Some(written.iter().map(digest).collect())
    }

    /// The paths in `settings.files`, which may have wildcards.
    pub fn file_patterns(&self) -> Vec<PathBuf> {
        let listed =
            self.settings.get("files").and_then(toml::Value::as_array).into_iter().flatten();
        listed
            .filter_map(toml::Value::as_str)
            .map(|pattern| self.files_folder.join(pattern))
            .collect()
    }
}

fn check_window(window: Option<Duration>, section: &str) -> Result<(), Invalid> {
    let allowed = window.is_none_or(|window| Rule::WINDOWS.contains(&window));
    require(allowed, &format!("{section}.window"), "must be from 1s to 7d")
}
