//! One partition's lag, from its offsets and its folder.

use std::{collections::BTreeMap, time::Duration};

use super::folder::{FolderListing, Segment};
use crate::{
    collect::tiered::{lag::CopyLag, settings::UploadDue},
    series::{Timestamp, WallTime},
};

/// A new leader gets two task intervals and this long to find its uploaded offset.
pub(in crate::collect::tiered) const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(in crate::collect::tiered) struct UploadOffsets {
    /// It is `None` if nothing was ever uploaded, but also until a new leader has looked it up.
    pub tiered: Option<i64>,
    pub start: i64,
}

impl UploadOffsets {
    /// Returns the first offset that Kafka has yet to upload.
    pub(in crate::collect::tiered) fn next(self) -> i64 {
        self.tiered.map_or(0, |tiered| tiered.saturating_add(1)).max(self.start)
    }
}

#[derive(Default)]
pub(super) struct PartitionLag {
    first_seen: Option<Timestamp>,
    has_uploaded: bool,
    /// This is when the tiered offset went missing, with the active segment's base offset then.
    no_offset: Option<(Timestamp, i64)>,
    /// This is the end of the oldest waiting segment, with the time when it became the oldest.
    head: Option<(i64, Timestamp)>,
    /// This is the time of the last update, with the active segment's base offset then.
    last_update: Option<(Timestamp, i64)>,
    /// This is when each waiting segment became due, by its end offset. A file's time is read only
    /// once, so that a later step of the wall clock changes no age.
    due: BTreeMap<i64, Timestamp>,
}

impl PartitionLag {
    /// The broker may have restarted, or another may have led meanwhile.
    pub(super) fn interrupt(&mut self) {
        self.no_offset = None;
    }

    /// Returns `None` while the lag is unknown. `wall` is `now` on the clock that files use.
    pub(super) fn update(
        &mut self,
        now: Timestamp,
        wall: WallTime,
        offsets: UploadOffsets,
        folder: &FolderListing,
        due: UploadDue,
        task_interval: Duration,
    ) -> Option<CopyLag> {
        let first_seen = *self.first_seen.get_or_insert(now);
        let last_update = self.last_update.replace((now, folder.active));
        let from = self.first_waiting(now, offsets, folder, task_interval)?;
        let rolled = &folder.rolled[folder.rolled.partition_point(|each| each.end <= from)..];
        let times = due_times(rolled, folder.active_bytes, due, wall);
        // Kafka uploads in order, so one that is held back holds back the rest.
        let waiting = rolled.iter().zip(times).map_while(|(each, time)| Some((each, time?)));

        let mut lag = CopyLag::default();
        let earlier = self.head.take();
        let known = std::mem::take(&mut self.due);
        for (segment, file_time) in waiting {
            let mut due_at = now - wall.since(file_time);
            // A segment that was active at the last update cannot have rolled before it.
            if let Some((looked, active)) = last_update
                && segment.end > active
            {
                due_at = due_at.max(looked);
            }
            let due_at = known.get(&segment.end).copied().unwrap_or(due_at);
            self.due.insert(segment.end, due_at);
            if self.head.is_none() {
                let same = earlier.filter(|&(end, _)| end == segment.end);
                let (_, since) = *self.head.insert(same.unwrap_or((segment.end, now)));
                lag.age = now.since(due_at);
                lag.partitions = 1;
                lag.stall = now.since(since).min(lag.age);
            }
            lag.bytes += segment.bytes;
            lag.backlog += if due_at < first_seen { segment.bytes } else { 0 };
        }
        Some(lag)
    }

    /// With no tiered offset, a segment that the agent sees roll is certainly waiting. An older one
    /// is unknown for a while, and then counts only if nothing shows that it was uploaded.
    fn first_waiting(
        &mut self,
        now: Timestamp,
        offsets: UploadOffsets,
        folder: &FolderListing,
        task_interval: Duration,
    ) -> Option<i64> {
        self.has_uploaded |= offsets.tiered.is_some() || offsets.start < folder.first;
        if offsets.tiered.is_some() {
            self.no_offset = None;
            return Some(offsets.next());
        }
        let (since, active) = *self.no_offset.get_or_insert((now, folder.active));
        let doubtful = folder.rolled.first().is_some_and(|oldest| oldest.end <= active);
        if doubtful && now.since(since) < task_interval * 2 + GRACE {
            return None;
        }
        Some(if self.has_uploaded { active.max(offsets.start) } else { offsets.start })
    }
}

