//! Gives each alert a rule name of its own. The operator's tuning and the alerts go by that name.

use std::collections::{BTreeMap, BTreeSet};

use crate::{REFUSED, program::Entry};

/// The agent takes letters, digits, `-` and `_`. This leaves room for a number.
pub(super) fn of_alert(alert: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let prefix =
        if alert.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "alert-" };
    prefix.chars().chain(alert.chars().map(allowed)).take(60).collect()
}

/// Prometheus allows one name for several rules, so a repeated name gets a number. A rule that is
/// running keeps its name. Returns the warnings.
pub(super) fn assign(entries: &mut [Entry], previous: &[Entry]) -> Vec<String> {
    let earlier = BTreeMap::from_iter(previous.iter().map(|it| (place(it), &it.name)));
    let kept = Vec::from_iter(entries.iter().map(|entry| earlier.get(&place(entry)).copied()));
    let mut taken = BTreeSet::from_iter(kept.iter().flatten().map(|&name| name.clone()));
    taken.insert(REFUSED.into());
    for (entry, kept) in entries.iter_mut().zip(kept) {
        let written = &entry.written_as.0;
        let numbered = (2..).map(|number| format!("{written}-{number}"));
        let mut names = [written.clone()].into_iter().chain(numbered);
        let name = kept.cloned().or_else(|| names.find(|name| !taken.contains(name)));
        entry.name = name.unwrap_or_default();
        taken.insert(entry.name.clone());
    }
    repeats_across_files(entries)
}

fn place(entry: &Entry) -> (&str, &(String, usize)) {
    (&entry.file, &entry.written_as)
}

fn repeats_across_files(entries: &[Entry]) -> Vec<String> {
    let files = BTreeMap::from_iter(entries.iter().map(|entry| (&entry.name, &entry.file)));
    let warning = |Entry { name, file, written_as: (written, _), .. }: &Entry| {
        let other = files.get(written).filter(|&&other| other != file)?;
        Some(format!(
            "{written} in {file} is called {name}, since {other} has that name too. Rename one, or a restart may swap the two."
        ))
    };
    entries.iter().filter_map(warning).collect()
}
