//! Follows the commits that have gone back, until the group has read that part again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::offsets::LogRange;
use crate::{kafka::PartitionId, series::Timestamp};

/// A vanished commit, and a reset that the group has made up for, are remembered for this long.
const KEPT: Duration = Duration::from_secs(60 * 60);
/// The most vanished commits that are remembered for one group.
const MAX_VANISHED: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) struct Commit {
    pub(super) offset: i64,
    /// It is 0 if Kafka did not say.
    pub(super) topic_id: u128,
}

impl Commit {
    /// The offsets of a topic that was created again have nothing to do with the earlier ones.
    pub(super) fn is_on_the_same_topic(self, other: Self) -> bool {
        self.topic_id == other.topic_id || self.topic_id == 0 || other.topic_id == 0
    }
}

/// One commit that went back.
#[derive(Clone, Copy)]
pub(super) struct Reset {
    pub(super) from: i64,
    pub(super) to: i64,
    pub(super) at: Timestamp,
    /// The commit had vanished, or it went back nearly to the log's start.
    pub(super) has_started_over: bool,
    topic_id: u128,
    /// This is when the commit reached `from` again.
    caught_up: Option<Timestamp>,
}

/// The resets of one group.
#[derive(Default)]
pub(super) struct Resets {
    resets: HashMap<PartitionId, Reset>,
    vanished: HashMap<PartitionId, (Commit, Timestamp)>,
}

impl Resets {
    pub(super) fn is_empty(&self) -> bool {
        self.resets.is_empty() && self.vanished.is_empty()
    }

    pub(super) fn get(&self, partition: &PartitionId) -> Option<Reset> {
        self.resets.get(partition).copied()
    }

    /// `before` is the commit in the last round that read the group.
    pub(super) fn note_commit(
        &mut self,
        at: Timestamp,
        partition: &PartitionId,
        before: Option<Commit>,
        commit: Commit,
        log: Option<&LogRange>,
    ) {
        if self.is_empty() && before.is_none_or(|before| before.offset <= commit.offset) {
            return;
        }
        let vanished = self.vanished.remove(partition).map(|(commit, _)| commit);
        let mut reset = self.resets.remove(partition);
        if let Some(before) = before.or(vanished)
            && commit.offset < before.offset
        {
            let unfinished = reset.filter(|earlier| earlier.caught_up.is_none());
            let from = unfinished.map_or(before.offset, |earlier| earlier.from);
            let to = unfinished.map_or(commit.offset, |earlier| earlier.to.min(commit.offset));
            let start = log.and_then(|log| log.start);
            let has_started_over = vanished.is_some()
                || unfinished.is_some_and(|earlier| earlier.has_started_over)
                || start.is_some_and(|start| to - start <= (from - start) / 10);
            let topic_id = before.topic_id;
            reset = Some(Reset { from, to, at, has_started_over, topic_id, caught_up: None });
        }

        let Some(mut reset) = reset else { return };
        let earlier = Commit { offset: reset.from, topic_id: reset.topic_id };
        // A group cannot read again what the log does not have, as after a truncation.
        if !earlier.is_on_the_same_topic(commit) || log.is_some_and(|log| log.end < reset.from) {
            return;
        }
        if commit.offset >= reset.from {
            reset.caught_up.get_or_insert(at);
        }
        self.resets.insert(partition.clone(), reset);
    }

    pub(super) fn note_vanished(&mut self, at: Timestamp, partition: PartitionId, last: Commit) {
        self.resets.remove(&partition);
        if self.vanished.len() < MAX_VANISHED {
            self.vanished.insert(partition, (last, at));
        }
    }

    /// A new reset also ends the finished ones on its topic, so that their sizes do not add up.
    pub(super) fn forget_old(&mut self, at: Timestamp) {
        let new = self.resets.iter().filter(|(_, reset)| reset.at == at);
        let topics: HashSet<Arc<str>> = new.map(|(id, _)| id.topic.clone()).collect();
        self.resets.retain(|id, reset| {
            reset.caught_up.is_none_or(|then| at.since(then) < KEPT && !topics.contains(&id.topic))
        });
        self.vanished.retain(|_, (_, then)| at.since(*then) < KEPT);
    }
}
