//! What policies wish for, from one round to the next.
//!
//! A wish ends only when evaluations that could see have left it out for its rule's hold.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    desired::{ActionRequest, DesiredState, WishedAction},
    gate,
    kinds::{self, RATE_WINDOW, throttle},
    report,
};
use crate::{
    config::Policies,
    files,
    model::{ActionKind, ActionState, Demand, Mode, Node, Severity, Stage, Verdict, Wish},
    series::{Labels, Store, Timestamp},
};

/// A policy that is undecided and keeps wishing for new targets would otherwise grow without end.
pub(super) const MAX_WISHES: usize = 1_000;

#[derive(Debug, Default)]
pub struct Wishes {
    tracked: BTreeMap<Key, TrackedWish>,
    active_ids: BTreeSet<String>,
    allows_throttles: bool,
}

/// Policy, rule, kind and target.
type Key = (Arc<str>, Arc<str>, Arc<str>, Labels);

#[derive(Debug)]
struct TrackedWish {
    wish: Wish,
    severity: Severity,
    last_wished: Option<Timestamp>,
    gone_since: Option<Timestamp>,
}

impl Wishes {
    /// Takes up the wishes behind an earlier run's actions, so that they end by the same rule.
    pub fn resume(&mut self, requests: Vec<ActionRequest>) {
        for ActionRequest { policy, rule, kind, target, value, reason, data, .. } in requests {
            // An unknown kind comes from a newer release's journal. Its action ends.
            let Ok(kind) = kind.parse() else { continue };
            let value = value.map(|value| value as f64);
            let wish = Wish { rule, kind, target, value, reason, data };
            self.track(&policy, wish, Severity::default(), None);
        }
    }

    /// A policy cannot end an earlier run's action while it is shown as not yet back in force.
    pub fn note_shown(&mut self, actions: &[ActionState]) {
        let active = actions.iter().filter(|action| report::has_lease(action));
        self.active_ids = active.map(|action| action.id.clone()).collect();
        let returning =
            actions.iter().filter(|it| it.state == Stage::Proposed && it.expires.is_some());
        for ActionState { policy, rule, kind, target, .. } in returning.cloned() {
            if let Some(tracked) = self.tracked.get_mut(&(policy, rule, kind, target))
                && tracked.last_wished.is_none()
            {
                tracked.gone_since = None;
            }
        }
    }

    /// What must be read to carry out the wishes, whatever their policies read.
    pub fn demand(&self) -> Option<Demand> {
        let queries = self.kinds().into_iter().flat_map(|kind| (kinds::spec(kind).queries)());
        let mut series = BTreeSet::from_iter(queries.map(|query| Arc::from(&*query.name)));
        // Another agent's throttle may need this broker's traffic at any time.
        if self.allows_throttles {
            series.insert(throttle::CLIENT_BYTES.into());
        }
        if series.is_empty() {
            return None;
        }
        let series = series.into_iter().collect();
        Some(Demand { series, history: RATE_WINDOW, beans: usize::MAX, ..Demand::default() })
    }

    /// `verdicts` has one entry for every policy in force. Any other keeps its wishes if it `may_return`.
    pub fn advance(
        &mut self,
        verdicts: &[Verdict],
        policies: &Policies,
        node: &Node,
        store: &Store,
        now: Timestamp,
        may_return: impl Fn(&str) -> bool,
    ) -> DesiredState {
        let mut allowed = policies.named.values().flat_map(|policy| policy.allowed_kinds());
        self.allows_throttles = allowed.any(|kind| throttle::KINDS.contains(&kind));
        for verdict in verdicts {
            for wish in &verdict.wishes {
                self.track(&verdict.policy, wish.clone(), severity(verdict, wish), Some(now));
            }
        }
        let mut wished = Vec::new();
        self.tracked.retain(|(policy, ..), tracked| {
            let mode = match verdicts.iter().find(|verdict| verdict.policy == *policy) {
                Some(verdict) if tracked.lasts(verdict, now) => verdict.mode,
                None if may_return(policy) => policies.get(policy).mode.unwrap_or_default(),
                Some(_) | None => return false,
            };
            wished.push(tracked.through_the_gate(policy, mode, policies));
            true
        });
        let dropped = self.drop_least_important(&mut wished);
        let measured = self.kinds().into_iter().map(|kind| (kind, kinds::measure(kind, store)));
        let measurements = measured.collect();
        let traffic = throttle::traffic(store);
        let (node, stopping) = (node.clone(), BTreeSet::new());
        DesiredState { at: now, node, wished, dropped, measurements, traffic, stopping }
    }

