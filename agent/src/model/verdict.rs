use std::{borrow::Cow, collections::BTreeSet, ops::RangeInclusive, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{ActionKind, Glob, Requests};
use crate::series::{Labels, Reading};

/// One evaluation of one policy: everything that holds now, and everything it wants now.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub policy: Arc<str>,
    pub mode: Mode,
    /// The enabled rules, as the operator tuned them.
    pub rules: Arc<[Rule]>,
    pub findings: Vec<Finding>,
    pub undecided: Vec<Undecided>,
    /// The rules and labels of findings that end without being resolved.
    pub withdrawn: BTreeSet<(Arc<str>, Labels)>,
    pub wishes: Vec<Wish>,
    pub series: Vec<Reading>,
    pub requests: Requests,
}

impl Verdict {
    /// Whether leaving this finding or wish out says nothing about it.
    pub fn is_undecided(&self, rule: &str, labels: &Labels) -> bool {
        self.undecided.iter().any(|each| &*each.rule == rule && labels.includes(&each.labels))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Off,
    /// Evaluated and shown, but it notifies nobody and does not count towards health.
    Shadow,
    #[default]
    Observe,
    Enforce,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[derive(Display)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: Arc<str>,
    pub summary: String,
    pub severity: Severity,
    /// The operator set the severity, so a finding's own no longer counts.
    pub severity_is_fixed: bool,
    /// The history that it is judged on.
    pub window: Duration,
    /// How long a finding must last before it fires, and be gone before it resolves.
    pub hold: Duration,
    /// How long a finding must be gone, in place of the hold. It yields to the operator's hold.
    pub keep_firing: Option<Duration>,
    /// The operator set the hold, so no finding skips it.
    pub hold_is_fixed: bool,
    pub owner: Owner,
    pub muting: Muting,
    /// Where to read what to do about its findings.
    pub runbook: Option<String>,
    /// The first that matches a finding applies to it.
    pub overrides: Vec<Override>,
}

/// Whose a rule's findings are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Owner {
    #[default]
    Platform,
    /// The team that owns the topic or group.
    Application,
}

/// How far the maintenance of a broker mutes a rule's findings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Muting {
    /// On that broker's own agent.
    #[default]
    Agent,
    /// On every agent: they say no more than that the broker is away.
    Fleet,
    Never,
}

/// The operator's tuning of a rule for some topics or groups.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    /// The key of a label, and a glob that its value must match.
    pub globs: Vec<(&'static str, Glob)>,
    pub enabled: bool,
    pub severity: Option<Severity>,
    pub window: Option<Duration>,
    pub hold: Option<Duration>,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];
}

impl Rule {
    pub const WINDOWS: RangeInclusive<Duration> =
        Duration::from_secs(1)..=Duration::from_secs(7 * 86_400);

    pub fn new(name: impl Into<Arc<str>>, severity: Severity) -> Self {
        Self {
            name: name.into(),
            summary: String::new(),
            severity,
            severity_is_fixed: false,
            window: Duration::from_secs(5 * 60),
            hold: Duration::from_secs(30),
            keep_firing: None,
            hold_is_fixed: false,
            owner: Owner::Platform,
            muting: Muting::Agent,
            runbook: None,
            overrides: Vec::new(),
        }
    }

    /// The rule as it applies to findings with these labels; `None` if it is off for them.
    pub fn for_labels(&self, labels: &Labels) -> Option<Cow<'_, Self>> {
        let matches =
            |(key, glob): &(&str, Glob)| labels.get(key).is_some_and(|value| glob.matches(value));
        let Some(tuned) = self.overrides.iter().find(|each| each.globs.iter().all(matches)) else {
            return Some(Cow::Borrowed(self));
        };
        tuned.enabled.then(|| {
            Cow::Owned(Self {
                name: self.name.clone(),
                summary: self.summary.clone(),
                severity: tuned.severity.unwrap_or(self.severity),
                severity_is_fixed: tuned.severity.is_some() || self.severity_is_fixed,
                window: tuned.window.unwrap_or(self.window),
                hold: tuned.hold.unwrap_or(self.hold),
                keep_firing: self.keep_firing,
                hold_is_fixed: tuned.hold.is_some() || self.hold_is_fixed,
                owner: self.owner,
                muting: self.muting,
                runbook: self.runbook.clone(),
                overrides: Vec::new(),
            })
        })
    }

    /// How long a firing finding must be gone before it resolves.
    pub fn time_to_resolve(&self) -> Duration {
        self.keep_firing.filter(|_| !self.hold_is_fixed).unwrap_or(self.hold)
    }

    pub fn longest_window(&self) -> Duration {
        self.overrides.iter().filter_map(|each| each.window).fold(self.window, Duration::max)
    }
}

/// Its rule and labels identify it from one evaluation to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    pub rule: Arc<str>,
    pub labels: Labels,
    /// It replaces the rule's severity.
    pub severity: Option<Severity>,
    pub cause: Option<String>,
    pub summary: String,
    pub advice: String,
    /// It replaces the rule's muting.
    pub muting: Option<Muting>,
    /// It notifies nobody, whatever the mode of its policy.
    pub shadow: bool,
    /// It fires at once, unless the operator has set a hold.
    pub skips_hold: bool,
}

/// Covers every finding and wish of the rule that has these labels; with none, the whole rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undecided {
    pub rule: Arc<str>,
    pub labels: Labels,
    pub reason: String,
}

/// A goal that a policy wants reached. The host decides whether anything is done.
#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
    pub rule: Arc<str>,
    pub kind: ActionKind,
    pub target: Labels,
    pub value: Option<f64>,
    pub reason: String,
    /// What a hook gets on its standard input.
    pub data: Labels,
}

impl Wish {
    pub fn new(rule: Arc<str>, kind: ActionKind, target: Labels) -> Self {
        Self { rule, kind, target, value: None, reason: String::new(), data: Labels::default() }
    }
}
