//! One partition's lag, from its offsets and its folder.

use std::time::Duration;

use super::folder::{Folder, Segment};
use crate::{
    collect::tiered::{lag::Lag, settings::Due},
    series::Timestamp,
};

/// Beyond two task intervals, the time that a new leader gets to find out how far it is uploaded.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) struct Offsets {
    /// `None` if nothing was ever uploaded, but also until a new leader has looked that up.
    pub tiered: Option<i64>,
    pub start: i64,
}

impl Offsets {
    /// The first that Kafka has yet to upload.
    pub(super) fn next(self) -> i64 {
        self.tiered.map_or(0, |tiered| tiered.saturating_add(1)).max(self.start)
    }
}

#[derive(Default)]
pub(super) struct Watch {
    first_seen: Option<Timestamp>,
    has_uploaded: bool,
    /// Since when there has been no tiered offset, and the active segment's base offset then.
    no_offset: Option<(Timestamp, i64)>,
    /// The end of the oldest waiting segment, and since when it has been the oldest.
    head: Option<(i64, Timestamp)>,
}

impl Watch {
    /// The broker may have restarted, or another may have led meanwhile.
    pub(super) fn interrupt(&mut self) {
        self.no_offset = None;
    }

    /// `None` while it cannot be told.
    pub(super) fn see(
        &mut self,
        now: Timestamp,
        offsets: Offsets,
        folder: &Folder,
        due: Due,
        task_interval: Duration,
    ) -> Option<Lag> {
        let first_seen = *self.first_seen.get_or_insert(now);
        let from = self.first_waiting(now, offsets, folder, task_interval)?;
        let rolled = &folder.rolled[folder.rolled.partition_point(|each| each.end <= from)..];
        let times = due_times(rolled, folder.active_bytes, due, now);
        // Kafka uploads in order, so one that is held back holds back the rest.
        let waiting = rolled.iter().zip(times).map_while(|(each, time)| Some((each, time?)));

        let (mut lag, earlier) = (Lag::default(), self.head.take());
        for (segment, due_at) in waiting {
            if self.head.is_none() {
                let same = earlier.filter(|&(end, _)| end == segment.end);
                let (_, since) = *self.head.insert(same.unwrap_or((segment.end, now)));
                (lag.age, lag.partitions) = (now.since(due_at), 1);
                lag.stall = now.since(since).min(lag.age);
            }
            lag.bytes += segment.bytes;
            lag.backlog += if due_at < first_seen { segment.bytes } else { 0 };
        }
        Some(lag)
    }

    /// With no tiered offset, what rolls under our eyes is surely waiting. What had rolled before
    /// is in doubt for a while, and then counts only if nothing says that it was ever uploaded.
    fn first_waiting(
        &mut self,
        now: Timestamp,
        offsets: Offsets,
        folder: &Folder,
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

/// When each segment became due, or `None` if it is not yet.
fn due_times(
    rolled: &[Segment],
    active_bytes: u64,
    due: Due,
    now: Timestamp,
) -> Vec<Option<Timestamp>> {
    let Due::After { time, bytes } = due else {
        return rolled.iter().map(|segment| Some(segment.rolled)).collect();
    };
    // The log's size, and the time, at each roll and now.
    let steps = rolled.iter().map(|each| (each.bytes, each.rolled)).chain([(active_bytes, now)]);
    let mut total = 0;
    let sizes: Vec<_> = steps
        .map(|(bytes, at)| {
            (
                {
                    total += bytes;
                    total
                },
                at,
            )
        })
        .collect();
    let due_at = |(segment, &(size, _)): (&Segment, &(u64, Timestamp))| {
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
        watch: Watch,
        start: i64,
        first_local: i64,
        due: Due,
    }

    impl Log {
        fn new() -> Self {
            Self { watch: Watch::default(), start: 0, first_local: 0, due: Due::AtOnce }
        }

        fn see(&mut self, second: u64, tiered: Option<i64>) -> Option<Lag> {
            let (offsets, active) = (Offsets { tiered, start: self.start }, second as i64 / 100);
            let rolled = (self.first_local / 10 + 1..=active).map(|number| {
                let time = at(number as u64 * 100);
                Segment { end: number * 10, bytes: 100, written: time, rolled: time }
            });
            let folder = Folder {
                first: self.first_local,
                active: active * 10,
                active_bytes: second % 100,
                rolled: rolled.filter(|segment| segment.end > offsets.next()).collect(),
                holds: None,
            };
            self.watch.see(at(second), offsets, &folder, self.due, Duration::from_secs(30))
        }

        fn bytes(&mut self, second: u64, tiered: Option<i64>) -> Option<u64> {
            self.see(second, tiered).map(|lag| lag.bytes)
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
        assert_eq!([500, 569].map(|at| log.see(at, None)), [None, None]);
        let lag = log.see(570, None).unwrap();
        assert_eq!((lag.bytes, lag.backlog, lag.age.as_secs()), (500, 400, 470));
    }

    #[test]
    fn a_restart_gives_a_gap_and_no_spike_however_long_the_metadata_takes() {
        let mut log = Log::new();
        assert_eq!(log.bytes(900, Some(89)), Some(0));
        let after = [910, 990, 1010].map(|at| log.bytes(at, None));
        assert_eq!(after, [None, Some(0), Some(100)]);
        assert_eq!(log.bytes(1020, Some(99)), Some(0));

        let mut unwatched = Log { first_local: 30, ..Log::new() };
        assert_eq!([910, 990].map(|at| unwatched.bytes(at, None)), [None, Some(0)]);
    }

    #[test]
    fn leadership_that_returns_is_doubted_afresh() {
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
            let lag = log.see(at, Some(tiered)).unwrap();
            (lag.age.as_secs(), lag.stall.as_secs())
        });
        assert_eq!(seen, [(300, 0), (340, 40), (250, 0), (260, 10), (0, 0)]);
    }

    #[test]
    fn a_segment_that_is_held_back_on_purpose_waits_only_once_it_is_due() {
        let seen = |time: Option<u64>, bytes, second| {
            let due = Due::After { time: time.map(Duration::from_secs), bytes };
            let lag = Log { due, ..Log::new() }.see(second, Some(9)).unwrap();
            (lag.bytes, lag.age.as_secs())
        };
        assert_eq!([449, 470].map(|at| seen(Some(250), None, at)), [(0, 0), (100, 20)]);
        assert_eq!([349, 410].map(|at| seen(None, Some(150), at)), [(0, 0), (100, 10)]);
        assert_eq!(seen(Some(9_000), Some(150), 410), (100, 10));
    }
}
