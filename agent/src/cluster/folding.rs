//! The findings of all nodes, with one entry for each fault.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::NodeStatus;
use crate::model::{Alert, NodeFinding, Severity, fold_findings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FoldedFinding {
    /// The cause, as the node that knows best states it. It has the highest severity of all that
    /// is folded into it, and it is muted only if all of that is.
    #[serde(flatten)]
    pub alert: Alert,
    /// The node whose words these are.
    pub node_id: i32,
    /// All nodes that have this same finding.
    pub nodes: BTreeSet<i32>,
    /// The other findings that it explains.
    pub symptoms: Vec<Symptom>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symptom {
    pub rule: String,
    pub severity: Severity,
    pub nodes: BTreeSet<i32>,
}

/// The most severe come first.
pub(super) fn fold(nodes: &[NodeStatus]) -> Vec<FoldedFinding> {
    let each =
        nodes.iter().flat_map(|node| node.findings.iter().map(|alert| (node.node_id, alert)));
    let all = Vec::from_iter(each);
    let findings =
        Vec::from_iter(all.iter().map(|&(id, alert)| NodeFinding { node: Some(id), alert }));

    // A fault that each node has for itself, such as a full disk, is also one entry.
    let mut groups: Vec<Vec<(i32, &Alert)>> = Vec::new();
    let mut places = HashMap::new();
    for group in fold_findings(&findings) {
        let Some(&(_, cause)) = group.first().map(|&index| &all[index]) else { continue };
        let place = *places.entry((cause.identity(), &cause.cause)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].extend(group.into_iter().map(|index| all[index]));
    }
    groups.iter().map(|group| folded(group)).collect()
}

fn folded(group: &[(i32, &Alert)]) -> FoldedFinding {
    let (node_id, cause) = group[0];
    let mut folded = FoldedFinding { alert: cause.clone(), node_id, ..FoldedFinding::default() };
    let mut symptoms = BTreeMap::<&str, Symptom>::new();
    for &(id, alert) in group {
        folded.alert.severity = folded.alert.severity.max(alert.severity);
        folded.alert.muted &= alert.muted;
        if (&alert.policy, &alert.rule, &alert.labels)
            == (&cause.policy, &cause.rule, &cause.labels)
        {
            folded.alert.since = folded.alert.since.min(alert.since);
            folded.nodes.insert(id);
            continue;
        }
        let (rule, severity) = (alert.rule.to_string(), alert.severity);
        let symptom = symptoms.entry(&alert.rule).or_insert(Symptom {
            rule,
            severity,
            nodes: BTreeSet::new(),
        });
        symptom.severity = symptom.severity.max(severity);
        symptom.nodes.insert(id);
    }
    folded.symptoms = symptoms.into_values().collect();
    folded.symptoms.sort_by_key(|symptom| std::cmp::Reverse(symptom.severity));
    folded
}