/// Returns when each segment became due, or `None` if it is not due yet.
fn due_times(
    rolled: &[Segment],
    active_bytes: u64,
    due: UploadDue,
    now: WallTime,
) -> Vec<Option<WallTime>> {
    let UploadDue::After { time, bytes } = due else {
        return rolled.iter().map(|segment| Some(segment.rolled)).collect();
    };
    // This lists the log's size and the time, at each roll and now.
    let mut sizes = Vec::new();
    let mut total = 0;
    for segment in rolled {
        total += segment.bytes;
        sizes.push((total, segment.rolled));
    }
    sizes.push((total + active_bytes, now));
    let due_at = |(segment, &(size, _)): (&Segment, &(u64, WallTime))| {
        let by_time = time.map(|time| segment.written + time).filter(|&at| at <= now);
        let reached = |bytes| sizes.partition_point(|each| each.0 < size.saturating_add(bytes));
        let by_size = bytes.and_then(|bytes| Some(sizes.get(reached(bytes))?.1));
        Some(by_time.into_iter().chain(by_size).min()?.max(segment.rolled))
    };
    rolled.iter().zip(&sizes).map(due_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Timestamp {
        Timestamp::from_millis(second * 1000)
    }

    /// Segment `n` has the offsets from `10 n`, holds 100 bytes, and rolls at second `100 (n + 1)`.
    struct Log {
        watch: PartitionLag,
        start: i64,
        first_local: i64,
        due: UploadDue,
        /// How far the wall clock is ahead of the one that stamped the files, in seconds.
        wall_ahead: i64,
        /// How far the steady clock is ahead of that one.
        steady_ahead: u64,
    }

    impl Log {
        fn new() -> Self {
            Self {
                watch: PartitionLag::default(),
                start: 0,
                first_local: 0,
                due: UploadDue::AtOnce,
                wall_ahead: 0,
                steady_ahead: 0,
            }
        }

        fn update(&mut self, second: u64, tiered: Option<i64>) -> Option<CopyLag> {
            let (offsets, active) =
                (UploadOffsets { tiered, start: self.start }, second as i64 / 100);
            let rolled = (self.first_local / 10 + 1..=active).map(|number| {
                let time = WallTime::from_millis(number as u64 * 100_000);
                Segment { end: number * 10, bytes: 100, written: time, rolled: time }
            });
            let folder = FolderListing {
                first: self.first_local,
                active: active * 10,
                first_written: None,
                active_bytes: second % 100,
                rolled: rolled.filter(|segment| segment.end > offsets.next()).collect(),
                valid_for: None,
            };
            let wall = WallTime::from_millis(second.saturating_add_signed(self.wall_ahead) * 1000);
            let now = at(second + self.steady_ahead);
            self.watch.update(now, wall, offsets, &folder, self.due, Duration::from_secs(30))
        }

        fn bytes(&mut self, second: u64, tiered: Option<i64>) -> Option<u64> {
            self.update(second, tiered).map(|lag| lag.bytes)
        }
    }

    #[test]
    fn a_partition_that_never_uploaded_shows_its_first_roll_at_once() {
        let mut log = Log::new();
        assert_eq!([99, 100, 250].map(|at| log.bytes(at, None)), [0, 100, 200].map(Some));
    }

    #[test]
    fn segments_from_before_the_agent_count_once_the_leader_has_had_time() {
        let mut log = Log::new();
        assert_eq!([500, 569].map(|at| log.update(at, None)), [None, None]);
        let lag = log.update(570, None).unwrap();
        assert_eq!((lag.bytes, lag.backlog, lag.age.as_secs()), (500, 400, 470));
    }

    #[test]
    fn a_restart_gives_no_spike_however_long_the_metadata_takes() {
        let mut log = Log::new();
        assert_eq!(log.bytes(900, Some(89)), Some(0));
        let after = [910, 990, 1010].map(|at| log.bytes(at, None));
        assert_eq!(after, [None, Some(0), Some(100)]);
        assert_eq!(log.bytes(1020, Some(99)), Some(0));

        let mut unwatched = Log { first_local: 30, ..Log::new() };
        assert_eq!([910, 990].map(|at| unwatched.bytes(at, None)), [None, Some(0)]);
    }

    #[test]
    fn an_age_is_true_when_the_agent_started_under_a_wrong_clock() {
        let mut log = Log { steady_ahead: 7200, ..Log::new() };
        assert_eq!(log.update(550, Some(9)).unwrap().age.as_secs(), 350);
    }

    #[test]
    fn a_step_of_the_wall_clock_changes_no_age() {
        for step in [-500, 7200] {
            let mut log = Log::new();
            log.update(550, Some(9));
            log.wall_ahead = step;
            assert_eq!(log.update(560, Some(9)).unwrap().age.as_secs(), 360, "{step}");
        }

        let mut log = Log::new();
        log.update(595, Some(49));
        log.wall_ahead = 7200;
        assert_eq!(
            log.update(605, Some(49)).unwrap().age.as_secs(),
            10,
            "it rolled just before the step"
        );
    }

    #[test]
    fn the_lag_is_unknown_again_when_leadership_returns() {
        let mut log = Log::new();
        assert_eq!(log.bytes(50, None), Some(0));
        log.watch.interrupt();
        assert_eq!(log.bytes(900, None), None);
    }

    #[test]
    fn segments_below_the_log_start_are_not_waiting() {
        assert_eq!(Log { start: 35, ..Log::new() }.bytes(500, Some(9)), Some(200));
    }

    #[test]
    fn the_stall_ends_with_each_upload_while_the_age_goes_on() {
        let mut log = Log::new();
        let seen = [(500, 9), (540, 9), (550, 19), (560, 19), (570, 49)].map(|(at, tiered)| {
            let lag = log.update(at, Some(tiered)).unwrap();
            (lag.age.as_secs(), lag.stall.as_secs())
        });
        assert_eq!(seen, [(300, 0), (340, 40), (250, 0), (260, 10), (0, 0)]);
    }

    #[test]
    fn a_segment_that_is_held_back_on_purpose_waits_only_once_it_is_due() {
        let seen = |time: Option<u64>, bytes, second| {
            let due = UploadDue::After { time: time.map(Duration::from_secs), bytes };
            let lag = Log { due, ..Log::new() }.update(second, Some(9)).unwrap();
            (lag.bytes, lag.age.as_secs())
        };
        assert_eq!([449, 470].map(|at| seen(Some(250), None, at)), [(0, 0), (100, 20)]);
        assert_eq!([349, 410].map(|at| seen(None, Some(150), at)), [(0, 0), (100, 10)]);
        assert_eq!(seen(Some(9_000), Some(150), 410), (100, 10));
    }
}
