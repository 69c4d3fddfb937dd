//! Decides which pairs of group and topic to keep when there is no room for all.

use std::collections::{HashMap, HashSet};

use super::{
    series::{LAG_SUM, LAG_TIME, MARGIN, MEMBERS, PAST_END, UNSUBSCRIBED},
    tracker::TRANSACTION_MARKER,
};
use crate::series::{Labels, Reading};

/// Younger lag comes and goes, and ranking by it would keep other pairs in each round.
const RECENT_SECONDS: f64 = 30.0;

/// The fields compare in this order, because only a pair with a live consumer can page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::collect) struct Urgency {
    has_consumer: bool,
    has_lost_data: bool,
}

/// The urgency of each pair, and of each group, which is that of its worst pair.
pub(in crate::collect) struct Urgencies(HashMap<Labels, Urgency>);

impl Urgencies {
    pub(in crate::collect) fn new(readings: &[Reading]) -> Self {
        let select = |name: &str, is_chosen: fn(f64) -> bool| -> HashSet<&Labels> {
            let own = readings.iter().filter(|reading| *reading.metric.name == *name);
            let values = own.flat_map(|reading| &reading.values);
            values.filter(|(_, value)| is_chosen(*value)).map(|(labels, _)| labels).collect()
        };
        let recent = select(LAG_TIME, |seconds| seconds < RECENT_SECONDS);
        let unread = select(LAG_SUM, |lag| lag > TRANSACTION_MARKER as f64);
        let past_end = select(PAST_END, |offsets| offsets > 0.0);
        let lost = select(MARGIN, |margin| -margin > TRANSACTION_MARKER as f64);
        let unsubscribed = select(UNSUBSCRIBED, |flag| flag > 0.0);
        let empty = select(MEMBERS, |count| count == 0.0);

        let mut urgencies = HashMap::new();
        for &pair in unread.difference(&recent).chain(&past_end).chain(&lost) {
            let group = pair.only(&["group"]);
            let has_consumer = !empty.contains(&group) && !unsubscribed.contains(pair);
            let urgency = Urgency { has_consumer, has_lost_data: lost.contains(pair) };
            urgencies.insert(pair.clone(), urgency);
            let worst = urgencies.entry(group).or_insert(urgency);
            *worst = urgency.max(*worst);
        }
        Self(urgencies)
    }

    /// Returns `None`, which sorts lowest, for a series that keeps up or is not about a group.
    pub(in crate::collect) fn of(&self, labels: &Labels) -> Option<Urgency> {
        self.0.get(&labels.only(&["group", "topic"])).copied()
    }
}
