//! What `doctor` found. This is also its `--json`.

use serde::Serialize;

use crate::{
    cli::host::wrapped,
    engine::{EXPIRY_NOTICE, Health},
    model::Certificate,
    series::Timestamp,
};

#[derive(Serialize)]
pub(super) struct Report {
    pub verdict: Health,
    items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Item {
    pub link: Link,
    pub level: Level,
    /// Unless it is a pass: the cause, then the fix.
    pub text: String,
    pub commands: Vec<String>,
}

/// In the order shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Link {
    Jmx,
    JmxAudit,
    Kafka,
    Acls,
    LogDirs,
    Collector,
    Notifiers,
    Plugins,
    Files,
    State,
    Agent,
    Features,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Pass,
    /// It could not be checked.
    Skip,
    /// A feature that this set-up does without.
    Off,
    Warn,
    Fail,
}

impl Link {
    pub(super) fn pass(self, text: impl ToString) -> Item {
        self.item(Level::Pass, text)
    }

    pub(super) fn skip(self, text: impl ToString) -> Item {
        self.item(Level::Skip, text)
    }

    pub(super) fn off(self, text: impl ToString) -> Item {
        self.item(Level::Off, text)
    }

    pub(super) fn warn(self, text: impl ToString) -> Item {
        self.item(Level::Warn, text)
    }

    pub(super) fn fail(self, text: impl ToString) -> Item {
        self.item(Level::Fail, text)
    }

    pub(super) fn expiring(self, certificates: &[Certificate], now: Timestamp) -> Vec<Item> {
        let soon = certificates.iter().filter(|it| it.expires.since(now) <= EXPIRY_NOTICE);
        let item = |Certificate { name, expires }: &Certificate| match *expires <= now {
            true => self.fail(format!("{name} expired at {expires}; renew it")),
            false => self.warn(format!("{name} expires at {expires}; renew it")),
        };
        soon.map(item).collect()
    }

    fn item(self, level: Level, text: impl ToString) -> Item {
        Item { link: self, level, text: text.to_string(), commands: Vec::new() }
    }
}

impl Report {
    pub(super) fn new(mut items: Vec<Item>) -> Self {
        items.sort_by_key(|item| item.link);
        let has = |level| items.iter().any(|item| item.level == level);
        let verdict = match () {
            () if has(Level::Fail) => Health::Critical,
            () if has(Level::Warn) => Health::Warning,
            () => Health::Ok,
        };
        Self { verdict, items }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Item { link, level, text, commands } in &self.items {
            let level = match level {
                Level::Warn | Level::Fail => name(level).to_uppercase(),
                _ => name(level),
            };
            lines.extend(wrapped(text, &format!("{level:<5} {:<10} ", name(link))));
            lines.extend(commands.iter().map(|command| format!("    {command}")));
        }
        let tally = [
            (Level::Pass, "passed"),
            (Level::Fail, "failed"),
            (Level::Warn, "to look at"),
            (Level::Skip, "not checked"),
        ];
        let tally = tally.into_iter().filter_map(|(level, word)| {
            let count = self.items.iter().filter(|item| item.level == level).count();
            (count > 0).then(|| format!("{count} {word}"))
        });
        let verdict = self.verdict.to_string().to_uppercase();
        lines.extend([String::new(), format!("{verdict}: {}", Vec::from_iter(tally).join(", "))]);
        lines
    }
}

/// As the JSON has it.
fn name(word: &impl Serialize) -> String {
    serde_json::to_string(word).unwrap_or_default().replace('"', "")
}
