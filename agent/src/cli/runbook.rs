use anyhow::bail;

use super::Output;
use crate::{model::text::suggestion, runbook};

pub(super) fn run(rule: &str) -> anyhow::Result<()> {
    let Some(entry) = runbook::entries().find(|entry| entry.rule == rule) else {
        let near_miss = suggestion(rule, runbook::entries().map(|entry| entry.rule));
        bail!("no built-in rule is named {rule:?}{near_miss}");
    };
    Ok(Output::default().print(&entry.text, |text| text.lines().map(String::from).collect())?)
}
