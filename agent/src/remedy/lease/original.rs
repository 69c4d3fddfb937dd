//! Which value a target goes back to.
//!
//! An agent that has lost sight of a lease takes another agent's value for a person's. So a lease
//! keeps the original values that it has given up, and can return to one when the mistake shows.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Lease, step::REMEMBERED};
use crate::{remedy::target::Value, series::WallTime};

/// How many replaced values a lease keeps: the first, and the latest ones.
const KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Original {
    value: Value,
    source: String,
    at: WallTime,
}

impl Lease {
    /// As the table keeps it, when it follows `before` at `now`.
    pub(super) fn following(self, before: Option<&Self>, now: WallTime) -> Self {
        let mut known = before.map_or(Vec::new(), Self::originals);
        let at = known.pop_if(|it| it.value == self.original).map_or(now, |same| same.at);
        let latest = Original { value: self.original.clone(), source: self.source.clone(), at };
        Self { at: now, ..self }.going_back_to(latest, known)
    }

    /// The later lease with the values of both, and the latest original value that is no agent's.
    pub(super) fn merged(&self, recovered: &Self) -> Self {
        let (older, later) =
            if recovered.at > self.at { (self, recovered) } else { (recovered, self) };
        let both = recovered.originals().into_iter().chain(self.originals());
        let mut known = both.unique().sorted_by_key(|each| each.at).collect_vec();
        // No agent's value can have come before the first.
        let first = known[0].clone();
        known.retain(|it| *it == first || !(older.wrote(&it.value) || later.wrote(&it.value)));
        known.dedup_by(|next, before| next.value == before.value);

        let forgotten =
            older.written_values.iter().filter(|value| !later.written_values.contains(value));
        let written_values = forgotten.chain(&later.written_values).cloned().collect();
        Self { written_values, ..later.clone() }.going_back_to(known.pop().unwrap_or(first), known)
    }

    pub(crate) fn is_ahead_of(&self, other: &Self) -> bool {
        self.at > other.at || self.corrects(other)
    }

    /// The other is a later state of this same lease, which nobody is to undo.
    pub(super) fn is_given_up_in(&self, other: &Self) -> bool {
        other.written_values.is_empty()
            && other.at >= self.at
            && self.originals().last().is_some_and(|own| other.originals().contains(own))
    }

    /// The other took an agent's value for the original one, and this one shows it.
    fn corrects(&self, other: &Self) -> bool {
        self.wrote(&other.original) && other.merged(self).original != other.original
    }

    /// The other would take a value of this one's for a person's. A lease that was given up or is
    /// full has dropped its values on purpose.
    pub(crate) fn has_values_lost_by(&self, other: &Self) -> bool {
        (1..REMEMBERED).contains(&other.written_values.len())
            && self.written_values.iter().any(|value| !other.written_values.contains(value))
    }

    fn wrote(&self, value: &Value) -> bool {
        self.is_agent_value(value) && self.replaced.iter().all(|each| each.value != *value)
    }

    /// The oldest first. A recovered record may hold any number.
    fn originals(&self) -> Vec<Original> {
        let (value, source) = (self.original.clone(), self.source.clone());
        let latest = Original { value, source, at: self.original_at };
        self.replaced.iter().take(KEPT).cloned().chain([latest]).collect()
    }

    fn going_back_to(self, latest: Original, mut replaced: Vec<Original>) -> Self {
        if replaced.len() > KEPT {
            replaced.drain(1..=replaced.len() - KEPT);
        }
        let Original { value, source, at } = latest;
        Self { original: value, source, original_at: at, replaced, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As logged at that second, with a limit that was there and one that the agent set.
    fn logged(before: Option<&Lease>, second: u64, original: u64, written_values: u64) -> Lease {
        let (original, written_values) =
            (Value::Number(original), vec![Value::Number(written_values)]);
        Lease { original, written_values, ..Lease::default() }
            .following(before, WallTime::from_millis(second * 1000))
    }

    #[test]
    fn two_agents_that_took_each_other_for_a_person_go_back_to_the_operators_value() {
        let first = logged(None, 1, 900, 300);
        let unaware = logged(None, 2, 300, 200);
        let yielded = logged(Some(&first), 3, 200, 300);
        assert!(yielded.corrects(&unaware) && unaware.corrects(&yielded));
        for merged in [yielded.merged(&unaware), unaware.merged(&yielded)] {
            assert_eq!(merged.original, Value::Number(900));
            assert_eq!(merged.merged(&unaware).original, Value::Number(900));
            assert!([200, 300].map(Value::Number).iter().all(|value| merged.is_agent_value(value)));
        }
    }

    #[test]
    fn a_persons_later_value_outlasts_a_stale_journal() {
        let first = logged(None, 1, 900, 300);
        let yielded = logged(Some(&first), 2, 777, 300);
        assert!(!first.corrects(&yielded));
        assert_eq!(yielded.merged(&first).original, Value::Number(777));
    }

    #[test]
    fn many_edits_never_drop_the_first_value() {
        let edited = (2..100).fold(logged(None, 1, 1, 0), |lease, n| logged(Some(&lease), n, n, 0));
        assert_eq!((edited.replaced.len(), &edited.replaced[0].value), (KEPT, &Value::Number(1)));
    }
}
