//! From commits and log ends, round after round, to where each group stands. No I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    survey::{Log, Survey},
    timeline::Timeline,
};
use crate::{kafka::PartitionId, series::Timestamp};

/// Remembers only the groups of the latest survey, and the partitions that they read.
#[derive(Default)]
pub(super) struct Tracker {
    pub(super) cursors: HashMap<Arc<str>, HashMap<PartitionId, Cursor>>,
    pub(super) timelines: HashMap<PartitionId, Timeline>,
}

/// What has been learnt since a commit last moved.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    commit: i64,
    /// When it was first seen with unread data.
    waiting: Option<Timestamp>,
    /// When its first unread record was written. It is estimated once, so that the time behind
    /// grows with the clock, whatever the producers do later.
    written: Option<Timestamp>,
}

/// One group on one partition. `None` is unknown.
pub(super) struct Position<'a> {
    pub(super) group: &'a Arc<str>,
    pub(super) partition: &'a PartitionId,
    pub(super) commit: i64,
    pub(super) lag: Option<i64>,
    /// The age of the first unread record.
    pub(super) behind: Option<Duration>,
    /// How long there has been unread data with no new commit.
    pub(super) stalled: Option<Duration>,
    /// From the log's start to the commit.
    pub(super) margin: Option<i64>,
}

impl Tracker {
    /// The positions are sorted by group and partition.
    pub(super) fn advance<'a>(&mut self, at: Timestamp, survey: &'a Survey) -> Vec<Position<'a>> {
        for (id, log) in &survey.logs {
            self.timelines.entry(id.clone()).or_default().record(at, log.end);
        }
        let (mut earlier, mut positions) = (std::mem::take(&mut self.cursors), Vec::new());
        for (group, commits) in &survey.commits {
            let earlier = earlier.remove(group).unwrap_or_default();
            let Some(commits) = commits else {
                self.cursors.insert(group.clone(), earlier);
                continue;
            };
            let cursors = commits.iter().map(|(partition, &commit)| {
                let before = earlier.get(partition);
                let unmoved = before.copied().filter(|before| before.commit == commit);
                let mut cursor = unmoved.unwrap_or(Cursor { commit, waiting: None, written: None });
                let log = survey.logs.get(partition);
                let lag = log.map(|log| (log.end - commit).max(0));
                let (behind, stalled) = match lag {
                    None => (None, None),
                    Some(0) => cursor.catch_up(),
                    Some(_) => cursor.wait(at, &self.timelines[partition], before.is_some()),
                };
                let margin = log.and_then(|Log { start, .. }| Some(commit - (*start)?));
                positions.push(Position { group, partition, commit, lag, behind, stalled, margin });
                (partition.clone(), cursor)
            });
            let cursors = cursors.collect();
            self.cursors.insert(group.clone(), cursors);
        }
        let read: HashSet<_> = self.cursors.values().flat_map(HashMap::keys).collect();
        self.timelines.retain(|id, _| read.contains(id));
        if self.timelines.len() < self.timelines.capacity() / 4 {
            self.timelines.shrink_to_fit();
        }
        positions
    }
}

/// The time behind, and the time stalled.
type Times = (Option<Duration>, Option<Duration>);

impl Cursor {
    fn catch_up(&mut self) -> Times {
        (self.waiting, self.written) = (None, None);
        (Some(Duration::ZERO), Some(Duration::ZERO))
    }

    /// One look at a commit cannot tell whether it moves.
    fn wait(&mut self, at: Timestamp, timeline: &Timeline, seen_before: bool) -> Times {
        self.written = self.written.or_else(|| timeline.written(self.commit));
        let stalled = at.since(*self.waiting.get_or_insert(at));
        (self.written.map(|written| at.since(written)), seen_before.then_some(stalled))
    }
}
