//! Answers by group and topic.
//!
//! The host looks at every series for every query, so each table is asked for whole, at most once
//! for each window, and only when some group needs it.

use std::{
    cell::{Cell, RefCell},
    cmp::Ordering,
    collections::BTreeMap,
    time::Duration,
};

use brokerguard_sdk::{Query, prelude::*};

/// One question, whose answer is fetched on first use.
pub(crate) struct Table<'r> {
    query: Query<'r>,
    by_window: RefCell<BTreeMap<Duration, Sorted<(f64, Duration)>>>,
}

impl<'r> Table<'r> {
    pub(crate) fn new(query: Query<'r>) -> Self {
        Self { query, by_window: RefCell::default() }
    }

    pub(crate) fn latest(&self, labels: &Labels) -> Option<f64> {
        self.over(Duration::ZERO, labels)
    }

    pub(crate) fn over(&self, window: Duration, labels: &Labels) -> Option<f64> {
        self.with_span(window, labels).map(|(value, _)| value)
    }

    pub(crate) fn with_span(&self, window: Duration, labels: &Labels) -> Option<(f64, Duration)> {
        let fetch = || {
            // The host gives rows in the order of their labels.
            let rows = self.query.clone().over(window).answer().seen();
            Sorted::new(rows.into_iter().map(|row| (row.labels, (row.value, row.span))))
        };
        self.by_window.borrow_mut().entry(window).or_insert_with(fetch).get(labels).copied()
    }
}

/// A map that is quickest when it is asked in order. Comparing long names is most of the fuel.
pub(crate) struct Sorted<T> {
    pub entries: Vec<(Labels, T)>,
    /// Where the last search ended.
    cursor: Cell<usize>,
}

impl<T> Sorted<T> {
    pub(crate) fn new(in_order: impl IntoIterator<Item = (Labels, T)>) -> Self {
        Self { entries: in_order.into_iter().collect(), cursor: Cell::new(0) }
    }

    pub(crate) fn get(&self, labels: &Labels) -> Option<&T> {
        let order = |place: usize| {
            self.entries.get(place).map_or(Ordering::Greater, |(own, _)| own.cmp(labels))
        };
        let last = self.cursor.get();
        let near = match order(last) {
            Ordering::Equal => Some(Ok(last)),
            Ordering::Greater => (last == 0 || order(last - 1).is_lt()).then_some(Err(last)),
            Ordering::Less => match order(last + 1) {
                Ordering::Equal => Some(Ok(last + 1)),
                Ordering::Greater => Some(Err(last + 1)),
                Ordering::Less => None,
            },
        };
        let found =
            near.unwrap_or_else(|| self.entries.binary_search_by(|(own, _)| own.cmp(labels)));
        self.cursor.set(found.unwrap_or_else(|place| place));
        found.ok().map(|place| &self.entries[place].1)
    }
}

#[test]
fn a_lookup_is_right_whatever_was_asked_before() {
    let labels = |n: u32| Labels::NONE.with("group", n);
    let sorted = Sorted::new([1, 2, 5, 6, 8].map(|n| (labels(n), n)));
    for n in (0..100).flat_map(|pair| [pair / 10, pair % 10]) {
        assert_eq!(sorted.get(&labels(n)).copied(), [1, 2, 5, 6, 8].contains(&n).then_some(n));
    }
}
