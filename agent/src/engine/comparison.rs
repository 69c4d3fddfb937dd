//! Notes where a new version in shadow judges otherwise than the current one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Outcome;
use crate::{
    model::{AlertState, Comparison, Difference, Judgement, SHADOW_SUFFIX, Verdict},
    series::{Labels, Timestamp},
};

const MAX_DIFFERENCES: usize = 100;

type Subject = (Arc<str>, Labels);

#[derive(Default)]
pub(super) struct Comparisons(Vec<Comparison>);

/// What one version says in a round.
struct Side<'a> {
    verdict: Option<&'a Verdict>,
    /// Each has its text.
    firing: BTreeMap<Subject, (Judgement, &'a str)>,
    /// The findings that have been pending since the comparison began.
    catching_up: BTreeSet<Subject>,
}

impl Comparisons {
    /// A comparison begins again when either file changes.
    pub(super) fn advance(&mut self, outcome: &Outcome, at: Timestamp) -> Vec<Comparison> {
        let mut earlier = std::mem::take(&mut self.0);
        let digest =
            |name: &str| outcome.policies.iter().find(|it| *it.name == *name)?.digest.clone();
        for new in &outcome.verdicts {
            let Some(policy) = new.policy.strip_suffix(SHADOW_SUFFIX) else { continue };
            let (current_digest, new_digest) = (digest(policy), digest(&new.policy));
            let is_same = |it: &mut Comparison| {
                *it.policy == *policy
                    && it.current_digest == current_digest
                    && it.new_digest == new_digest
            };
            let same = earlier.extract_if(.., is_same).next();
            let first = Comparison {
                policy: policy.into(),
                current_digest,
                new_digest,
                since: at,
                ..Comparison::default()
            };
            let mut comparison = same.unwrap_or(first);
            let [current, new] =
                [policy, &new.policy].map(|name| Side::new(name, outcome, comparison.since));
            compare(&mut comparison, &current, &new, at);
            self.0.push(comparison);
        }
        self.0.clone()
    }
}

impl<'a> Side<'a> {
    fn new(policy: &str, outcome: &'a Outcome, since: Timestamp) -> Self {
        let verdict = outcome.verdicts.iter().find(|it| *it.policy == *policy);
        let mut side = Self { verdict, firing: BTreeMap::new(), catching_up: BTreeSet::new() };
        for alert in outcome.alerts.iter().filter(|it| *it.policy == *policy) {
            let subject = (alert.rule.clone(), alert.labels.clone());
            if alert.state == AlertState::Firing {
                let judgement =
                    Judgement::Firing { severity: alert.severity, cause: alert.cause.clone() };
                side.firing.insert(subject, (judgement, &alert.summary));
            } else if alert.since <= since {
                side.catching_up.insert(subject);
            }
        }
        side
    }

    /// Why a rule is undecided about anything.
    fn doubt(&self, rule: &str) -> Option<&'a str> {
        Some(&self.verdict?.undecided.iter().find(|it| *it.rule == *rule)?.reason)
    }

    fn judgement(&self, subject @ (rule, labels): &Subject) -> (Judgement, &'a str) {
        let is_undecided = self.verdict.is_some_and(|it| it.is_undecided(rule, labels));
        let doubt = self.doubt(rule).filter(|_| is_undecided || labels.is_empty());
        let otherwise =
            doubt.map_or((Judgement::Quiet, ""), |reason| (Judgement::Undecided, reason));
        self.firing.get(subject).cloned().unwrap_or(otherwise)
    }
}

fn compare(comparison: &mut Comparison, current: &Side, new: &Side, at: Timestamp) {
    comparison.rounds += 1;
    let doubts =
        [current, new].into_iter().flat_map(|side| side.verdict).flat_map(|it| &it.undecided);
    let whole_rules = doubts.map(|it| (it.rule.clone(), Labels::default()));
    let subjects = current.firing.keys().chain(new.firing.keys()).cloned().chain(whole_rules);
    let mut shares_a_finding = false;
    for subject in BTreeSet::from_iter(subjects) {
        let [(ours, old_text), (theirs, new_text)] =
            [current, new].map(|side| side.judgement(&subject));
        if ours == theirs || new.catching_up.contains(&subject) {
            shares_a_finding |= ours == theirs && matches!(ours, Judgement::Firing { .. });
            continue;
        }
        let text = if new_text.is_empty() { old_text } else { new_text }.into();
        let (rule, labels) = subject;
        note(
            comparison,
            Difference {
                rule,
                labels,
                current: ours,
                new: theirs,
                text,
                first: at,
                last: at,
                rounds: 1,
            },
        );
    }
    comparison.rounds_with_shared_findings += u64::from(shares_a_finding);
}

fn note(comparison: &mut Comparison, seen: Difference) {
    let Comparison { differences, is_cut, .. } = comparison;
    let is_same = |it: &&mut Difference| {
        (&it.rule, &it.labels, &it.current, &it.new)
            == (&seen.rule, &seen.labels, &seen.current, &seen.new)
    };
    if let Some(known) = differences.iter_mut().find(is_same) {
        *known = Difference { first: known.first, rounds: known.rounds + 1, ..seen };
        return;
    }
    differences.push(seen);
    if differences.len() > MAX_DIFFERENCES {
        *is_cut = true;
        let severity = |judgement: &Judgement| match judgement {
            Judgement::Firing { severity, .. } => Some(*severity),
            _ => None,
        };
        differences
            .sort_by_key(|it| std::cmp::Reverse(severity(&it.current).max(severity(&it.new))));
        differences.pop();
    }
}
