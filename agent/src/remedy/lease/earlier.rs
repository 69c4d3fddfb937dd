//! Which value a target goes back to.
//!
//! An agent that has lost sight of a lease takes another agent's value for a person's. So a lease
//! keeps the earlier values that it has given up, and can return to one when the mistake shows.

use serde::{Deserialize, Serialize};

use super::Lease;
use crate::{remedy::target::Value, series::Timestamp};

/// The first, and the latest ones.
const KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::remedy) struct Earlier {
    value: Value,
    source: String,
    at: Timestamp,
}

impl Lease {
    /// As the fold keeps it, when it follows `before` at `now`.
    pub(super) fn following(self, before: Option<&Self>, now: Timestamp) -> Self {
        let mut known = before.map_or(Vec::new(), Self::earlier_values);
        let at = known.pop_if(|it| it.value == self.earlier).map_or(now, |same| same.at);
        let latest = Earlier { value: self.earlier.clone(), source: self.source.clone(), at };
        Self { at: now, ..self }.going_back_to(latest, known)
    }

    /// The later lease with the values of both, and the latest earlier value that is no agent's.
    pub(super) fn merged(&self, recalled: &Self) -> Self {
        let (older, later) =
            if recalled.at > self.at { (self, recalled) } else { (recalled, self) };
        let mut known = Vec::new();
        for each in recalled.earlier_values().into_iter().chain(self.earlier_values()) {
            if !known.contains(&each) {
                known.push(each);
            }
        }
        known.sort_by_key(|each| each.at);
        // No agent's value can have come before the first.
        let first = known[0].clone();
        known.retain(|it| *it == first || !(older.wrote(&it.value) || later.wrote(&it.value)));
        known.dedup_by(|next, before| next.value == before.value);

        let forgotten = older.ours.iter().filter(|value| !later.ours.contains(value));
        let ours = forgotten.chain(&later.ours).cloned().collect();
        Self { ours, ..later.clone() }.going_back_to(known.pop().unwrap_or(first), known)
    }

    /// The other took an agent's value for the earlier one, and this one shows it.
    pub(in crate::remedy) fn corrects(&self, other: &Self) -> bool {
        self.wrote(&other.earlier) && other.merged(self).earlier != other.earlier
    }

    fn wrote(&self, value: &Value) -> bool {
        self.is_ours(value) && self.replaced.iter().all(|each| each.value != *value)
    }

    /// The oldest first. A recalled record may hold any number.
    fn earlier_values(&self) -> Vec<Earlier> {
        let (value, source) = (self.earlier.clone(), self.source.clone());
        self.replaced
            .iter()
            .take(KEPT)
            .cloned()
            .chain([Earlier { value, source, at: self.earlier_at }])
            .collect()
    }

    fn going_back_to(self, latest: Earlier, mut replaced: Vec<Earlier>) -> Self {
        if replaced.len() > KEPT {
            replaced.drain(1..=replaced.len() - KEPT);
        }
        Self {
            earlier: latest.value,
            source: latest.source,
            earlier_at: latest.at,
            replaced,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As logged at that second, with a limit that was there and one that the agent set.
    fn logged(before: Option<&Lease>, second: u64, earlier: u64, ours: u64) -> Lease {
        let (earlier, ours) = (Value::Number(earlier), vec![Value::Number(ours)]);
        Lease { earlier, ours, ..Lease::default() }
            .following(before, Timestamp::from_millis(second * 1000))
    }

    #[test]
    fn two_agents_that_took_each_other_for_a_person_go_back_to_the_operators_value() {
        let first = logged(None, 1, 900, 300);
        let unaware = logged(None, 2, 300, 200);
        let yielded = logged(Some(&first), 3, 200, 300);
        assert!(yielded.corrects(&unaware) && unaware.corrects(&yielded));
        for merged in [yielded.merged(&unaware), unaware.merged(&yielded)] {
            assert_eq!(merged.earlier, Value::Number(900));
            assert_eq!(merged.merged(&unaware).earlier, Value::Number(900));
            assert!([200, 300].map(Value::Number).iter().all(|value| merged.is_ours(value)));
        }
    }

    #[test]
    fn a_persons_later_value_outlasts_a_stale_journal() {
        let first = logged(None, 1, 900, 300);
        let yielded = logged(Some(&first), 2, 777, 300);
        assert!(!first.corrects(&yielded));
        assert_eq!(yielded.merged(&first).earlier, Value::Number(777));
    }

    #[test]
    fn many_edits_keep_the_first_value_and_the_latest_ones() {
        let edited = (2..100).fold(logged(None, 1, 1, 0), |lease, n| logged(Some(&lease), n, n, 0));
        assert_eq!((edited.replaced.len(), &edited.replaced[0].value), (KEPT, &Value::Number(1)));
    }
}
