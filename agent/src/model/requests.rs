//! What policies ask the next round to read of the series that are on request.

use std::{collections::BTreeMap, sync::Arc};

use crate::series::Labels;

/// By the name of the series.
pub type Requests = BTreeMap<Arc<str>, RequestList>;

/// The requests for one series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestList {
    /// They are in the order asked, and each is there once. No labels ask for the whole series.
    pub labels: Vec<Labels>,
    /// Later requests did not fit.
    pub is_cut: bool,
}

impl RequestList {
    pub const MAX_OF_POLICY: usize = 20;
    pub const MAX_IN_ALL: usize = 50;

    pub fn add(&mut self, labels: &Labels, most: usize) {
        if self.labels.contains(labels) {
            return;
        }
        if self.labels.len() < most {
            self.labels.push(labels.clone());
        } else {
            self.is_cut = true;
        }
    }

    /// The policies take turns, so that one which asks for much cannot crowd out another's worst.
    pub fn merge(lists: &[&Self]) -> Self {
        let mut merged = Self { labels: Vec::new(), is_cut: lists.iter().any(|it| it.is_cut) };
        for turn in 0..Self::MAX_OF_POLICY {
            for labels in lists.iter().filter_map(|list| list.labels.get(turn)) {
                merged.add(labels, Self::MAX_IN_ALL);
            }
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(prefix: &str, number: usize) -> Labels {
        Labels::new([("topic", format!("{prefix}{number}"))])
    }

    fn list(prefix: &str, numbers: impl IntoIterator<Item = usize>) -> RequestList {
        let mut list = RequestList::default();
        for number in numbers {
            list.add(&topic(prefix, number), RequestList::MAX_OF_POLICY);
        }
        list
    }

    #[test]
    fn a_policy_keeps_its_first_requests_and_a_repeated_one_takes_no_room() {
        let (full, over) = (list("a", (0..20).chain(0..20)), list("a", 0..21));
        assert_eq!((full.labels.len(), full.is_cut, over.is_cut), (20, false, true));
        assert_eq!(over.labels, full.labels);
    }

    #[test]
    fn every_policy_keeps_its_first_requests_when_all_ask_for_too_much() {
        let [a, b, c, last] =
            [list("a", 0..20), list("b", 0..20), list("c", 0..20), list("z", [0])];
        assert!(!RequestList::merge(&[&a, &b, &a]).is_cut);

        let merged = RequestList::merge(&[&a, &b, &c, &last]);
        assert_eq!((merged.labels.len(), merged.is_cut), (50, true));
        assert_eq!(merged.labels[..4], ["a", "b", "c", "z"].map(|prefix| topic(prefix, 0)));
    }
}
