//! Keeps a table up to date with the lease topic, appends to that, and keeps it short.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
#[cfg(not(test))]
use serde_json::from_slice as parse;

use super::{
    LeaseOp, LeaseTable, Traffic,
    record::{LATEST_FORMAT, LeaseRecord},
    table::MAX_ENTRIES,
};
#[cfg(test)]
use crate::remedy::tests::parsed::parse;
use crate::{
    kafka,
    remedy::{Cluster, Error, Result},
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
    /// The topic's id and first offset, when the table was begun.
    origin: Option<(u128, i64)>,
    next: i64,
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
        if checked.is_none() {
            // Only reading it again shows that a log was cut short and has since grown.
            self.origin = None;
        }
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
        let offset = cluster.append(&encode(&record)).await?;
        let taken = self.catch_up(cluster, Some(offset)).await?;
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
        let offset = self.next;
        let Some((_, start)) = self.origin else { return Ok(()) };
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

    async fn catch_up(&mut self, cluster: &impl Cluster, awaited: Option<i64>) -> Result<bool> {
        let mut taken = false;
        for _ in 0..MAX_FETCHES {
            let from = self.origin.is_some().then_some(self.next);
            let fetched = cluster.fetch(from).await?;
            let origin = Some((fetched.topic_id, fetched.start));
            // Whoever starts now sees only what is left, so everyone must apply just that.
            if origin != self.origin || fetched.end < self.next {
                self.origin = origin;
                self.next = fetched.start;
                self.newer_format = None;
                self.table = LeaseTable::default();
                self.is_complete = false;
                if from.is_some() {
                    continue;
                }
            }
            for record in fetched.records {
                let is_awaited = Some(record.offset) == awaited;
                self.next = record.offset.saturating_add(1);
                if is_awaited && record.value.is_empty() {
                    return Err(Error::CompressedTopic);
                }
                taken |= self.apply(record, fetched.start) && is_awaited;
            }
            if self.next >= fetched.end {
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

    /// A report that finds no room counts as unknown traffic, which is the safe side.
    fn note_traffic(&mut self, broker: i32, traffic: Traffic, at: WallTime) {
        self.traffic.retain(|_, (reported, _)| at.since(*reported) < TRAFFIC_LASTS);
        if self.traffic.len() < MAX_ENTRIES {
            self.traffic.insert(broker, (at, traffic));
        }
    }

    /// Returns whether the record took effect. Every agent alike skips one that no agent wrote.
    pub(crate) fn apply(&mut self, record: kafka::Record, start: i64) -> bool {
        let kafka::Record { offset, at, value, .. } = record;
        let Ok(LeaseRecord { format: 1..=LATEST_FORMAT, agent, op, traffic }) = parse(&value)
        else {
            if let Ok(FormatOnly { format: format @ 2.. }) = serde_json::from_slice(&value) {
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
        }
        self.table.apply(offset, at, &agent, op)
    }
}

fn encode(record: &LeaseRecord) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}
