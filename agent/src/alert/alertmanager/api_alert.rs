//! One alert, in Alertmanager's terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    alert::{
        reporter::{Reporter, Runbook},
        routing::Routed,
    },
    model::{Alert, AlertState, Muting, NodeFinding, Severity},
};

pub(in crate::alert) type LabelMap = BTreeMap<String, String>;

/// The label that marks what one broker's absence causes, and its values.
pub(super) const ABSENCE: &str = "absence";
pub(super) const REPORT: &str = "report";
pub(super) const PAGE: &str = "page";
/// The label that separates one occurrence of a fault from the next. If a silence hid the end of the
/// last, Alertmanager would take the same labels for an alert that it has already sent.
pub(super) const EPISODE: &str = "episode";
/// The label of a page that the absent broker's own agent began. No better report can follow, so
/// Alertmanager need not wait for one.
pub(super) const FIRST_HAND: &str = "first_hand";
pub(super) const CLUSTER_NAME: &str = "cluster_name";
/// The label of what a healthy broker shows while another is away or slow.
const SYMPTOM_OF: &str = "symptom_of";
/// Beside those that the sandbox refuses, a plugin's label must not pass for one of these.
const OWN_LABELS: [&str; 8] =
    [ABSENCE, CLUSTER_NAME, "drill", EPISODE, FIRST_HAND, "instance", "node", SYMPTOM_OF];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::alert) struct ApiAlert {
    pub labels: LabelMap,
    pub annotations: LabelMap,
    /// Only an alert that Alertmanager lists has this.
    #[serde(default, skip_serializing)]
    pub status: Value,
    /// Only this agent's own alerts have an identity and a severity.
    #[serde(default)]
    pub identity: String,
    #[serde(default)]
    pub severity: Severity,
}

impl ApiAlert {
    /// The cause is an annotation, so that a new cause is not a new alert.
    pub(in crate::alert) fn new(&Routed { team, alert }: &Routed, reporter: &Reporter) -> Self {
        let finding = NodeFinding { node: reporter.node, alert };
        // A silence covers every report, so a finding that is never muted cannot be one.
        let is_report = match alert.muting {
            Muting::Fleet => true,
            Muting::Agent => {
                alert.severity == Severity::Critical && finding.blamed_broker().is_some()
            }
            Muting::Never => false,
        };
        let theirs = alert.labels.iter().map(|(key, value)| (label_name(key), value.to_string()));
        let ours = pairs([
            ("alertname", Some(alert.rule.to_string())),
            ("policy", Some(alert.policy.to_string())),
            ("rule", Some(alert.rule.to_string())),
            ("severity", Some(alert.severity.to_string())),
            ("team", Some(team.into())),
            ("cluster", Some(reporter.cluster.clone())),
            (CLUSTER_NAME, reporter.site.cluster_name.clone()),
            ("node", reporter.node.map(|id| id.to_string())),
            ("instance", Some(reporter.host.clone())),
            (EPISODE, alert.fired_at.map(|at| at.to_string())),
            (ABSENCE, is_report.then(|| REPORT.into())),
            (SYMPTOM_OF, finding.is_symptom_of_a_peer().then(|| "peer".into())),
        ]);
        let runbook = match reporter.runbook(alert) {
            Some(Runbook::Link(url)) => ("runbook_url", Some(url.into())),
            Some(Runbook::Text(words)) => ("runbook", Some(words)),
            None => ("runbook", None),
        };
        let annotations = pairs([
            ("summary", Some(alert.summary.clone())),
            ("description", Some(alert.advice.clone())),
            ("cause", alert.cause.clone()),
            runbook,
            ("since", Some(alert.since.to_string())),
            ("rank", Some(alert.rank.to_string())),
            ("reported_by", Some(format!("{}/{} at {reporter}", alert.policy, alert.rule))),
        ]);
        Self {
            labels: theirs.chain(ours).collect(),
            annotations,
            status: Value::Null,
            identity: alert.identity(),
            severity: alert.severity,
        }
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn is_report(&self) -> bool {
        self.label(ABSENCE) == Some(REPORT)
    }

    pub(super) fn is_page(&self) -> bool {
        self.label(ABSENCE) == Some(PAGE)
    }

    /// Alertmanager knows only one kind of end, so the text must say when it is not a recovery.
    pub(super) fn end(&mut self, latest: Option<&Alert>) {
        let (outcome, preface) = match latest {
            Some(alert) if alert.state == AlertState::Resolved => ("resolved", String::new()),
            Some(alert) if alert.should_notify() => {
                ("superseded", format!("Not fixed, and now {}: ", alert.severity))
            }
            _ => ("withdrawn", "No longer watched, and may not be fixed: ".into()),
        };
        self.annotations.insert("outcome".into(), outcome.into());
        self.annotations.entry("summary".into()).or_default().insert_str(0, &preface);
    }
}

/// Alertmanager refuses an alert if the name of a label has any other character.
fn label_name(key: &str) -> String {
    let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if OWN_LABELS.contains(&name.as_str()) || !name.starts_with(char::is_alphabetic) {
        return format!("label_{name}");
    }
    name
}

fn pairs<const N: usize>(all: [(&str, Option<String>); N]) -> LabelMap {
    let given = all.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    given.filter(|(_, value)| !value.is_empty()).collect()
}
