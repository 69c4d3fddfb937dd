//! Keeps a ledger up to date with the lease topic, appends to that, and keeps it short.

use std::time::Duration;

use serde::Deserialize;

use super::{
    Deed, Ledger,
    record::{FORMAT, Record},
};
use crate::{
    kafka::{self, Error, Result},
    remedy::cluster::Cluster,
    series::Timestamp,
};

const CHECK_TOPIC_EVERY: Duration = Duration::from_secs(10 * 60);
/// Well within Kafka's default limit for a record.
const MAX_CHECKPOINT: usize = 512 << 10;
/// The fetches of one sync, so that a flooded topic delays nothing for long.
const MAX_FETCHES: usize = 64;
/// The ledger copies an agent's name to every lease that it keeps. Ours have at most 20 bytes.
const MAX_AGENT_BYTES: usize = 64;
/// A topic that was just made takes a moment to get a leader.
const NEW_TOPIC_TRIES: u32 = 20;

#[derive(Debug, Default)]
pub(in crate::remedy) struct Log {
    pub ledger: Ledger,
    /// The ledger has been folded to what was then the log's end.
    pub is_whole: bool,
    /// The topic's id and first offset, as the fold began.
    origin: Option<(u128, i64)>,
    next: i64,
    checked: Option<Timestamp>,
    /// A time of the log's, and this host's at that moment or later.
    anchor: (Timestamp, Timestamp),
    has_appended: bool,
    newer_format: Option<u32>,
}

#[derive(Deserialize)]
struct Head {
    format: u32,
}

impl Log {
    /// The log's time now, or a little earlier. This host's wall clock plays no part.
    pub(in crate::remedy) fn now(&self, cluster: &impl Cluster) -> Timestamp {
        self.anchor.0 + cluster.now().since(self.anchor.1)
    }

    /// Reads to the end, and returns whether there is a topic. With `create` there will be.
    pub(in crate::remedy) async fn sync(
        &mut self,
        cluster: &impl Cluster,
        create: bool,
        broker: Option<i32>,
    ) -> Result<bool> {
        let checked = self.checked.take().filter(|&at| cluster.now().since(at) < CHECK_TOPIC_EVERY);
        if checked.is_none() {
            // A log that was cut short and has grown again shows only to one who reads it anew.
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
    pub(in crate::remedy) fn needs_tick(&self, cluster: &impl Cluster) -> bool {
        let now = self.now(cluster);
        (!self.has_appended && !self.ledger.is_idle())
            || self.ledger.claims.iter().any(|each| each.expires <= now)
    }

    /// Returns whether the fold took it.
    pub(in crate::remedy) async fn append(
        &mut self,
        cluster: &impl Cluster,
        agent: &str,
        deed: Deed,
    ) -> Result<bool> {
        let offset = cluster.append(&encode(agent, deed)).await?;
        let taken = self.catch_up(cluster, Some(offset)).await?;
        (self.anchor, self.has_appended) = ((self.ledger.now, cluster.now()), true);
        Ok(taken)
    }

    /// Once the log has more than `length` records, puts a checkpoint in their place.
    pub(in crate::remedy) async fn shorten(
        &mut self,
        cluster: &impl Cluster,
        agent: &str,
        length: i64,
    ) -> Result<()> {
        let offset = self.next;
        if self.origin.is_none_or(|(_, start)| offset.saturating_sub(start) <= length) {
            return Ok(());
        }
        // Every agent would otherwise try at once, and all but one in vain.
        if self.ledger.claims.iter().find(|each| !each.parked).is_some_and(|it| it.agent != agent) {
            return Ok(());
        }
        let checkpoint = Deed::Checkpoint { offset, ledger: self.ledger.clone().into() };
        // An agent that may not trim would otherwise append one checkpoint after another.
        cluster.trim(self.origin.map_or(0, |(_, start)| start)).await?;
        if encode(agent, checkpoint.clone()).len() <= MAX_CHECKPOINT
            && self.append(cluster, agent, checkpoint).await?
        {
            cluster.trim(offset).await?;
        }
        Ok(())
    }

    async fn catch_up(&mut self, cluster: &impl Cluster, awaited: Option<i64>) -> Result<bool> {
        let mut taken = false;
        for _ in 0..MAX_FETCHES {
            let from = self.origin.map(|_| self.next);
            let fetched = cluster.fetch(from).await?;
            let origin = Some((fetched.topic_id, fetched.start));
            // Whoever starts now sees only what is left, so everyone must fold just that.
            if origin != self.origin || fetched.end < self.next {
                (self.origin, self.next, self.newer_format) = (origin, fetched.start, None);
                (self.ledger, self.is_whole) = (Ledger::default(), false);
                if from.is_some() {
                    continue;
                }
            }
            for record in fetched.records {
                let is_awaited = Some(record.offset) == awaited;
                self.next = record.offset.saturating_add(1);
                if is_awaited && record.value.is_empty() {
                    return Err(Error::Config(
                        "its records come back unreadable; set its compression.type to producer"
                            .into(),
                    ));
                }
                taken |= self.fold(record, fetched.start) && is_awaited;
            }
            if self.next >= fetched.end {
                if self.ledger.now > self.now(cluster) || self.anchor.0 == Timestamp::default() {
                    self.anchor = (self.ledger.now, cluster.now());
                }
                self.is_whole = true;
                return self.newer_format.map_or(Ok(taken), |format| Err(too_new(format)));
            }
        }
        Err(Error::Config("the lease topic is long, and is still being read".into()))
    }

    /// What is no record of ours is passed over, by every agent alike.
    pub(in crate::remedy) fn fold(
        &mut self,
        kafka::Record { offset, at, value }: kafka::Record,
        start: i64,
    ) -> bool {
        match serde_json::from_slice::<Record>(&value) {
            Ok(Record { format: FORMAT, agent, deed }) if agent.len() <= MAX_AGENT_BYTES => {
                if let Deed::Checkpoint { offset: expected, ledger } = &deed
                    && (offset, offset) == (start, *expected)
                {
                    self.ledger.clone_from(ledger);
                }
                self.ledger.fold(offset, at, &agent, deed)
            }
            _ => {
                let format = serde_json::from_slice::<Head>(&value).map(|head| head.format);
                self.newer_format = format.ok().filter(|&it| it > FORMAT).or(self.newer_format);
                false
            }
        }
    }
}

fn encode(agent: &str, deed: Deed) -> Vec<u8> {
    serde_json::to_vec(&Record { format: FORMAT, agent: agent.into(), deed }).unwrap_or_default()
}

fn too_new(format: u32) -> Error {
    Error::Config(format!("the lease topic has records of format {format}; upgrade this agent"))
}
