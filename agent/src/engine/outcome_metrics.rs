//! A round's outcome, as series.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::Outcome;
use crate::{
    model::{Mode, Severity},
    series::{Kind, Labels, Metric, Reading},
};

static METRICS: LazyLock<[Arc<Metric>; 7]> = LazyLock::new(|| {
    let help = "0 ok, 1 warning, 2 critical, 3 unknown.";
    let health = Metric::own("brokerguard.health", Kind::Gauge, "", help);
    let help = "Findings firing, by `policy`, `rule` and `severity`. Those of a policy in shadow do not count.";
    let finding = Metric::own("brokerguard.finding", Kind::Level, "{finding}", help);
    let help = "Findings past the limit of their `policy`, which are not shown or sent.";
    let dropped = Metric::own("brokerguard.finding.dropped", Kind::Level, "{finding}", help);
    let help = "Rules that could not judge everything in the last round, by `policy`.";
    let undecided = Metric::own("brokerguard.undecided", Kind::Level, "{rule}", help);
    let help = "Actions, by `policy`, `kind` and `state`.";
    let action = Metric::own("brokerguard.action", Kind::Level, "{action}", help);
    let help = "Series held in memory.";
    let series = Metric::own("brokerguard.series.count", Kind::Level, "{series}", help);
    let help = "Findings firing, by `rule`, `severity` and the `broker` that they are about: the one that a finding names, or else this node. Findings about a consumer group do not count.";
    let by_broker = Metric::own("brokerguard.finding.by_broker", Kind::Level, "{finding}", help);
    [health, finding, dropped, undecided, action, series, by_broker]
});

pub(super) fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

pub(super) fn readings(
    outcome: &Outcome,
    series_held: usize,
    node_id: Option<i32>,
) -> [Reading; 7] {
    let [health, finding, dropped, undecided, action, series, by_broker] = &*METRICS;
    let undecided_rules = outcome.verdicts.iter().map(|verdict| {
        let rules = verdict.rules.iter();
        let open = rules.filter(|rule| verdict.undecided.iter().any(|each| each.rule == rule.name));
        (Labels::new([("policy", verdict.policy.clone())]), open.count() as f64)
    });
    let dropped_findings = outcome.verdicts.iter().map(|verdict| {
        let count = outcome.dropped_alerts.get(&verdict.policy).copied().unwrap_or_default();
        (Labels::new([("policy", verdict.policy.clone())]), count as f64)
    });
    let mut actions = BTreeMap::new();
    for each in &outcome.actions {
        let state = each.state.to_string();
        let labels = [("policy", &*each.policy), ("kind", &each.kind), ("state", &state)];
        *actions.entry(Labels::new(labels)).or_default() += 1.0;
    }
    [
        Reading::single(health, f64::from(outcome.health as u8)),
        Reading::complete(finding, findings(outcome)),
        Reading::complete(dropped, dropped_findings),
        Reading::complete(undecided, undecided_rules),
        Reading::complete(action, actions),
        Reading::single(series, series_held as f64),
        Reading::complete(by_broker, findings_by_broker(outcome, node_id)),
    ]
}

fn findings_by_broker(outcome: &Outcome, node_id: Option<i32>) -> BTreeMap<Labels, f64> {
    let own_id = node_id.map(|id| id.to_string());
    let mut counts = BTreeMap::new();
    for alert in outcome.alerts.iter().filter(|it| it.is_live() && it.labels.get("group").is_none())
    {
        let Some(broker) = alert.labels.get("broker").or(own_id.as_deref()) else { continue };
        let severity = alert.severity.to_string();
        let labels = [("broker", broker), ("rule", &alert.rule), ("severity", &severity)];
        *counts.entry(Labels::new(labels)).or_default() += 1.0;
    }
    counts
}

/// A rule with nothing firing reads 0, so that a backend sees the end at once. One that could not
/// judge reads nothing.
fn findings(outcome: &Outcome) -> BTreeMap<Labels, f64> {
    let labels = |policy: &str, rule: &str, severity: Severity| {
        Labels::new([("policy", policy), ("rule", rule), ("severity", &severity.to_string())])
    };
    let mut counts = BTreeMap::new();
    for verdict in outcome.verdicts.iter().filter(|verdict| verdict.mode > Mode::Shadow) {
        for rule in verdict.rules.iter() {
            if !verdict.is_undecided(&rule.name, &Labels::default()) {
                counts.insert(labels(&verdict.policy, &rule.name, rule.severity), 0.0);
            }
        }
    }
    for change in outcome.transitions.iter().filter(|change| !change.alert.shadow) {
        counts.insert(labels(&change.alert.policy, &change.alert.rule, change.alert.severity), 0.0);
    }
    for alert in outcome.alerts.iter().filter(|alert| alert.is_live()) {
        *counts.entry(labels(&alert.policy, &alert.rule, alert.severity)).or_default() += 1.0;
    }
    counts
}
