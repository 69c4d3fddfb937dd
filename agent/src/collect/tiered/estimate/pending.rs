//! One topic's segments that have rolled and, as far as JMX shows, are not uploaded.
//!
//! Kafka counts uploads only by topic, so each upload removes the oldest segment. Segments are
//! removed by count and never by size, so that errors of size cannot add up. When in doubt, the
//! estimate is too low. It has not seen what rolled before its start. So an empty queue means
//! unknown, and not 0, until an upload that has hung since then is ruled out.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crate::{
    collect::tiered::{lag::CopyLag, settings::UploadDue},
    series::Timestamp,
};

/// Kafka tries a waiting segment once per task interval. This many idle passes prove it has none.
const IDLE_PASSES: u32 = 3;
/// A failure needs more passes, so that a task interval longer than assumed hides no outage.
const IDLE_PASSES_AFTER_FAILURE: u32 = 20;
/// Beyond this many entries, further rolls are added to the newest one.
const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LogSize {
    pub bytes: u64,
    /// This includes the active segment.
    pub segments: u64,
}

/// What one round shows about one topic.
pub(super) struct TopicSample {
    pub at: Timestamp,
    /// These are the partitions led here, if all could be read.
    pub logs: Option<BTreeMap<i32, LogSize>>,
    /// An upload ended.
    pub copied: bool,
    pub requests: u64,
    pub errors: u64,
    /// No copier thread is busy, and no transaction holds the topic back.
    pub copier_idle: bool,
    pub due: UploadDue,
    pub task_interval: Duration,
}

#[derive(Default)]
pub(super) struct PendingSegments {
    partitions: BTreeMap<i32, PartitionState>,
    waiting: VecDeque<RolledSegments>,
    /// These uploads have begun, and have neither failed nor been counted as finished.
    uploads_started: u64,
    /// An upload was tried after the last one ended, so something waits.
    tried: bool,
    last_upload: Timestamp,
    last_failure: Option<Timestamp>,
    /// A round was missed, so a roll may show only after its upload.
    missed_round: bool,
    /// No upload from before the agent began to watch can still be hanging.
    no_earlier_hang: bool,
}

struct PartitionState {
    log: LogSize,
    /// This is an estimate.
    active_bytes: u64,
}

struct RolledSegments {
    partition: i32,
    at: Timestamp,
    segments: u64,
    bytes: u64,
}

impl PendingSegments {
    /// Returns `None` if the partitions could not be read, or if something may be waiting unseen.
    pub(super) fn update(&mut self, sample: TopicSample) -> Option<CopyLag> {
        if let Some(logs) = &sample.logs {
            // A segment that is delayed on purpose counts only while Kafka tries and fails.
            let due = self.tried || !matches!(sample.due, UploadDue::After { .. });
            self.add_rolls(logs, sample.at, due && !self.missed_round);
        }
        self.missed_round = sample.logs.is_none();
        self.apply_uploads(&sample);
        if self.missed_round {
            return None;
        }
        self.drop_untried(&sample);
        self.fit_to_disk(sample.at);
        self.no_earlier_hang |= self.rules_out_a_hang(&sample);
        (self.no_earlier_hang || !self.waiting.is_empty()).then(|| self.lag(sample.at))
    }

    /// A hung upload needs a rolled segment, holds a copier thread, and keeps its partition from
    /// uploading anything else.
    fn rules_out_a_hang(&self, sample: &TopicSample) -> bool {
        let with_rolled = self.partitions.values().filter(|each| each.log.segments > 1).count();
        with_rolled == 0 || sample.copier_idle || (sample.copied && self.partitions.len() == 1)
    }

