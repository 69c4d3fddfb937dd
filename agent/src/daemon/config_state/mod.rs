//! The config in force, and the parts of its files that were refused.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::Setup;
use crate::{
    config::{
        Config, Error, Result,
        drop_ins::{self, Accepted, RefusedDropIn},
        toml_file::Text,
    },
    model::{AgentFault, AgentRule, Mode, Severity},
    series::Labels,
};

pub(super) struct ConfigState {
    path: PathBuf,
    accepted: Accepted<Setup>,
    /// Why the files were refused as a whole.
    error: Option<Error>,
    /// Drop-ins that have been left out since the start. What they said before is unknown.
    never_read: BTreeSet<PathBuf>,
    /// Drop-ins whose fault only a policy could find.
    rejected: Vec<(Text, Error)>,
    warnings: Vec<String>,
}

impl ConfigState {
    pub(super) fn start(path: &Path, seen: &[Text]) -> Result<Self> {
        Self::first(path.into(), seen, Vec::new())
    }

    /// Starts again without the drop-in that `error` points at, if it points at one.
    pub(super) fn start_without(&mut self, seen: &[Text], error: Error) -> Result<()> {
        let mut drop_ins = self.accepted.texts.iter().skip(1);
        let text = drop_ins.find(|text| text.path == error.file()).ok_or_else(|| error.clone())?;
        let rejected = [&self.rejected[..], &[(text.clone(), error)]].concat();
        *self = Self::first(self.path.clone(), seen, rejected)?;
        Ok(())
    }

    fn first(path: PathBuf, seen: &[Text], rejected: Vec<(Text, Error)>) -> Result<Self> {
        let accepted = accept(seen, &[], &rejected)?;
        let never_read = accepted.refused.iter().map(|each| each.path.clone()).collect();
        let mut state =
            Self { path, accepted, error: None, never_read, rejected, warnings: Vec::new() };
        state.withhold_actions();
        Ok(state)
    }

    pub(super) fn setup(&self) -> &Setup {
        &self.accepted.value
    }

    /// Returns whether the files were accepted, in whole or in part.
    pub(super) fn update(&mut self, seen: &Result<Vec<Text>>) -> bool {
        let seen = seen.as_deref().map_err(Error::clone);
        let accepted = seen.and_then(|seen| accept(seen, &self.accepted.texts, &self.rejected));
        let mut next = match accepted {
            Ok(next) => next,
            Err(error) => {
                self.error = Some(error);
                self.warnings.clear();
                return false;
            }
        };
        let running = &self.accepted.value;
        self.warnings = keep_what_needs_a_restart(&mut next.value.config, &running.config);
        if next.value.export_error.is_some() {
            next.value.destination.clone_from(&running.destination);
        }
        self.never_read.retain(|path| next.refused.iter().any(|each| each.path == *path));
        self.accepted = next;
        self.error = None;
        self.withhold_actions();
        true
    }

    /// Tries again the files that the config names. Returns whether anything changed.
    pub(super) fn retry(&mut self) -> bool {
        let running = &self.accepted.value;
        if running.unusable().next().is_none() {
            return false;
        }
        let Ok(mut next) = Setup::with_usable_parts(running.config.clone()) else { return false };
        if next.unusable().eq(running.unusable()) {
            return false;
        }
        if next.export_error.is_some() {
            next.destination.clone_from(&running.destination);
        }
        self.accepted.value = next;
        true
    }

    pub(super) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn faults(&self) -> Vec<AgentFault> {
        let mut faults = Vec::new();
        if let Some(error) = &self.error {
            let path = self.path.display().to_string();
            let summary = format!("the config in force is the earlier one: {error}");
            let advice = "Correct the file, and check it with `brokerguard validate`. With this file the agent cannot start again.";
            faults.push(fault(&path, Severity::Warning, "not-reloaded", summary, advice));
        }
        faults.extend(self.accepted.refused.iter().map(|each| self.drop_in_fault(each)));

        let Setup { config, route_errors, export_error, destination, .. } = self.setup();
        let advice = "Provide or correct the file or setting that is named. The agent tries again by itself.";
        for invalid in route_errors {
            let summary =
                format!("a receiver of alerts is off: {}", config.origin.error(invalid.clone()));
            faults.push(fault(&invalid.key, Severity::Critical, "route-off", summary, advice));
        }
        if let Some(invalid) = export_error {
            let error = config.origin.error(invalid.clone());
            let (cause, summary) = match destination {
                Some(_) => {
                    ("not-reloaded", format!("export continues with its earlier settings: {error}"))
                }
                None => ("export-off", format!("nothing is exported: {error}")),
            };
            faults.push(fault("otlp", Severity::Warning, cause, summary, advice));
        }
        faults
    }

    fn drop_in_fault(&self, refused: &RefusedDropIn) -> AgentFault {
        let RefusedDropIn { path, error, has_earlier } = refused;
        let (severity, cause, effect) = if self.never_read.contains(path) {
            let effect = "a drop-in is left out, and until it is read no policy acts";
            (Severity::Critical, "left-out", effect)
        } else if *has_earlier {
            (Severity::Warning, "not-reloaded", "the drop-in in force is the earlier one")
        } else {
            (Severity::Warning, "left-out", "a drop-in is left out")
        };
        let advice = "Correct or remove the file, and check it with `brokerguard validate`. The rest of the config is in force.";
        fault(&path.display().to_string(), severity, cause, format!("{effect}: {error}"), advice)
    }

    /// The file that is left out may be the one that forbids an action.
    fn withhold_actions(&mut self) {
        if self.never_read.is_empty() {
            return;
        }
        for policy in self.accepted.value.config.policy.values_mut() {
            policy.mode = policy.mode.min(Some(Mode::Observe));
        }
    }
}

fn accept(seen: &[Text], earlier: &[Text], rejected: &[(Text, Error)]) -> Result<Accepted<Setup>> {
    drop_ins::accept(seen, earlier, |texts| {
        if let Some((_, error)) = rejected.iter().find(|(text, _)| texts.contains(text)) {
            return Err(error.clone());
        }
        Setup::with_usable_parts(Config::parse(texts)?)
    })
}

fn fault(part: &str, severity: Severity, cause: &str, summary: String, advice: &str) -> AgentFault {
    AgentFault {
        rule: AgentRule::ConfigRefused,
        labels: Labels::new([("part", part)]),
        severity,
        cause: Some(cause.into()),
        summary,
        advice: advice.into(),
    }
}

fn keep_what_needs_a_restart(new: &mut Config, running: &Config) -> Vec<String> {
    let fixed = [
        ("state_dir", &mut new.state_dir, &running.state_dir),
        ("socket", &mut new.socket, &running.socket),
    ];
    let mut warnings = Vec::new();
    for (key, new, running) in fixed {
        if new != running {
            new.clone_from(running);
            warnings.push(format!(
                "{key} has changed, which takes effect only when the agent is restarted"
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests;
