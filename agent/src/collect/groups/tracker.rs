//! Computes each group's position from the commits and log ends of successive rounds.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    offsets::{GroupOffsets, LogRange},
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
}

/// What the agent has learnt since a commit last moved.
#[derive(Clone, Copy)]
pub(super) struct CommitState {
    commit: i64,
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
            for (partition, &commit) in commits {
                let before = earlier.get(partition);
                let unmoved = before.copied().filter(|before| before.commit == commit);
                let mut cursor = unmoved.unwrap_or(CommitState::at(commit));
                let log = offsets.logs.get(partition);
                let lag = log.map(|log| (log.end - commit).max(0));
                let (behind, stalled) = match lag {
                    None => (None, None),
                    Some(lag @ ..=TRANSACTION_MARKER) => cursor.caught_up(lag),
                    Some(_) => cursor.lagging(at, &self.timelines[partition], before.is_some()),
                };
                positions.push(Position {
                    group,
                    partition,
                    commit,
                    lag,
                    past_end: log.map(|log| (commit - log.end).max(0)),
                    is_unsubscribed: subscribed.is_some_and(|it| !it.contains(&partition.topic)),
                    behind,
                    stalled,
                    margin: log.and_then(|LogRange { start, .. }| Some(commit - (*start)?)),
                });
                cursors.insert(partition.clone(), cursor);
            }
            for (partition, cursor) in earlier {
                if offsets.denied_topics.contains(&partition.topic) {
                    cursors.entry(partition).or_insert(cursor);
                }
            }
            self.cursors.insert(group.clone(), cursors);
        }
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
    fn at(commit: i64) -> Self {
        Self { commit, first_unread: commit, waiting: None, written: None }
    }

    fn caught_up(&mut self, lag: i64) -> Times {
        *self = Self { first_unread: self.commit + lag, ..Self::at(self.commit) };
        (Some(Duration::ZERO), Some(Duration::ZERO))
    }

    /// One sample of a commit cannot show whether it moves.
    fn lagging(&mut self, at: Timestamp, timeline: &OffsetTimeline, seen_before: bool) -> Times {
        self.written = self.written.or_else(|| timeline.written(self.first_unread));
        let stalled = at.since(*self.waiting.get_or_insert(at));
        (self.written.map(|written| at.since(written)), seen_before.then_some(stalled))
    }
}
