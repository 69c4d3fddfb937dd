//! What policies wish for, and what the gate says to it. Nothing is applied: every wish is a proposal.
//!
//! A wish ends only when evaluations that could see have left it out for its rule's hold.

mod gate;

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    config::Policies,
    files,
    model::{ActionState, Stage, Verdict, Wish},
    series::{Labels, Timestamp},
};

/// A policy that is undecided and keeps wishing for new targets would otherwise grow without end.
const MAX_WISHES: usize = 1_000;

#[derive(Debug, Default)]
pub struct Wishes {
    held: BTreeMap<Key, Held>,
}

/// Policy, rule, kind and target.
type Key = (Arc<str>, Arc<str>, Arc<str>, Labels);

#[derive(Debug)]
struct Held {
    wish: Wish,
    stated: Timestamp,
    gone_since: Option<Timestamp>,
}

impl Wishes {
    /// `verdicts` has one entry for every policy in force.
    pub fn advance(
        &mut self,
        verdicts: &[Verdict],
        policies: &Policies,
        now: Timestamp,
    ) -> Vec<ActionState> {
        for verdict in verdicts {
            for wish in &verdict.wishes {
                let key = (
                    verdict.policy.clone(),
                    wish.rule.clone(),
                    wish.kind.clone(),
                    wish.target.clone(),
                );
                if self.held.len() < MAX_WISHES || self.held.contains_key(&key) {
                    self.held
                        .insert(key, Held { wish: wish.clone(), stated: now, gone_since: None });
                }
            }
        }
        let mut actions = Vec::new();
        self.held.retain(|(policy, ..), held| {
            let verdict = verdicts.iter().find(|verdict| verdict.policy == *policy);
            let lasting = verdict.filter(|verdict| held.lasts(verdict, now));
            actions.extend(lasting.map(|verdict| held.propose(verdict, policies, now)));
            lasting.is_some()
        });
        actions
    }
}

impl Held {
    fn lasts(&mut self, verdict: &Verdict, now: Timestamp) -> bool {
        let Wish { rule: name, target, .. } = &self.wish;
        let rule = verdict.rules.iter().find(|rule| rule.name == *name);
        let Some(rule) = rule.and_then(|rule| rule.for_labels(target)) else { return false };
        if self.stated == now || verdict.is_undecided(name, target) {
            self.gone_since = None;
            return true;
        }
        now.since(*self.gone_since.get_or_insert(now)) < rule.hold
    }

    fn propose(&self, verdict: &Verdict, policies: &Policies, now: Timestamp) -> ActionState {
        let Wish { rule, kind, target, reason, .. } = &self.wish;
        let ruling = gate::rule_on(&self.wish, verdict, policies);
        let stale = (self.stated < now).then(|| "the last evaluation did not wish for it".into());
        let digest = files::digest(format!("{} {rule} {kind} {target}", verdict.policy).as_bytes());
        ActionState {
            id: digest.trim_start_matches("sha256:")[..12].into(),
            policy: verdict.policy.clone(),
            rule: rule.clone(),
            kind: kind.clone(),
            target: target.clone(),
            state: Stage::Proposed,
            value: ruling.value,
            reason: reason.clone(),
            obstacle: ruling.obstacle.or(stale),
            expires: None,
        }
    }
}

#[cfg(test)]
mod tests;
