//! What `doctor` found. This is also its `--json`.

use serde::Serialize;

use crate::{cli::host::wrapped, engine::Health, model::Certificate, series::Timestamp};

#[derive(Serialize)]
pub(super) struct DoctorReport {
    pub verdict: Health,
    items: Vec<CheckResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct CheckResult {
    pub link: Component,
    pub level: Level,
    /// Unless the check passed, this gives the cause and then the fix.
    pub text: String,
    pub commands: Vec<String>,
}

/// The part of the setup that was checked. The variants are in the order shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Component {
    Jmx,
    JmxAudit,
    Kafka,
    Acls,
    Cluster,
    Limits,
    LogDirs,
    Collector,
    Notifiers,
    Plugins,
    Files,
    State,
    Agent,
    Features,
}

/// The variants are in rising order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Level {
    Pass,
    /// A feature is turned off.
    Off,
    /// It is worth knowing, but may be intended.
    Note,
    /// It could not be checked.
    Skip,
    Warn,
    Fail,
}

impl Component {
    pub(super) fn pass(self, text: impl ToString) -> CheckResult {
        self.item(Level::Pass, text)
    }

    pub(super) fn skip(self, text: impl ToString) -> CheckResult {
        self.item(Level::Skip, text)
    }

    pub(super) fn off(self, text: impl ToString) -> CheckResult {
        self.item(Level::Off, text)
    }

    pub(super) fn note(self, text: impl ToString) -> CheckResult {
        self.item(Level::Note, text)
    }

    pub(super) fn warn(self, text: impl ToString) -> CheckResult {
        self.item(Level::Warn, text)
    }

    pub(super) fn fail(self, text: impl ToString) -> CheckResult {
        self.item(Level::Fail, text)
    }

    pub(super) fn expiring(self, certificates: &[Certificate], now: Timestamp) -> Vec<CheckResult> {
        let due = certificates.iter().filter(|it| it.needs_renewal(now));
        let items = due.map(|Certificate { name, expires, .. }| {
            if *expires <= now.to_wall() {
                return self.fail(format!("{name} expired at {expires}; renew it"));
            }
            self.warn(format!("{name} expires at {expires}; renew it"))
        });
        items.collect()
    }

    fn item(self, level: Level, text: impl ToString) -> CheckResult {
        CheckResult { link: self, level, text: text.to_string(), commands: Vec::new() }
    }
}

impl DoctorReport {
    pub(super) fn new(mut items: Vec<CheckResult>) -> Self {
        items.sort_by_key(|item| item.link);
        let verdict = match items.iter().map(|item| item.level).max() {
            Some(Level::Fail) => Health::Critical,
            Some(Level::Warn) => Health::Warning,
            Some(Level::Skip) => Health::Unknown,
            Some(Level::Pass | Level::Off | Level::Note) | None => Health::Ok,
        };
        Self { verdict, items }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for CheckResult { link, level, text, commands } in &self.items {
            let level = match level {
                Level::Warn | Level::Fail => level.to_string().to_uppercase(),
                _ => level.to_string(),
            };
            lines.extend(wrapped(text, &format!("{level:<5} {link:<10} ")));
            lines.extend(commands.iter().map(|command| format!("    {command}")));
        }
        let counts = [
            (Level::Pass, "passed"),
            (Level::Fail, "failed"),
            (Level::Warn, "with a warning"),
            (Level::Note, "with a note"),
            (Level::Skip, "not checked"),
        ];
        let counts = counts.into_iter().filter_map(|(level, word)| {
            let count = self.items.iter().filter(|item| item.level == level).count();
            (count > 0).then(|| format!("{count} {word}"))
        });
        let verdict = self.verdict.to_string().to_uppercase();
        lines.extend([String::new(), format!("{verdict}: {}", Vec::from_iter(counts).join(", "))]);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_not_checked_is_not_ok() {
        let verdict = |item| DoctorReport::new(vec![Component::Jmx.pass(""), item]).verdict;
        assert_eq!(verdict(Component::Features.off("")), Health::Ok);
        assert_eq!(verdict(Component::JmxAudit.skip("")), Health::Unknown);
    }
}
