//! Compiles one alerting rule.

use std::time::Duration;

use brokerguard_sdk::Severity;

use super::{
    across_brokers::{self, Meaning},
    file::Body,
    lowering::{Lowering, Surroundings},
    refusal::Refusal,
    scan,
};
use crate::{program::Alert, template};

/// The agent shows no more of a text than this.
const TEXT_BYTES: usize = 2_000;
const CRITICAL: [&str; 10] =
    ["alert", "crit", "critical", "emergency", "error", "fatal", "high", "major", "page", "p1"];
const INFO: [&str; 3] = ["info", "informational", "none"];

/// Each warning completes a sentence that begins with the rule's name.
pub(super) fn compile(
    name: &str,
    body: &Body,
    surroundings: &Surroundings,
) -> Result<(Alert, Vec<String>), Refusal> {
    let mut lowering = Lowering::new(surroundings);
    let expression = lowering.alert(&body.expression)?;
    let mut warnings = lowering.warnings;
    let selectors = expression.selectors();
    let history = selectors.iter().map(|selector| selector.history()).max().unwrap_or_default();
    scan::time(&history.as_secs().to_string())?;

    let mut labels = body.labels.clone();
    let mut severity = severity(&labels.remove("severity").unwrap_or_default());
    for (key, text) in &body.labels {
        if let Some(action) = template::unsupported(text) {
            return Err(Refusal::Unsupported(format!("{action} in a label")));
        } else if template::uses_value(text) {
            return Err(Refusal::ValueInLabel(key.clone()));
        }
    }
    if body.labels.get("severity").is_some_and(|text| text.contains("{{")) {
        return Err(Refusal::Unsupported("a template as the severity".into()));
    }
    match across_brokers::meaning(&expression) {
        Meaning::Same => {}
        Meaning::Narrower => warnings.push(
            "combines series across brokers, but here it sees only this node. If that is what you want, add `by (instance)`.".into(),
        ),
        Meaning::Misleading => {
            severity = Severity::Info;
            warnings.push(format!(
                "only makes sense across brokers, and may fire on a healthy node. So its severity is info, which notifies nobody. Keep it in Prometheus, or set policy.rules.rule.{name}.severity."
            ));
        }
    }

    let annotation = |keys: &[&str]| {
        keys.iter().find_map(|key| body.annotations.get(*key)).map(|it| one_line(it))
    };
    let (summary, advice) =
        match (annotation(&["summary", "title"]), annotation(&["description", "message"])) {
            (Some(summary), advice) => (summary, advice.unwrap_or_default()),
            (None, description) => {
                (description.unwrap_or(format!("{name} is at {{{{ $value }}}}")), String::new())
            }
        };
    if let Some(action) = template::unsupported(&summary).or(template::unsupported(&advice)) {
        warnings.push(format!(
            "has {action} in an annotation. That is not supported here, so it is shown as it is."
        ));
    }
    let time = |text: &Option<String>| text.as_deref().map_or(Ok(Duration::ZERO), scan::time);
    let alert = Alert {
        history,
        hold: time(&body.hold)?,
        keep_firing: time(&body.keep_firing)?,
        severity,
        is_about_groups: !selectors.is_empty() && selectors.iter().all(|it| it.is_of_groups()),
        runbook: annotation(&["runbook_url", "runbook"])
            .filter(|link| !link.contains("{{"))
            .unwrap_or_default(),
        labels: labels.into_iter().collect(),
        summary,
        advice,
        expression,
    };
    Ok((alert, warnings))
}

fn severity(label: &str) -> Severity {
    match &*label.trim().to_lowercase() {
        word if CRITICAL.contains(&word) => Severity::Critical,
        word if INFO.contains(&word) => Severity::Info,
        _ => Severity::Warning,
    }
}

/// The agent would spell out each line break.
fn one_line(text: &str) -> String {
    let mut line = Vec::from_iter(text.split_whitespace()).join(" ");
    if line.len() > TEXT_BYTES {
        line.truncate(line.floor_char_boundary(TEXT_BYTES));
        let open = line.rfind("{{").filter(|&start| !line[start..].contains("}}"));
        line.truncate(open.unwrap_or(line.len()));
    }
    line
}
