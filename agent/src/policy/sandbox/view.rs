//! What one policy may see of a round.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::text::find_declared;
use crate::{
    model::{ActionState, Alert, Node, RequestList, Requests, Rule},
    policy::{CallError, Evidence, Input, Manifest, Plugin},
    series::{Gap, Labels, Store, Timestamp},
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
    /// The plugin asked for these in the round before.
    requested: Requests,
    /// For each of its inputs that is on request, the requests of any policy that were answered.
    answered: BTreeMap<Arc<str>, Vec<Labels>>,
}

impl RoundView {
    pub(super) fn new(
        plugin: &Plugin,
        evidence: &Evidence,
        state: Vec<u8>,
        requested: Requests,
    ) -> Self {
        let name = &plugin.manifest.name;
        let alerts = evidence.alerts.iter().filter(|each| each.policy == *name);
        let actions = evidence.actions.iter().filter(|each| each.policy == *name);
        let mut open = BTreeSet::new();
        open.extend(alerts.clone().map(|alert| (alert.rule.clone(), alert.labels.clone())));
        open.extend(actions.clone().map(|action| (action.rule.clone(), action.target.clone())));
        let answered = plugin.manifest.inputs.iter().filter(|it| it.on_request).map(|input| {
            let reading = evidence.readings.iter().find(|it| it.metric.name == input.name);
            (input.name.clone(), reading.and_then(|it| it.answered.clone()).unwrap_or_default())
        });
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
            requested,
            answered: answered.collect(),
        }
    }

    /// Whether this round tried to read all series of `name` that have these labels.
    pub(super) fn was_read(&self, name: &str, labels: &Labels) -> bool {
        self.answered.get(name).is_none_or(|answered| labels.is_covered_by(answered))
    }

    pub(super) fn gap(&self, name: &str, store: &Store) -> Option<Gap> {
        let Some(answered) = self.answered.get(name) else { return store.gap(name) };
        let failure = if answered.is_empty() { None } else { store.gap(name) };
        if failure.is_some() || self.was_read(name, &Labels::default()) {
            return failure;
        }
        let is_full = answered.len() >= RequestList::MAX_IN_ALL;
        let is_cut = self.requested.get(name).is_some_and(|own| {
            own.is_cut || (is_full && !own.labels.iter().all(|it| it.is_covered_by(answered)))
        });
        Some(if is_cut { Gap::Cut } else { Gap::NotRequested })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::{Kind, Metric, Reading};

    #[test]
    fn a_request_that_other_policies_crowded_out_is_cut() {
        let topic = |number: usize| Labels::new([("topic", number.to_string())]);
        let mut store = Store::default();
        let reading = Reading::complete(&Metric::own("detail", Kind::Gauge, "", ""), []);
        store.record(Timestamp::default(), &reading, Duration::ZERO);
        let gap = |own: usize, answered: usize| {
            let own = RequestList { labels: vec![topic(own)], is_cut: false };
            let view = RoundView {
                requested: [("detail".into(), own)].into(),
                answered: [("detail".into(), (0..answered).map(topic).collect())].into(),
                ..RoundView::default()
            };
            view.gap("detail", &store)
        };
        assert_eq!(gap(50, 50), Some(Gap::Cut));
        assert_eq!([gap(49, 50), gap(50, 49)], [Some(Gap::NotRequested); 2]);
    }
}
