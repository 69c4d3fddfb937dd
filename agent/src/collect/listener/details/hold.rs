//! Decides which transaction holds a partition's last stable offset, and whether it hangs.
//!
//! A transaction hangs if the partition has it open and no coordinator does, so that nothing will
//! ever end it. One complete search is no proof, because a coordinator may be moving. Nor are two,
//! until the offset has been seen again: the transaction may have ended just before the search.

use std::time::Duration;

use crate::{
    kafka::{PartitionId, Producer, Transaction, Transactions},
    series::{Labels, Timestamp},
};

const MISSES_FOR_PROOF: u8 = 2;

/// Searches become rarer as a hold grows older, down to one in this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A holder may seem to have begun this long after the hold was first seen, because the
/// coordinator's clock may be ahead, and a round reads the offsets some time after it began.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// A last stable offset that is below the high watermark. It lasts while that offset stays the same.
pub(super) struct Hold {
    pub offset: i64,
    pub since: Timestamp,
    /// The partition's own record of whose transaction starts at the offset.
    pub producer: Option<Producer>,
    pub was_producer_asked: bool,
    searched_at: Option<Timestamp>,
    /// The last search found these on the partition, and they may be as old as the hold.
    on_partition: Vec<Transaction>,
    misses: u8,
    state: State,
}

enum State {
    Unknown,
    Ongoing(Transaction),
    Hanging,
}

impl Hold {
    pub(super) fn new(offset: i64, now: Timestamp) -> Self {
        Self {
            offset,
            since: now,
            producer: None,
            was_producer_asked: false,
            searched_at: None,
            on_partition: Vec::new(),
            misses: 0,
            state: State::Unknown,
        }
    }

    /// Call it when the offset is seen again at the same place.
    pub(super) fn confirm(&mut self) {
        if self.misses >= MISSES_FOR_PROOF {
            self.state = State::Hanging;
        }
    }

