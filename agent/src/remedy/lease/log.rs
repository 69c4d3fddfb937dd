//! Keeps a table up to date with the lease topic, appends to that, and keeps it short.

use std::{collections::BTreeMap, mem, time::Duration};

use serde::Deserialize;
#[cfg(not(test))]
use serde_json::from_slice as parse;

use super::{
    Lease, LeaseOp, LeaseTable, Traffic,
    record::{LATEST_FORMAT, LeaseRecord},
    table::MAX_ENTRIES,
};
#[cfg(test)]
use crate::remedy::tests::parsed::parse;
use crate::{
    kafka::{self, Cursor},
    remedy::{Cluster, Error, Result, Target},
    series::{Timestamp, WallTime},
};

const CHECK_TOPIC_EVERY: Duration = Duration::from_secs(10 * 60);
/// This is well within Kafka's default limit for a record.
const MAX_CHECKPOINT: usize = 512 << 10;
/// It limits one sync, so that a flooded topic delays nothing for long.
const MAX_FETCHES: usize = 64;
/// The table copies an agent's name to every lease that it keeps. Ours have at most 20 bytes.
const MAX_AGENT_BYTES: usize = 64;
/// A topic that was just made takes a moment to get a leader.
const NEW_TOPIC_TRIES: u32 = 20;
/// How long a report of a broker's traffic counts.
const TRAFFIC_LASTS: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct LeaseLog {
    pub table: LeaseTable,
    /// The table has been applied to what was then the log's end.
    pub is_complete: bool,
    cursor: Cursor,
    /// The topic's first offset, when the table was begun.
    start: i64,
    /// The last lease that was closed on each target.
    closed: BTreeMap<Target, Lease>,
    /// What was closed before this time is not in `closed`: its records are trimmed, or too many.
    closed_known_since: WallTime,
    checked: Option<Timestamp>,
    /// A time of the log's, and this host's at that moment or later.
    anchor: (WallTime, Timestamp),
    has_appended: bool,
    newer_format: Option<u32>,
    /// The latest report of each broker, and its time.
    traffic: BTreeMap<i32, (WallTime, Traffic)>,
}

#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

impl LeaseLog {
    /// The log's time now, or a little earlier. This host's wall clock plays no part.
    pub(crate) fn now(&self, cluster: &impl Cluster) -> WallTime {
        self.anchor.0 + cluster.now().since(self.anchor.1)
    }

    /// Reads to the end, and returns whether there is a topic. With `create` there will be.
    pub(crate) async fn sync(
        &mut self,
        cluster: &impl Cluster,
        create: bool,
        broker: Option<i32>,
    ) -> Result<bool> {
        let checked = self.checked.take().filter(|&at| cluster.now().since(at) < CHECK_TOPIC_EVERY);
        if checked.is_none() && !cluster.has_log().await? {
            if !create {
                return Ok(false);
            }
            cluster.create_log(broker).await?;
            for _ in 0..NEW_TOPIC_TRIES {
                if cluster.fetch(None).await.is_ok() {
                    break;
                }
                cluster.sleep(Duration::from_millis(250)).await;
            }
            return self.catch_up(cluster, None).await.map(|_| true);
        }
        self.catch_up(cluster, None).await?;
        self.checked = checked.or(Some(cluster.now()));
        Ok(true)
    }

    /// Only a record can move the log's time, and so end a claim whose agent has died.
    pub(crate) fn needs_tick(&self, cluster: &impl Cluster) -> bool {
        let now = self.now(cluster);
        (!self.has_appended && !self.table.is_idle())
            || self.table.claims.iter().any(|each| each.expires <= now)
    }

    /// Whether this log has had the lease to its end, as far as its records can tell.
    pub(crate) fn has_closed(&self, target: &Target, lease: &Lease) -> bool {
        let may_be_trimmed =
            self.table.has_begun_by(lease.at) && lease.is_watch_over(self.closed_known_since);
        let is_seen = self
            .closed
            .get(target)
            .is_some_and(|closed| !lease.is_ahead_of(closed) && !lease.has_values_lost_by(closed));
        lease.is_watched() && (is_seen || may_be_trimmed)
    }

    /// Whether a person has given up the undo of this lease.
    pub(crate) fn has_given_up(&self, target: &Target, lease: &Lease) -> bool {
        let logged = [self.table.lease(target), self.closed.get(target)];
        logged.into_iter().flatten().any(|logged| lease.is_given_up_in(logged))
    }

    /// What that broker's agent has reported lately.
    pub(crate) fn traffic(&self, broker: i32, now: WallTime) -> Option<Traffic> {
        let (at, traffic) = *self.traffic.get(&broker)?;
        (now.since(at) < TRAFFIC_LASTS).then_some(traffic)
    }

