//! The manual's entry for each built-in rule. The binary carries them, so every host has them.

use include_dir::{Dir, include_dir};

static PAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../docs/policies");

pub struct Entry {
    pub rule: &'static str,
    /// The name of its file.
    page: &'static str,
    /// Markdown, without the heading.
    pub text: &'static str,
}

impl Entry {
    /// Relative to the folder `docs`.
    pub fn place_in_manual(&self) -> String {
        format!("policies/{}#{}", self.page, self.rule)
    }
}

pub fn entries() -> impl Iterator<Item = Entry> {
    PAGES.files().flat_map(|file| {
        let page = file.path().to_str().unwrap_or_default();
        let sections = file.contents_utf8().unwrap_or_default().split("\n## ").skip(1);
        sections.filter_map(move |section| {
            let (rule, text) = section.split_once('\n')?;
            // Any other heading starts with a capital.
            rule.starts_with(char::is_lowercase).then(|| Entry { rule, page, text: text.trim() })
        })
    })
}

/// The entry that a rule's `runbook` points to, as in `docs/policies/agent.md#blind`.
pub fn at(path: &str) -> Option<Entry> {
    let (page, rule) = path.strip_prefix("docs/policies/")?.split_once('#')?;
    entries().find(|entry| entry.page == page && entry.rule == rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_one_section_of_its_page() {
        let entry = at("docs/policies/replica-health.md#broker-down").unwrap();
        assert!(entry.text.contains("`recovering`") && !entry.text.contains("## "));
        assert!(at("docs/policies/capacity.md#broker-down").is_none());
        assert!(at("docs/policies/capacity.md#Settings").is_none());
    }
}
