//! Tracks open transactions, because Kafka uploads nothing past one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Names, lag::CopyLags};
use crate::{
    collect::Round,
    series::{Labels, Reading, Timestamp},
};

pub(super) const INPUT: &str = "kafka.partition.unstable_offsets";
pub(super) const SERIES: &str = "kafka.tiered.copy.transaction.age";

#[derive(Default)]
pub(super) struct OpenTransactions {
    /// The input is read only for these topics, which have something waiting.
    pub topics: Arc<Names>,
    /// For each partition, this has its unstable offsets and the time when they last fell.
    open: BTreeMap<Labels, (f64, Timestamp)>,
}

impl OpenTransactions {
    pub(super) fn read(&mut self, round: &Round, lags: &CopyLags) -> Reading {
        let waiting = lags.topics.iter().filter(|(_, lag)| lag.is_none_or(|lag| lag.bytes > 0));
        self.topics = Arc::new(waiting.map(|(topic, _)| topic.clone()).collect());
        let metric = round.catalog.metric(SERIES);
        match round.readings.get(INPUT) {
            Some(input) if input.is_unreadable() => Reading::unreadable(metric),
            input => {
                let ages = self.ages(input.map_or(&[], |input| &input.values), round.at);
                Reading::complete(metric, ages.into_iter().map(|(at, age)| (at, age.as_secs_f64())))
            }
        }
    }

    /// The count falls whenever the oldest transaction ends.
    fn ages(&mut self, unstable: &[(Labels, f64)], now: Timestamp) -> BTreeMap<Labels, Duration> {
        let before = std::mem::take(&mut self.open);
        let mut ages = BTreeMap::<Labels, Duration>::new();
        for (labels, offsets) in unstable {
            if labels.get("topic").is_some_and(|topic| self.topics.contains(topic)) {
                let same = before.get(labels).filter(|(earlier, _)| earlier <= offsets);
                let since = same.map_or(now, |&(_, since)| since);
                self.open.insert(labels.clone(), (*offsets, since));
                let oldest = ages.entry(labels.only(&["topic"])).or_default();
                *oldest = now.since(since).max(*oldest);
            }
        }
        ages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_that_keep_ending_never_grow_old() {
        let topics = Arc::new(Names::from(["orders".into()]));
        let mut transactions = OpenTransactions { topics, ..OpenTransactions::default() };
        let labels = Labels::new([("topic", "orders"), ("partition", "0")]);
        let ages = [(0, 5.0), (10, 9.0), (20, 9.0), (30, 2.0), (40, 7.0)].map(|(at, offsets)| {
            let now = Timestamp::from_millis(at * 1000);
            transactions.ages(&[(labels.clone(), offsets)], now).pop_first().unwrap().1.as_secs()
        });
        assert_eq!(ages, [0, 10, 20, 0, 10]);
    }
}