    /// Returns whether the table accepted it.
    pub(crate) async fn append(
        &mut self,
        cluster: &impl Cluster,
        record: LeaseRecord,
    ) -> Result<bool> {
        let value = encode(&record);
        let offset = cluster.append(&value).await?;
        let taken = self.catch_up(cluster, Some((offset, &value))).await?;
        self.anchor = (self.table.now, cluster.now());
        self.has_appended = true;
        Ok(taken)
    }

    /// Once the log has more than `length` records, puts a checkpoint in their place.
    pub(crate) async fn trim(
        &mut self,
        cluster: &impl Cluster,
        agent: &str,
        length: i64,
    ) -> Result<()> {
        let (start, offset) = (self.start, self.cursor.next());
        if offset.saturating_sub(start) <= length {
            return Ok(());
        }
        // Every agent would otherwise try at once, and all but one in vain.
        if self.table.live().next().is_some_and(|it| it.agent != agent) {
            return Ok(());
        }
        let checkpoint = LeaseOp::Checkpoint { offset, table: self.table.clone().into() };
        // An agent that may not trim would otherwise append one checkpoint after another.
        cluster.trim(start).await?;
        let checkpoint = LeaseRecord::new(agent, checkpoint);
        if encode(&checkpoint).len() > MAX_CHECKPOINT {
            return Err(Error::CheckpointTooLarge { limit_kib: MAX_CHECKPOINT >> 10 });
        }
        if self.append(cluster, checkpoint).await? {
            cluster.trim(offset).await?;
        }
        Ok(())
    }

    /// Returns whether the awaited record is at its offset, and took effect.
    async fn catch_up(
        &mut self,
        cluster: &impl Cluster,
        awaited: Option<(i64, &[u8])>,
    ) -> Result<bool> {
        let mut taken = false;
        for _ in 0..MAX_FETCHES {
            let new = self.cursor.read(|from| cluster.fetch(from)).await?;
            if new.is_from_start {
                self.start_again(new.start);
                taken = false;
            } else if new.start != self.start {
                // Whoever starts now sees only what is left, so everyone must apply just that.
                self.cursor = Cursor::default();
                continue;
            }
            let mut is_compressed = false;
            for record in &new.records {
                is_compressed |=
                    awaited.is_some_and(|it| it.0 == record.offset) && record.value.is_empty();
                let is_awaited = awaited == Some((record.offset, &record.value));
                taken |= self.apply(record, new.start) && is_awaited;
            }
            if is_compressed {
                return Err(Error::CompressedTopic);
            }
            if new.is_at_end {
                if self.table.now > self.now(cluster) || self.anchor.0 == WallTime::default() {
                    self.anchor = (self.table.now, cluster.now());
                }
                self.is_complete = true;
                return self
                    .newer_format
                    .map_or(Ok(taken), |format| Err(Error::NewerFormat(format)));
            }
        }
        Err(Error::StillReading)
    }

    fn start_again(&mut self, start: i64) {
        let Self { cursor, checked, anchor, has_appended, traffic, .. } = mem::take(self);
        *self = Self { cursor, start, checked, anchor, has_appended, traffic, ..Self::default() };
    }

    fn note_closed(&mut self, target: Target, lease: Lease) {
        if self.closed.len() >= MAX_ENTRIES {
            self.closed.clear();
            self.closed_known_since = self.table.now;
        }
        self.closed.insert(target, lease);
    }

    /// A report that finds no room counts as unknown traffic, which is the safe side.
    fn note_traffic(&mut self, broker: i32, traffic: Traffic, at: WallTime) {
        self.traffic.retain(|_, (reported, _)| at.since(*reported) < TRAFFIC_LASTS);
        if self.traffic.len() < MAX_ENTRIES {
            self.traffic.insert(broker, (at, traffic));
        }
    }

    /// Returns whether the record took effect. Every agent alike skips one that no agent wrote.
    pub(crate) fn apply(&mut self, record: &kafka::Record, start: i64) -> bool {
        let kafka::Record { offset, at, ref value, .. } = *record;
        let Ok(LeaseRecord { format: 1..=LATEST_FORMAT, agent, op, traffic }) = parse(value) else {
            if let Ok(FormatOnly { format: format @ 2.. }) = serde_json::from_slice(value) {
                self.newer_format = Some(format);
            }
            return false;
        };
        if agent.len() > MAX_AGENT_BYTES {
            return false;
        }
        if let Some((broker, traffic)) = traffic {
            self.note_traffic(broker, traffic, at);
        }
        if let LeaseOp::Checkpoint { offset: expected, table } = &op
            && offset == start
            && offset == *expected
        {
            self.table.clone_from(table);
            self.closed_known_since = table.now;
        }
        let closing = match &op {
            LeaseOp::Update { target, lease: None, .. } => {
                self.table.lease(target).map(|lease| (target.clone(), lease.clone()))
            }
            _ => None,
        };
        let is_taken = self.table.apply(offset, at, &agent, op);
        if is_taken && let Some((target, lease)) = closing {
            self.note_closed(target, lease);
        }
        is_taken
    }
}

fn encode(record: &LeaseRecord) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}