    fn kinds(&self) -> BTreeSet<ActionKind> {
        self.tracked.values().map(|tracked| tracked.wish.kind).collect()
    }

    /// Returns how many it dropped. To drop an action in force would undo it, so those come first.
    fn drop_least_important(&mut self, wished: &mut Vec<WishedAction>) -> usize {
        if wished.len() <= MAX_WISHES {
            return 0;
        }
        wished.sort_by_cached_key(|it| {
            // One that no evaluation has wished for yet is an earlier run's action.
            let is_in_force = it.last_wished.is_none() || self.active_ids.contains(&it.request.id);
            Reverse((is_in_force, it.denial.is_none(), it.severity, it.last_wished))
        });
        let dropped = wished.split_off(MAX_WISHES);
        for WishedAction { request, .. } in &dropped {
            let ActionRequest { policy, rule, kind, target, .. } = request.clone();
            self.tracked.remove(&(policy, rule, kind, target));
        }
        dropped.len()
    }

    fn track(&mut self, policy: &Arc<str>, wish: Wish, severity: Severity, at: Option<Timestamp>) {
        let key = (policy.clone(), wish.rule.clone(), wish.kind.name().into(), wish.target.clone());
        let tracked = TrackedWish { wish, severity, last_wished: at, gone_since: None };
        self.tracked.insert(key, tracked);
    }
}

/// A wish has no severity of its own, so it takes that of its rule's worst finding.
fn severity(verdict: &Verdict, wish: &Wish) -> Severity {
    let Some(rule) = verdict.rules.iter().find(|rule| rule.name == wish.rule) else {
        return Severity::default();
    };
    if rule.severity_is_fixed {
        return rule.severity;
    }
    let findings = verdict.findings.iter().filter(|finding| finding.rule == wish.rule);
    let worst = findings.map(|finding| finding.severity.unwrap_or(rule.severity)).max();
    worst.unwrap_or(rule.severity)
}

impl TrackedWish {
    fn lasts(&mut self, verdict: &Verdict, now: Timestamp) -> bool {
        let Wish { rule: name, target, .. } = &self.wish;
        let rule = verdict.rules.iter().find(|rule| rule.name == *name);
        let Some(rule) = rule.and_then(|rule| rule.for_labels(target)) else { return false };
        if self.last_wished == Some(now) || verdict.is_undecided(name, target) {
            self.gone_since = None;
            return true;
        }
        now.since(*self.gone_since.get_or_insert(now)) < rule.hold
    }

    fn through_the_gate(&self, policy: &Arc<str>, mode: Mode, policies: &Policies) -> WishedAction {
        let Self { severity, last_wished, .. } = *self;
        let Wish { rule, kind, target, reason, data, .. } = self.wish.clone();
        let (value, denial) = gate::check(&self.wish, policy, mode, policies);
        let digest = files::digest(format!("{policy} {rule} {kind} {target}").as_bytes());
        let id = digest.trim_start_matches("sha256:")[..12].into();
        let takes_data = matches!(kind, ActionKind::RunHook | ActionKind::DemoteBroker);
        let data = if takes_data { data } else { Labels::default() };
        let (policy, name) = (policy.clone(), kind.name().into());
        let request = ActionRequest { id, policy, rule, kind: name, target, value, reason, data };
        WishedAction { kind, request, last_wished, denial, severity }
    }
}
