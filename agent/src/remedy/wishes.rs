//! What policies wish for, from one round to the next.
//!
//! A wish ends only when evaluations that could see have left it out for its rule's hold.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    agenda::{Agenda, Item, Measures, Want},
    gate,
};
use crate::{
    config::Policies,
    files,
    model::{ActionState, Demand, Mode, Node, Stage, Verdict, Wish, action_kind::RUN_HOOK},
    series::{Labels, Store, Timestamp},
};

/// A policy that is undecided and keeps wishing for new targets would otherwise grow without end.
const MAX_WISHES: usize = 1_000;

#[derive(Debug, Default)]
pub struct Wishes {
    /// Plugins are still being compiled, so a policy that is missing may yet come.
    pub awaits_policies: bool,
    /// These give no verdict, and have not thereby let go.
    pub failed_policies: Vec<Arc<str>>,
    held: BTreeMap<Key, Held>,
}

/// Policy, rule, kind and target.
type Key = (Arc<str>, Arc<str>, Arc<str>, Labels);

#[derive(Debug)]
struct Held {
    wish: Wish,
    stated: Option<Timestamp>,
    gone_since: Option<Timestamp>,
}

impl Wishes {
    /// Takes up the wishes behind an earlier run's actions, so that they end by the same rule.
    pub fn resume(&mut self, wants: Vec<Want>) {
        for Want { policy, rule, kind, target, value, reason, data, .. } in wants {
            let value = value.map(|value| value as f64);
            self.hold(&policy, Wish { rule, kind, target, value, reason, data }, None);
        }
    }

    /// A policy cannot let go of an earlier run's action while it is shown as not yet back in force.
    pub fn note_shown(&mut self, actions: &[ActionState]) {
        let returning =
            actions.iter().filter(|it| it.state == Stage::Proposed && it.expires.is_some());
        for ActionState { policy, rule, kind, target, .. } in returning.cloned() {
            let held = self.held.get_mut(&(policy, rule, kind, target));
            held.filter(|held| held.stated.is_none())
                .into_iter()
                .for_each(|held| held.gone_since = None);
        }
    }

    pub fn demand(&self) -> Option<Demand> {
        Some(Measures::demand(self.held.values().map(|held| &*held.wish.kind)))
            .filter(|demand| !demand.series.is_empty())
    }

    /// `verdicts` has one entry for every policy in force.
    pub fn advance(
        &mut self,
        verdicts: &[Verdict],
        policies: &Policies,
        node: &Node,
        store: &Store,
        now: Timestamp,
    ) -> Agenda {
        for verdict in verdicts {
            for wish in &verdict.wishes {
                self.hold(&verdict.policy, wish.clone(), Some(now));
            }
        }
        let mut items = Vec::new();
        self.held.retain(|(policy, ..), held| {
            let mode = match verdicts.iter().find(|verdict| verdict.policy == *policy) {
                Some(verdict) => held.lasts(verdict, now).then_some(verdict.mode),
                None => (self.awaits_policies || self.failed_policies.contains(policy))
                    .then(|| policies.get(policy).mode.unwrap_or_default()),
            };
            items.extend(mode.map(|mode| held.item(policy, mode, policies)));
            mode.is_some()
        });
        let measures = if items.is_empty() { Measures::default() } else { Measures::take(store) };
        Agenda { at: now, node: node.clone(), items, measures }
    }

    fn hold(&mut self, policy: &Arc<str>, wish: Wish, stated: Option<Timestamp>) {
        let key = (policy.clone(), wish.rule.clone(), wish.kind.clone(), wish.target.clone());
        if self.held.len() < MAX_WISHES || self.held.contains_key(&key) {
            self.held.insert(key, Held { wish, stated, gone_since: None });
        }
    }
}

impl Held {
    fn lasts(&mut self, verdict: &Verdict, now: Timestamp) -> bool {
        let Wish { rule: name, target, .. } = &self.wish;
        let rule = verdict.rules.iter().find(|rule| rule.name == *name);
        let Some(rule) = rule.and_then(|rule| rule.for_labels(target)) else { return false };
        if self.stated == Some(now) || verdict.is_undecided(name, target) {
            self.gone_since = None;
            return true;
        }
        now.since(*self.gone_since.get_or_insert(now)) < rule.hold
    }

    fn item(&self, policy: &Arc<str>, mode: Mode, policies: &Policies) -> Item {
        let Wish { rule, kind, target, reason, data, .. } = self.wish.clone();
        let (value, obstacle) = gate::rule_on(&self.wish, policy, mode, policies);
        let digest = files::digest(format!("{policy} {rule} {kind} {target}").as_bytes());
        let id = digest.trim_start_matches("sha256:")[..12].into();
        let data = if &*kind == RUN_HOOK { data } else { Labels::default() };
        let want = Want { id, policy: policy.clone(), rule, kind, target, value, reason, data };
        Item { want, stated: self.stated, obstacle }
    }
}
