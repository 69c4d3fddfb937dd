//! What a plugin leaves undecided. Marks that do not fit become one mark for the whole rule.

use std::{collections::BTreeMap, sync::Arc};

use super::{budget::OVERHEAD, text::label_bytes};
use crate::{model::Undecided, policy::limits, series::Labels};

#[derive(Default)]
pub(super) struct UndecidedSet(BTreeMap<Arc<str>, RuleMarks>);

#[derive(Default)]
struct RuleMarks {
    reasons: BTreeMap<Labels, String>,
    bytes: usize,
    /// One mark covers the whole rule, in place of all others.
    is_widened: bool,
}

impl UndecidedSet {
    pub(super) fn add(&mut self, rule: Arc<str>, labels: Labels, reason: String) {
        let own = self.0.entry(rule).or_default();
        if own.is_widened || own.reasons.contains_key(&labels) {
            return;
        }
        own.bytes += OVERHEAD + label_bytes(&labels) + reason.len();
        own.reasons.insert(labels, reason);

        while self.is_over_limit()
            && let Some(largest) = self.0.values_mut().max_by_key(|each| each.bytes)
        {
            let reason = largest.reasons.pop_first().map(|(_, why)| why).unwrap_or_default();
            let reasons = [(Labels::default(), reason)].into();
            *largest = RuleMarks { reasons, bytes: 0, is_widened: true };
        }
    }

    pub(super) fn into_undecided(self) -> Vec<Undecided> {
        let mut all = Vec::new();
        for (rule, own) in self.0 {
            for (labels, reason) in own.reasons {
                all.push(Undecided { rule: rule.clone(), labels, reason });
            }
        }
        all
    }

    fn is_over_limit(&self) -> bool {
        let count: usize = self.0.values().map(|each| each.reasons.len()).sum();
        let bytes: usize = self.0.values().map(|each| each.bytes).sum();
        count > limits::UNDECIDED || bytes > limits::OTHER_OUTPUT_BYTES
    }
}
