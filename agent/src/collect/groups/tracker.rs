//! Computes each group's position from the commits and log ends of successive rounds.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    offsets::{GroupOffsets, LogRange},
    resets::{Commit, Reset, Resets},
    timeline::OffsetTimeline,
};
use crate::{
    kafka::{Members, PartitionId},
    series::Timestamp,
};

/// A consumer that has read a whole transaction may stop this far behind, before its marker. Such
/// lag has no age, is not a stall, and cannot be lost.
pub(super) const TRANSACTION_MARKER: i64 = 1;

/// Remembers only the groups of the latest round, and the partitions that they read.
#[derive(Default)]
pub(super) struct PositionTracker {
    pub(super) cursors: HashMap<Arc<str>, HashMap<PartitionId, CommitState>>,
    pub(super) timelines: HashMap<PartitionId, OffsetTimeline>,
    /// These are the last that Kafka gave, since it gives none during a rebalance.
    subscriptions: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
    /// Few groups have any.
    resets: HashMap<Arc<str>, Resets>,
}

/// What the agent has learnt since a commit last moved.
#[derive(Clone, Copy)]
pub(super) struct CommitState {
    commit: Commit,
    /// This is the commit, or the next offset if the group stopped before a marker.
    first_unread: i64,
    /// This is when it was first seen with unread data.
    waiting: Option<Timestamp>,
    /// This is when its first unread record was written. It is estimated once, so that the time
    /// behind grows with the clock, whatever the producers do later.
    written: Option<Timestamp>,
}

/// One group on one partition. A field is `None` if it is unknown.
pub(super) struct Position<'a> {
    pub(super) group: &'a Arc<str>,
    pub(super) partition: &'a PartitionId,
    pub(super) commit: i64,
    pub(super) lag: Option<i64>,
    /// The commit is this many offsets beyond the log's end.
    pub(super) past_end: Option<i64>,
    /// The group has members, and none of them subscribes to the topic.
    pub(super) is_unsubscribed: bool,
    /// This is the age of the first unread record.
    pub(super) behind: Option<Duration>,
    /// There has been unread data with no new commit for this long.
    pub(super) stalled: Option<Duration>,
    /// This counts the offsets from the log's start to the commit.
    pub(super) margin: Option<i64>,
    /// The commit has gone back. This comes with the time since then.
    pub(super) reset: Option<(Reset, Duration)>,
}

impl PositionTracker {
    /// The positions are sorted by group and partition.
    pub(super) fn advance<'a>(
        &mut self,
        at: Timestamp,
        offsets: &'a GroupOffsets,
    ) -> Vec<Position<'a>> {
        for (id, log) in &offsets.logs {
            self.timelines.entry(id.clone()).or_default().record(at, log.end);
        }
        self.note_subscriptions(offsets);
        let mut earlier = std::mem::take(&mut self.cursors);
        let mut positions = Vec::new();
        for (group, commits) in &offsets.commits {
            let earlier = earlier.remove(group).unwrap_or_default();
            let Some(commits) = commits else {
                self.cursors.insert(group.clone(), earlier);
                continue;
            };
            let subscribed = self.subscriptions.get(group);
            let mut cursors = HashMap::with_capacity(commits.len());
            let share_lags = offsets.share_lags.get(group);
            let mut resets = self.resets.remove(group).unwrap_or_default();
            let first = positions.len();
            for (partition, &offset) in commits {
                let topic_id = offsets.topic_ids.get(&partition.topic).copied().unwrap_or(0);
                let commit = Commit { offset, topic_id };
                let before = earlier.get(partition);
                let log = offsets.logs.get(partition);
                resets.note_commit(at, partition, before.map(|before| before.commit), commit, log);

                // A share group may be done with records beyond its start offset.
                let told = share_lags.and_then(|lags| lags.get(partition));
                let read_to = log.zip(told).map_or(offset, |(log, lag)| offset.max(log.end - lag));
                let unmoved = before.copied().filter(|before| {
                    before.commit.offset == offset && before.commit.is_on_the_same_topic(commit)
                });
                let mut cursor = unmoved.unwrap_or(CommitState::at(commit, read_to));
                let lag = log.map(|log| (log.end - read_to).max(0));
                let (behind, stalled) = match lag {
                    None => (None, None),
                    Some(lag @ ..=TRANSACTION_MARKER) => cursor.caught_up(read_to + lag),
                    Some(_) => cursor.lagging(at, &self.timelines[partition], before.is_some()),
                };
                positions.push(Position {
                    group,
                    partition,
                    commit: offset,
                    lag,
                    past_end: log.map(|log| (offset - log.end).max(0)),
                    is_unsubscribed: subscribed.is_some_and(|it| !it.contains(&partition.topic)),
                    behind,
                    stalled,
                    margin: log.and_then(|LogRange { start, .. }| Some(read_to - (*start)?)),
                    reset: None,
                });
                cursors.insert(partition.clone(), cursor);
            }
            for (partition, cursor) in earlier {
                if offsets.denied_topics.contains(&partition.topic) {
                    cursors.entry(partition).or_insert(cursor);
                } else if !cursors.contains_key(&partition) {
                    resets.note_vanished(at, partition, cursor.commit);
                }
            }
            resets.forget_old(at);
            if !resets.is_empty() {
                for position in &mut positions[first..] {
                    position.reset = resets.get(position.partition).map(|it| (it, at.since(it.at)));
                }
                self.resets.insert(group.clone(), resets);
            }
            self.cursors.insert(group.clone(), cursors);
        }
        self.resets.retain(|group, _| offsets.commits.contains_key(group));
        let read: HashSet<_> = self.cursors.values().flat_map(HashMap::keys).collect();
        self.timelines.retain(|id, _| read.contains(id));
        if self.timelines.len() < self.timelines.capacity() / 4 {
            self.timelines.shrink_to_fit();
        }
        positions
    }

    fn note_subscriptions(&mut self, offsets: &GroupOffsets) {
        let mut earlier = std::mem::take(&mut self.subscriptions);
        for (group, members) in &offsets.members {
            let topics = match members {
                Some(Members { count: 0, .. }) => None,
                Some(Members { topics: Some(topics), .. }) => Some(topics.clone()),
                _ => earlier.remove(group),
            };
            if let Some(topics) = topics {
                self.subscriptions.insert(group.clone(), topics);
            }
        }
    }
}

/// The time behind, and the time stalled.
type Times = (Option<Duration>, Option<Duration>);

impl CommitState {
    fn at(commit: Commit, first_unread: i64) -> Self {
        Self { commit, first_unread, waiting: None, written: None }
    }

    fn caught_up(&mut self, first_unread: i64) -> Times {
        *self = Self::at(self.commit, first_unread);
        (Some(Duration::ZERO), Some(Duration::ZERO))
    }

    /// One sample of a commit cannot show whether it moves.
    fn lagging(&mut self, at: Timestamp, timeline: &OffsetTimeline, seen_before: bool) -> Times {
        self.written = self.written.or_else(|| timeline.written(self.first_unread));
        let stalled = at.since(*self.waiting.get_or_insert(at));
        (self.written.map(|written| at.since(written)), seen_before.then_some(stalled))
    }
}