    /// A roll at the same time as a deletion is not seen, and its upload then removes nothing.
    fn add_rolls(&mut self, logs: &BTreeMap<i32, LogSize>, at: Timestamp, are_waiting: bool) {
        if self.partitions.keys().any(|index| !logs.contains_key(index)) {
            self.partitions.retain(|index, _| logs.contains_key(index));
            // An entry from before the last upload may stand for one of the partition that left.
            let certain = |each: &RolledSegments| each.at > self.last_upload;
            self.waiting.retain(|each| certain(each) && logs.contains_key(&each.partition));
            self.tried = false;
        }
        for (&index, &log) in logs {
            let unwatched =
                || PartitionState { log, active_bytes: log.bytes / log.segments.max(1) };
            let partition = self.partitions.entry(index).or_insert_with(unwatched);
            let before = std::mem::replace(&mut partition.log, log);
            let growth = log.bytes.saturating_sub(before.bytes);
            let segments = log.segments.saturating_sub(before.segments);
            partition.active_bytes += growth;
            if segments > 0 {
                // Half of this round's share for one segment is taken to be in the new active one.
                let carried = growth / (2 * segments);
                let bytes = std::mem::replace(&mut partition.active_bytes, carried) - carried;
                if are_waiting {
                    self.push(RolledSegments { partition: index, at, segments, bytes });
                }
            }
        }
    }

    fn push(&mut self, entry: RolledSegments) {
        match self.waiting.get_mut(MAX_ENTRIES - 1) {
            Some(newest) => {
                newest.segments += entry.segments;
                newest.bytes += entry.bytes;
            }
            None => self.waiting.push_back(entry),
        }
    }

    /// Kafka counts an upload when it begins, and its bytes when it ends. So when one ends, all
    /// that have begun are removed, which is early by at most the size of the copier pool.
    fn apply_uploads(&mut self, sample: &TopicSample) {
        self.uploads_started =
            (self.uploads_started + sample.requests).saturating_sub(sample.errors);
        if sample.errors > 0 || (sample.requests > 0 && !sample.copied) {
            self.tried = true;
            self.last_failure = Some(sample.at);
        }
        if sample.copied {
            self.tried = false;
            self.last_upload = sample.at;
            let uploads = std::mem::take(&mut self.uploads_started);
            self.remove_oldest(uploads);
        }
    }

    fn remove_oldest(&mut self, mut segments: u64) {
        while let Some(oldest) = self.waiting.pop_front() {
            if oldest.segments > segments {
                let left = oldest.segments - segments;
                let bytes = oldest.bytes / oldest.segments * left;
                self.waiting.push_front(RolledSegments { segments: left, bytes, ..oldest });
                return;
            }
            segments -= oldest.segments;
        }
    }

    /// This keeps the estimate from drifting. A segment stays despite an idle copier if its topic
    /// is known to be due and no upload has ended since it rolled: Kafka is skipping the topic.
    fn drop_untried(&mut self, sample: &TopicSample) {
        let passed = |since, passes| sample.at.since(since) > sample.task_interval * passes;
        let is_settled = self.last_failure.is_none_or(|at| passed(at, IDLE_PASSES_AFTER_FAILURE));
        if sample.copier_idle && is_settled {
            let is_due = sample.due == UploadDue::AtOnce;
            let skipped = |entry: &RolledSegments| is_due && entry.at > self.last_upload;
            self.waiting.retain(|entry| !passed(entry.at, IDLE_PASSES) || skipped(entry));
            self.tried = false;
            self.uploads_started = 0;
        }
    }

    /// No more can wait than is on disk, and no less than the one segment that Kafka has tried.
    fn fit_to_disk(&mut self, at: Timestamp) {
        let longest = self.partitions.iter().max_by_key(|(_, each)| each.log.segments);
        if let Some((&partition, PartitionState { log, .. })) = longest
            && self.tried
            && self.waiting.is_empty()
        {
            let bytes = log.bytes / log.segments.max(1);
            self.push(RolledSegments { partition, at, segments: 1, bytes });
        }
        let rolled = self.partitions.values().map(|each| each.log.segments.saturating_sub(1));
        let entered: u64 = self.waiting.iter().map(|entry| entry.segments).sum();
        self.remove_oldest(entered.saturating_sub(rolled.sum()));
    }

    fn lag(&self, now: Timestamp) -> CopyLag {
        let Some(oldest) = self.waiting.front() else { return CopyLag::default() };
        let partitions: BTreeSet<_> = self.waiting.iter().map(|entry| entry.partition).collect();
        CopyLag {
            bytes: self.waiting.iter().map(|entry| entry.bytes.max(1)).sum(),
            age: now.since(oldest.at),
            stall: now.since(oldest.at.max(self.last_upload)),
            backlog: 0,
            partitions: partitions.len(),
        }
    }
}
