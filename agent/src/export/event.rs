//! Things that happened, as OTLP log events.

use std::collections::BTreeMap;

use opentelemetry::logs::Severity as Level;

use crate::{
    model::{ActionChange, Severity, Transition},
    series::{Labels, Timestamp},
};

pub(super) struct Event {
    pub name: &'static str,
    pub at: Timestamp,
    pub level: Level,
    pub body: String,
    pub attributes: BTreeMap<String, String>,
}

impl From<&Transition> for Event {
    fn from(Transition { at, alert }: &Transition) -> Self {
        let own = [
            ("policy", Some(alert.policy.to_string())),
            ("rule", Some(alert.rule.to_string())),
            ("severity", Some(alert.severity.to_string())),
            ("state", Some(alert.state.to_string())),
            ("since", Some(alert.since.to_string())),
            ("shadow", Some(alert.shadow.to_string())),
            ("cause", alert.cause.clone()),
            ("advice", Some(alert.advice.clone()).filter(|advice| !advice.is_empty())),
        ];
        let level = match alert.severity {
            Severity::Critical if alert.is_live() => Level::Error,
            Severity::Warning if alert.is_live() => Level::Warn,
            _ => Level::Info,
        };
        Self {
            name: "brokerguard.finding",
            at: *at,
            level,
            body: alert.summary.clone(),
            attributes: attributes(&own, &alert.labels),
        }
    }
}

impl From<&ActionChange> for Event {
    fn from(change: &ActionChange) -> Self {
        let action = &change.action;
        let own = [
            ("id", Some(action.id.clone())),
            ("policy", Some(action.policy.to_string())),
            ("rule", Some(action.rule.to_string())),
            ("kind", Some(action.kind.to_string())),
            ("state", Some(change.state())),
            ("value", action.value.map(|value| value.to_string())),
            ("obstacle", action.obstacle.clone()),
        ];
        Self {
            name: "brokerguard.action",
            at: change.at,
            level: Level::Info,
            body: action.reason.clone(),
            attributes: attributes(&own, &action.target),
        }
    }
}

/// A plugin's label must not pass for one of the host's attributes.
fn attributes(own: &[(&str, Option<String>)], labels: &Labels) -> BTreeMap<String, String> {
    let labels = labels.iter().map(|(key, value)| {
        let prefix = if own.iter().any(|(taken, _)| **taken == **key) { "label." } else { "" };
        (format!("{prefix}{key}"), value.to_string())
    });
    labels
        .chain(own.iter().filter_map(|(key, value)| Some((key.to_string(), value.clone()?))))
        .collect()
}
