//! A lower bound on the copy lag from offsets alone, which also covers rolls before the agent's
//! start.
//!
//! If nothing on the local disk is uploaded, every rolled segment there waits. Otherwise the bytes
//! past the last upload can only be guessed from their share of the offsets. So those count only if
//! they would fill two segments, and while a copier thread has been busy all the time.

use std::{collections::BTreeMap, time::Duration};

use super::pending::LogSize;
use crate::{
    collect::tiered::{
        exact::{GRACE, UploadOffsets},
        lag::CopyLag,
    },
    kafka::{Broker, Client, Error, Offset, PartitionId},
    series::Timestamp,
};

#[derive(Clone, Copy, Debug)]
pub(in crate::collect::tiered) struct PartitionOffsets {
    pub offsets: UploadOffsets,
    pub local_start: i64,
    pub end: i64,
}

pub(in crate::collect::tiered) type OffsetsByPartition = BTreeMap<PartitionId, PartitionOffsets>;

/// Leaves out a partition for which any offset is unknown.
pub(in crate::collect::tiered) async fn positions(
    client: &Client,
    led: &BTreeMap<PartitionId, Option<UploadOffsets>>,
) -> Result<OffsetsByPartition, Error> {
    let ids = Vec::from_iter(led.keys().cloned());
    let local_starts = client.offsets(Broker::Local, Offset::EarliestLocal, &ids).await?;
    let ends = client.offsets(Broker::Local, Offset::Latest, &ids).await?;
    let mut positions = OffsetsByPartition::new();
    for (id, offsets) in led {
        let Some(offsets) = *offsets else { continue };
        if let (&Ok(Some(local_start)), &Ok(Some(end))) = (&local_starts[id], &ends[id]) {
            positions.insert(id.clone(), PartitionOffsets { offsets, local_start, end });
        }
    }
    Ok(positions)
}

/// What one round shows about one partition.
#[derive(Clone, Copy)]
pub(super) struct PartitionSample {
    pub at: Timestamp,
    pub position: PartitionOffsets,
    pub log: LogSize,
    pub segment_bytes: u64,
    pub copier_idle: bool,
    pub task_interval: Duration,
}

#[derive(Default)]
pub(super) struct LowerBound {
    has_uploaded: bool,
    /// This is the first offset that waits, and the time when it was first seen waiting.
    head: Option<(i64, Timestamp)>,
}

impl LowerBound {
    pub(super) fn was_waiting(&self) -> bool {
        self.head.is_some()
    }

    /// The age counts only the time that the agent has watched.
    pub(super) fn update(&mut self, sample: PartitionSample) -> CopyLag {
        let PartitionOffsets { offsets, local_start, .. } = sample.position;
        self.has_uploaded |= offsets.tiered.is_some() || offsets.start < local_start;
        let earlier = self.head.take();
        // A new leader gives no uploaded offset until it has looked that up.
        let is_unsure = offsets.tiered.is_none();
        let bytes = waiting_bytes(sample);
        if bytes == 0 || (is_unsure && self.has_uploaded) {
            return CopyLag::default();
        }
        let since = match earlier {
            Some((next, since)) if next == offsets.next() => since,
            _ => sample.at,
        };
        self.head = Some((offsets.next(), since));
        let age = sample.at.since(since);
        if is_unsure && age < sample.task_interval * 2 + GRACE {
            return CopyLag::default();
        }
        CopyLag { bytes, age, stall: age, backlog: 0, partitions: 1 }
    }
}

fn waiting_bytes(sample: PartitionSample) -> u64 {
    let PartitionSample { log, segment_bytes, .. } = sample;
    let PartitionOffsets { offsets, local_start, end } = sample.position;
    let next = offsets.next();
    if log.segments < 2 || next >= end {
        return 0;
    }
    if next <= local_start {
        return log.bytes - log.bytes / log.segments;
    }
    let share = end.abs_diff(next) as f64 / end.abs_diff(local_start) as f64;
    let past_upload = (log.bytes as f64 * share) as u64;
    if sample.copier_idle || past_upload / 2 < segment_bytes {
        return 0;
    }
    past_upload - segment_bytes / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten local segments of 100 bytes, with the offsets from 1,000 to 2,000.
    fn sample(second: u64, tiered: Option<i64>) -> PartitionSample {
        PartitionSample {
            at: Timestamp::from_millis(second * 1000),
            position: PartitionOffsets {
                offsets: UploadOffsets { tiered, start: 0 },
                local_start: 1000,
                end: 2000,
            },
            log: LogSize { bytes: 1000, segments: 10 },
            segment_bytes: 100,
            copier_idle: false,
            task_interval: Duration::from_secs(30),
        }
    }

    #[test]
    fn a_hang_from_before_the_start_shows_until_its_uploads_end() {
        let mut lower_bound = LowerBound::default();
        let sample = [(0, 999), (900, 999), (910, 1499), (920, 1899)].map(|(second, tiered)| {
            let lag = lower_bound.update(sample(second, Some(tiered)));
            (lag.bytes, lag.age.as_secs())
        });
        assert_eq!(sample, [(900, 0), (900, 900), (450, 0), (0, 0)]);
    }

    #[test]
    fn a_guess_counts_only_while_a_copier_thread_is_busy() {
        let copier_idle = |tiered| PartitionSample { copier_idle: true, ..sample(0, Some(tiered)) };
        assert_eq!(LowerBound::default().update(copier_idle(1499)).bytes, 0);
        assert_eq!(LowerBound::default().update(copier_idle(999)).bytes, 900);
    }

    #[test]
    fn a_leader_that_gives_no_uploaded_offset_lags_only_if_it_never_uploaded() {
        let bytes = |start| {
            let mut lower_bound = LowerBound::default();
            [0, 69, 70].map(|second| {
                let mut sample = sample(second, None);
                sample.position.offsets.start = start;
                lower_bound.update(sample).bytes
            })
        };
        assert_eq!([bytes(1000), bytes(0)], [[0, 0, 900], [0, 0, 0]]);
    }
}