    pub(super) fn is_search_due(&self, now: Timestamp) -> bool {
        let pause = |at: Timestamp| (at.since(self.since) / 4).min(LONGEST_PAUSE);
        self.searched_at.is_none_or(|at| now.since(at) >= pause(at))
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self.state, State::Unknown)
    }

    pub(super) fn judge(&mut self, id: &PartitionId, found: &Transactions, now: Timestamp) {
        let mut on_partition =
            Vec::from_iter(found.open.iter().filter(|each| each.partitions.contains(id)).cloned());
        // Only the identity is needed from here on, and a transaction's partitions change.
        on_partition.iter_mut().for_each(|each| each.partitions = Vec::new());
        if self.producer.is_none() {
            on_partition.retain(|each| self.may_be_as_old(each, now));
        }
        let holders = on_partition.iter().filter(|each| self.may_be_held_by(each));
        match holders.min_by_key(|each| each.began) {
            Some(holder) => {
                self.misses = 0;
                self.state = State::Ongoing(holder.clone());
            }
            // A proof stands for as long as the offset does.
            None if matches!(self.state, State::Hanging) => {}
            None => {
                self.misses = if found.is_complete { self.misses.saturating_add(1) } else { 0 };
                self.state = State::Unknown;
            }
        }
        self.on_partition = on_partition;
        self.searched_at = Some(now);
    }

    /// A transaction began before the agent first saw it, whatever the coordinator's clock says.
    fn may_be_as_old(&self, transaction: &Transaction, now: Timestamp) -> bool {
        transaction.began.min(now.to_wall()) <= self.since.to_wall() + CLOCK_SKEW
            || self.on_partition.contains(transaction)
    }

    /// One that seems to have begun just after the hold counts only if it lasts from one search to
    /// the next. No time refutes a proof, since an old transaction can add the partition later.
    fn may_be_held_by(&self, transaction: &Transaction) -> bool {
        match self.producer {
            Some(producer) => transaction.producer_id == producer.id,
            None if matches!(self.state, State::Hanging) => false,
            None => {
                transaction.began <= self.since.to_wall() || self.on_partition.contains(transaction)
            }
        }
    }

    /// Returns the labels of the transaction's series, and its age.
    pub(super) fn describe(&self, id: &PartitionId, now: Timestamp) -> (Labels, Duration) {
        let seen = now.since(self.since);
        let own_id = self.producer.map(|producer| producer.id);
        let (state, name, producer_id, age) = match &self.state {
            State::Unknown => ("unknown", "", own_id, seen),
            State::Ongoing(it) => {
                ("ongoing", &*it.id, Some(it.producer_id), now.to_wall().since(it.began))
            }
            State::Hanging => {
                let last_write = self.producer.and_then(|producer| producer.last_write);
                let idle = last_write.map_or(Duration::ZERO, |at| now.to_wall().since(at));
                ("hanging", "", own_id, seen.max(idle))
            }
        };
        let labels = Labels::new([
            ("topic", id.topic.to_string()),
            ("partition", id.index.to_string()),
            ("transactional_id", name.into()),
            ("producer_id", producer_id.map(|id| id.to_string()).unwrap_or_default()),
            ("state", state.into()),
        ]);
        (labels, age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hold is first seen at this second, and each round is 10 s later.
    const START: u64 = 1000;

    fn at(second: u64) -> Timestamp {
        Timestamp::from_millis(second * 1000)
    }

    fn orders() -> PartitionId {
        PartitionId::new("orders", 0)
    }

    fn open(name: &str, producer_id: i64, began: u64) -> Transaction {
        let began = at(began).to_wall();
        Transaction { id: name.into(), producer_id, began, partitions: vec![orders()] }
    }

    fn all(open: impl Into<Vec<Transaction>>) -> Transactions {
        Transactions { open: open.into(), is_complete: true }
    }

    fn incomplete() -> Transactions {
        Transactions { open: Vec::new(), is_complete: false }
    }

    /// Returns what is reported after each search.
    fn play<const N: usize>(producer: Option<i64>, searches: [Transactions; N]) -> [String; N] {
        let mut hold = Hold::new(7, at(START));
        let last_write = Some(at(400).to_wall());
        hold.producer = producer.map(|id| Producer { id, last_write, transaction_start: Some(7) });
        let mut second = START;
        searches.map(|found| {
            second += 10;
            hold.confirm();
            hold.judge(&orders(), &found, at(second));
            let (labels, age) = hold.describe(&orders(), at(second));
            let [state, name] = ["state", "transactional_id"].map(|key| labels.get(key).unwrap());
            format!("{state}:{name}:{}", age.as_secs())
        })
    }

    #[test]
    fn the_producer_at_the_offset_is_named_or_else_the_oldest_on_the_partition() {
        let elsewhere = Transaction { partitions: Vec::new(), ..open("other", 3, 1) };
        let found = all([open("young", 1, 990), open("old", 2, 900), elsewhere]);
        assert_eq!(play(None, [found.clone()]), ["ongoing:old:110"]);
        assert_eq!(play(Some(1), [found]), ["ongoing:young:20"]);
    }

    #[test]
    fn hanging_needs_two_complete_searches_and_then_the_same_offset() {
        let states = play(Some(1), [all([]), all([]), all([]), incomplete()]);
        assert_eq!(states, ["unknown::10", "unknown::20", "hanging::630", "hanging::640"]);
    }

    #[test]
    fn an_incomplete_search_proves_nothing() {
        let states = play(None, [all([]), incomplete(), all([]), incomplete(), incomplete()]);
        assert!(states.iter().all(|state| state.starts_with("unknown")), "{states:?}");
    }

    #[test]
    fn later_transactions_do_not_hide_one_that_hangs() {
        let busy = [1009, 1019, 1029].map(|began| all([open("busy", 2, began)]));
        assert_eq!(play(None, busy)[2], "hanging::30");
    }

    #[test]
    fn a_long_transaction_that_began_well_after_the_hold_is_not_blamed() {
        let late = || all([open("innocent", 2, 1035)]);
        let states = play(None, [incomplete(), incomplete(), incomplete(), late(), late(), late()]);
        assert_eq!(states[3..], ["unknown::40", "unknown::50", "hanging::60"]);
    }

    #[test]
    fn only_the_producer_at_the_offset_refutes_a_proof() {
        let searches = || [all([]), all([]), all([]), all([open("old", 1, 900)])];
        assert_eq!(play(None, searches())[3], "hanging::40");
        assert_eq!(play(Some(1), searches())[3], "ongoing:old:140");
    }

    #[test]
    fn a_coordinator_that_moves_or_whose_clock_is_ahead_makes_nothing_hang() {
        let found = || all([open("slow", 1, 900)]);
        let moving = play(None, [found(), all([]), found(), all([]), found()]);
        assert!(moving.iter().all(|state| !state.starts_with("hanging")), "{moving:?}");
        let ahead = play(None, [(); 4].map(|()| all([open("slow", 1, 1030)])));
        assert_eq!(ahead[3], "ongoing:slow:10");
        let far_ahead = play(None, [(); 6].map(|()| all([open("slow", 1, 1300)])));
        assert_eq!(far_ahead[5], "ongoing:slow:0");
    }

    #[test]
    fn an_old_hold_is_searched_for_once_a_minute() {
        let mut hold = Hold::new(7, at(START));
        hold.judge(&orders(), &all([]), at(5000));
        assert!(!hold.is_search_due(at(5059)) && hold.is_search_due(at(5060)));
    }
}
