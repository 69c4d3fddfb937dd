//! Keeps the items with the highest ranks, in bounded memory.

use std::{cmp::Reverse, collections::BTreeMap};

use smart_default::SmartDefault;

use crate::model::Severity;

/// Its fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub severity: Severity,
    /// It is already an alert or an action.
    pub is_open: bool,
    pub index: Reverse<u32>,
}

/// Everything that it has cut ranks below everything that it keeps.
#[derive(SmartDefault)]
pub(super) struct RankedList<Item, const MAX_ITEMS: usize, const MAX_BYTES: usize> {
    /// Each item is kept with its size in bytes.
    items: BTreeMap<Rank, (Item, usize)>,
    bytes: usize,
    highest_cut: Option<Rank>,
}

impl<Item, const MAX_ITEMS: usize, const MAX_BYTES: usize> RankedList<Item, MAX_ITEMS, MAX_BYTES> {
    /// No two ranks may be equal. Returns what no longer fits, which may be the item itself.
    pub(super) fn insert(&mut self, rank: Rank, item: Item, bytes: usize) -> Vec<(Rank, Item)> {
        if self.highest_cut.is_some_and(|cut| rank < cut) {
            return vec![(rank, item)];
        }
        self.items.insert(rank, (item, bytes));
        self.bytes += bytes;
        let mut cut = Vec::new();
        while (self.items.len() > MAX_ITEMS || self.bytes > MAX_BYTES)
            && let Some(lowest) = self.cut_lowest()
        {
            cut.push(lowest);
        }
        cut
    }

    pub(super) fn cut_lowest(&mut self) -> Option<(Rank, Item)> {
        let (rank, (item, bytes)) = self.items.pop_first()?;
        self.bytes -= bytes;
        self.highest_cut = Some(rank);
        Some((rank, item))
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    /// Empties it, and returns the items in the order of `key`.
    pub(super) fn take_sorted<Key: Ord>(&mut self, key: impl Fn(&Rank) -> Key) -> Vec<Item> {
        let mut items = Vec::from_iter(std::mem::take(&mut self.items));
        self.bytes = 0;
        items.sort_by_key(|(rank, _)| key(rank));
        items.into_iter().map(|(_, (item, _))| item).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_cut_for_an_item_of_lower_rank() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut list = RankedList::<_, 10, 100>::default();
            let (offered, mut cut) = (random.usize(..40), Vec::new());
            for index in 0..offered {
                let severity =
                    [Severity::Info, Severity::Warning, Severity::Critical][random.usize(..3)];
                let rank = Rank { severity, is_open: random.bool(), index: Reverse(index as u32) };
                let bytes = random.usize(1..40);
                cut.extend(
                    list.insert(rank, (Some(rank), bytes), bytes).into_iter().map(|(rank, _)| rank),
                );
            }
            let kept = list.take_sorted(|rank| *rank);
            assert!(kept.len() <= 10 && kept.iter().map(|(_, bytes)| bytes).sum::<usize>() <= 100);
            assert_eq!(kept.len() + cut.len(), offered, "seed {seed}");
            assert!(
                kept.iter().all(|(rank, _)| cut.iter().all(|it| Some(*it) < *rank)),
                "seed {seed}"
            );
        }
    }
}
