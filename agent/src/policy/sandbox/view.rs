//! What one policy may see of a round.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

use super::text::find_declared;
use crate::{
    model::{ActionState, Alert, Node, Rule},
    policy::{CallError, Evidence, Input, Manifest, Plugin},
    series::{Labels, Timestamp},
};

#[derive(Default)]
pub(super) struct RoundView {
    pub manifest: Arc<Manifest>,
    enabled_rules: Arc<[Rule]>,
    pub at: Timestamp,
    pub interval: Duration,
    pub node: Node,
    pub alerts: Vec<Alert>,
    pub actions: Vec<ActionState>,
    /// The rule and labels of each alert, and the rule and target of each action.
    pub open: BTreeSet<(Arc<str>, Labels)>,
    /// The plugin kept this in an earlier round.
    pub state: Vec<u8>,
}

impl RoundView {
    pub(super) fn new(plugin: &Plugin, evidence: &Evidence, state: Vec<u8>) -> Self {
        let name = &plugin.manifest.name;
        let alerts = evidence.alerts.iter().filter(|each| each.policy == *name);
        let actions = evidence.actions.iter().filter(|each| each.policy == *name);
        let mut open = BTreeSet::new();
        open.extend(alerts.clone().map(|alert| (alert.rule.clone(), alert.labels.clone())));
        open.extend(actions.clone().map(|action| (action.rule.clone(), action.target.clone())));
        Self {
            manifest: plugin.manifest.clone(),
            enabled_rules: plugin.rules.clone(),
            at: evidence.at,
            interval: evidence.interval,
            node: evidence.node.clone(),
            alerts: alerts.cloned().collect(),
            actions: actions.cloned().collect(),
            open,
            state,
        }
    }

    pub(super) fn is_open(&self, rule: &Arc<str>, labels: &Labels) -> bool {
        self.open.contains(&(rule.clone(), labels.clone()))
    }

    /// Returns `None` if the rule is switched off for these labels.
    pub(super) fn tuned_rule(&self, name: &str, labels: &Labels) -> Option<Cow<'_, Rule>> {
        self.enabled_rules.iter().find(|rule| &*rule.name == name)?.for_labels(labels)
    }

    pub(super) fn declared_input(&self, name: &str) -> Result<&Input, CallError> {
        let inputs = &self.manifest.inputs;
        Ok(&inputs[find_declared("input series", name, inputs.iter().map(|it| &*it.name))?])
    }

    pub(super) fn declared_rule(&self, name: &str) -> Result<Arc<str>, CallError> {
        let rules = &self.manifest.rules;
        Ok(rules[find_declared("rule", name, rules.iter().map(|it| &*it.name))?].name.clone())
    }
}
