//! One topic's segments that have rolled and, as far as JMX shows, are not uploaded.
//!
//! Kafka counts uploads only by topic, so each settles the oldest entry. Entries are settled by
//! count and never by size, so that errors of size cannot add up. In doubt the ledger reads low.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crate::{
    collect::tiered::{lag::Lag, settings::Due},
    series::Timestamp,
};

/// Kafka tries a waiting segment once every task interval. These many prove that it has none.
const PASSES: u32 = 3;
/// After a failure, so that a task interval longer than the one assumed does not hide an outage.
const PASSES_AFTER_TROUBLE: u32 = 20;
/// Past this, further rolls join the newest entry.
const ENTRIES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Log {
    pub bytes: u64,
    /// The active one included.
    pub segments: u64,
}

/// One round.
pub(super) struct Seen {
    pub at: Timestamp,
    /// The partitions led here, if all could be read.
    pub logs: Option<BTreeMap<i32, Log>>,
    /// An upload ended.
    pub copied: bool,
    pub requests: u64,
    pub errors: u64,
    /// No copier thread is busy, and no transaction holds the topic back.
    pub at_rest: bool,
    pub due: Due,
    pub task_interval: Duration,
}

#[derive(Default)]
pub(super) struct Ledger {
    partitions: BTreeMap<i32, Partition>,
    waiting: VecDeque<Entry>,
    /// Uploads that have begun, and neither failed nor been settled.
    begun: u64,
    /// An upload was tried after the last one ended, so something waits.
    tried: bool,
    last_upload: Timestamp,
    last_trouble: Option<Timestamp>,
    /// A round was missed, so a roll may show only after its upload.
    missed: bool,
}

struct Partition {
    log: Log,
    /// As far as it can be told.
    active_bytes: u64,
}

struct Entry {
    partition: i32,
    at: Timestamp,
    segments: u64,
    bytes: u64,
}

impl Ledger {
    /// `None` if the partitions could not be read.
    pub(super) fn update(&mut self, seen: Seen) -> Option<Lag> {
        if let Some(logs) = &seen.logs {
            // A segment that is held back on purpose counts only while Kafka tries in vain.
            let due = self.tried || !matches!(seen.due, Due::After { .. });
            self.enter_rolls(logs, seen.at, due && !self.missed);
        }
        self.missed = seen.logs.is_none();
        self.settle_uploads(&seen);
        if self.missed {
            return None;
        }
        self.forget_what_kafka_does_not_try(&seen);
        self.fit_to_disk(seen.at);
        Some(self.lag(seen.at))
    }

    /// A roll that coincides with a deletion goes unseen, and its upload then settles nothing.
    fn enter_rolls(&mut self, logs: &BTreeMap<i32, Log>, at: Timestamp, they_wait: bool) {
        if self.partitions.keys().any(|index| !logs.contains_key(index)) {
            self.partitions.retain(|index, _| logs.contains_key(index));
            // An entry from before the last upload may stand for one of the partition that left.
            let certain = |each: &Entry| each.at > self.last_upload;
            self.waiting.retain(|each| certain(each) && logs.contains_key(&each.partition));
            self.tried = false;
        }
        for (&index, &log) in logs {
            let unwatched = || Partition { log, active_bytes: log.bytes / log.segments.max(1) };
            let partition = self.partitions.entry(index).or_insert_with(unwatched);
            let before = std::mem::replace(&mut partition.log, log);
            let growth = log.bytes.saturating_sub(before.bytes);
            let segments = log.segments.saturating_sub(before.segments);
            partition.active_bytes += growth;
            if segments > 0 {
                // Half of this round's share for one segment is taken to be in the new active one.
                let carried = growth / (2 * segments);
                let bytes = std::mem::replace(&mut partition.active_bytes, carried) - carried;
                if they_wait {
                    self.enter(Entry { partition: index, at, segments, bytes });
                }
            }
        }
    }

    fn enter(&mut self, entry: Entry) {
        match self.waiting.get_mut(ENTRIES - 1) {
            Some(newest) => {
                newest.segments += entry.segments;
                newest.bytes += entry.bytes;
            }
            None => self.waiting.push_back(entry),
        }
    }

    /// Kafka counts an upload when it begins, and its bytes when it ends. So when one ends, all
    /// that have begun are settled, which is early by at most the size of the copier pool.
    fn settle_uploads(&mut self, seen: &Seen) {
        self.begun = (self.begun + seen.requests).saturating_sub(seen.errors);
        if seen.errors > 0 || (seen.requests > 0 && !seen.copied) {
            (self.tried, self.last_trouble) = (true, Some(seen.at));
        }
        if seen.copied {
            (self.tried, self.last_upload) = (false, seen.at);
            let uploads = std::mem::take(&mut self.begun);
            self.settle(uploads);
        }
    }

    fn settle(&mut self, mut segments: u64) {
        while let Some(oldest) = self.waiting.pop_front() {
            if oldest.segments > segments {
                let left = oldest.segments - segments;
                let bytes = oldest.bytes / oldest.segments * left;
                return self.waiting.push_front(Entry { segments: left, bytes, ..oldest });
            }
            segments -= oldest.segments;
        }
    }

    /// This is what keeps the ledger from drifting. Where a topic is known to be due and no upload
    /// has ended since the roll, an idle copier is no excuse: Kafka is skipping the topic.
    fn forget_what_kafka_does_not_try(&mut self, seen: &Seen) {
        let passed = |since, passes| seen.at.since(since) > seen.task_interval * passes;
        if seen.at_rest && self.last_trouble.is_none_or(|at| passed(at, PASSES_AFTER_TROUBLE)) {
            let skipped = |entry: &Entry| seen.due == Due::AtOnce && entry.at > self.last_upload;
            self.waiting.retain(|entry| !passed(entry.at, PASSES) || skipped(entry));
            (self.tried, self.begun) = (false, 0);
        }
    }

    /// No more can wait than is on disk, and no less than the one segment that Kafka has tried.
    fn fit_to_disk(&mut self, at: Timestamp) {
        let longest = self.partitions.iter().max_by_key(|(_, each)| each.log.segments);
        if let Some((&partition, Partition { log, .. })) = longest
            && self.tried
            && self.waiting.is_empty()
        {
            let bytes = log.bytes / log.segments.max(1);
            self.enter(Entry { partition, at, segments: 1, bytes });
        }
        let rolled = self.partitions.values().map(|each| each.log.segments.saturating_sub(1));
        let entered: u64 = self.waiting.iter().map(|entry| entry.segments).sum();
        self.settle(entered.saturating_sub(rolled.sum()));
    }

    fn lag(&self, now: Timestamp) -> Lag {
        let Some(oldest) = self.waiting.front() else { return Lag::default() };
        let partitions: BTreeSet<_> = self.waiting.iter().map(|entry| entry.partition).collect();
        Lag {
            bytes: self.waiting.iter().map(|entry| entry.bytes.max(1)).sum(),
            age: now.since(oldest.at),
            stall: now.since(oldest.at.max(self.last_upload)),
            backlog: 0,
            partitions: partitions.len(),
        }
    }
}
