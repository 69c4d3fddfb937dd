//! The nodes that have no input of their own. A host with `[cluster]` has recorded their findings.

use std::collections::BTreeMap;

use super::{survey::Survey, words};
use crate::{
    cluster::NODE_LABEL,
    model::{Event, EventKind},
    series::Labels,
};

/// By the name of the node, as if each had recorded its own findings.
pub(super) fn findings(surveys: &[Survey]) -> BTreeMap<String, Vec<Event>> {
    let mut all = BTreeMap::new();
    for survey in surveys {
        for (node, events) in seen_by(&survey.events) {
            if surveys.iter().all(|it| it.name != node) {
                all.entry(node.to_owned()).or_insert(events);
            }
        }
    }
    all
}

pub(super) fn note<'a>(nodes: impl Iterator<Item = &'a String>) -> Option<String> {
    let nodes = Some(words::names(nodes)).filter(|nodes| !nodes.is_empty())?;
    Some(format!(
        "Of {nodes}, the report has only the findings that another agent saw. \
         For their plots and their other events, add their recordings."
    ))
}

/// An agent sees no end while it is stopped. After a start, it states again what still fires.
fn seen_by(events: &[Event]) -> BTreeMap<&str, Vec<Event>> {
    let mut nodes = BTreeMap::<&str, Vec<Event>>::new();
    let mut open = BTreeMap::<_, (&str, &Event)>::new();
    for event in events {
        if matches!(event.kind, EventKind::AgentStart | EventKind::AgentStop) {
            for (node, last) in std::mem::take(&mut open).into_values() {
                let labels = last.labels.iter().map(|(key, value)| (&**key, &**value));
                let labels = Labels::new(labels.chain([("state", "withdrawn")]));
                let end = Event {
                    at: event.at,
                    kind: EventKind::Finding,
                    labels,
                    text: last.text.clone(),
                };
                nodes.entry(node).or_default().push(end);
            }
        }
        let (EventKind::PeerFinding, Some(node)) = (event.kind, event.labels.get(NODE_LABEL))
        else {
            continue;
        };
        let identity = event.labels.iter().filter(|(key, _)| {
            [NODE_LABEL, "policy", "rule"].contains(&&***key) || key.starts_with("label.")
        });
        let identity = Vec::from_iter(identity);
        if event.labels.get("state") == Some("firing") {
            open.insert(identity, (node, event));
        } else {
            open.remove(&identity);
        }
        nodes.entry(node).or_default().push(Event { kind: EventKind::Finding, ..event.clone() });
    }
    nodes
}
