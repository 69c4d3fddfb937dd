//! Writes this agent's summary and follows the topic. It has no timer: its caller makes each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Error, Own, Topic,
    error::Attempts,
    record::{self, Header},
    schedule::{self, Schedule},
    table::Table,
};
use crate::{
    kafka::Cluster,
    model::{AgentFault, ClusterView, Summary},
    series::Timestamp,
};

/// Each is about 1 MiB. A step that is still behind after them skips to the latest records.
const FETCHES_PER_STEP: usize = 8;
const LATEST_RECORDS: i64 = 200;
const CHECK_TOPIC_EVERY: Duration = Duration::from_secs(10 * 60);
/// In intervals: how often the brokers are listed, and the pause after a refusal.
const SELDOM: u32 = 6;
/// The view outlasts one failed read, and this much more.
const LATE: Duration = Duration::from_secs(5);
const IGNORED_SHOWN_FOR: Duration = Duration::from_secs(60 * 60);

pub struct Exchange<T> {
    topic: T,
    run: u32,
    interval: Duration,
    forget_after: Duration,
    /// The latest round's, with the time at which that round ended.
    own: Option<(Arc<Own>, Timestamp)>,
    is_own_written: bool,
    schedule: Schedule,
    table: Table,
    /// A broker keeps its rack while Kafka does not list it.
    rack: Option<String>,
    /// The id of the topic, and the next offset to read.
    position: Option<(u128, i64)>,
    is_prepared: bool,
    check_topic_at: Timestamp,
    list_brokers_at: Timestamp,
    does_kafka_answer: bool,
    reads: Attempts,
    writes: Attempts,
}

/// What the exchange knew after one step. It goes on ageing by itself.
#[derive(Clone, Debug, Default)]
pub struct Known {
    table: Table,
    rack: Option<String>,
    fresh_for: Duration,
    forget_after: Duration,
    read_error: Option<Error>,
    pub write_error: Option<Error>,
    pub fault: Option<AgentFault>,
}

impl Known {
    /// Leaves out the node `own`.
    pub fn view(&self, own: Option<i32>, now: Timestamp) -> ClusterView {
        if self.table.read_at.is_none_or(|at| now.since(at) > self.fresh_for) {
            return ClusterView::Unknown(match (&self.read_error, self.table.read_at) {
                (Some(error), _) => error.to_string(),
                (None, Some(_)) => "the topic's leader does not answer in time".into(),
                (None, None) => "the topic has not been read yet".into(),
            });
        }
        let mut peers = self.table.peers(now, self.forget_after);
        peers.retain(|peer| Some(peer.node_id) != own);
        ClusterView::Known(peers)
    }

    /// The brokers that Kafka listed when it was last asked.
    pub fn listed(&self) -> &BTreeSet<i32> {
        &self.table.listed
    }

    pub fn read_at(&self) -> Option<Timestamp> {
        self.table.read_at
    }

    pub fn read_error(&self) -> Option<&Error> {
        self.read_error.as_ref()
    }

    /// How many records were no summary of this cluster, if one of them was read lately.
    pub fn ignored(&self, now: Timestamp) -> Option<u64> {
        let (count, at) = self.table.ignored?;
        (now.since(at) < IGNORED_SHOWN_FOR).then_some(count)
    }

    /// The summary as it is written. Only Kafka knows the rack.
    pub fn completed(&self, own: &Own) -> Summary {
        Summary { rack: self.rack.clone(), ..own.summary.clone() }
    }
}

impl<T: Topic> Exchange<T> {
    pub fn new(topic: T, interval: Duration, forget_after: Duration) -> Self {
        Self {
            topic,
            run: fastrand::u32(..),
            interval,
            forget_after,
            own: None,
            is_own_written: false,
            schedule: Schedule::default(),
            table: Table::default(),
            rack: None,
            position: None,
            is_prepared: false,
            check_topic_at: Timestamp::default(),
            list_brokers_at: Timestamp::default(),
            does_kafka_answer: false,
            reads: Attempts::default(),
            writes: Attempts::default(),
        }
    }

    /// Each summary is written once at most, so an agent whose rounds are stuck falls silent.
    pub fn offer(&mut self, own: Arc<Own>) {
        self.own = Some((own, self.topic.now()));
        self.is_own_written = false;
    }

    /// Writes the summary if it is due. Then it reads, if `should_read` or if nothing is read yet.
    pub async fn step(&mut self, should_read: bool) {
        let now = self.topic.now();
        let should_write = self.writes.may_try(now) && self.is_write_due(now);
        let should_read = should_read || self.table.read_at.is_none();
        if !(should_write || should_read) || !self.prepare().await {
            return;
        }
        // The write comes first, since it gives the ages of the records that are read.
        if should_write {
            match self.write(false).await {
                Ok(()) => self.writes = Attempts::default(),
                Err(error) => self.fail(|it| &mut it.writes, error),
            }
        }
        if should_read && self.reads.may_try(now) {
            match self.read().await {
                Ok(()) => self.reads = Attempts::default(),
                Err(error) => self.fail(|it| &mut it.reads, error),
            }
        }
    }

    /// The work that no round and no command needs at once. A failure here is tried again later.
    pub async fn tidy(&mut self) {
        let now = self.topic.now();
        if !self.is_prepared || now < self.list_brokers_at || self.list_brokers().await.is_err() {
            return;
        }
        // One agent is enough, and only one that is up to date can tell that a node is gone.
        let is_chosen =
            self.node_id().is_some() && self.table.writers(now).next() == self.node_id();
        if is_chosen
            && self.reads.error.is_none()
            && let Some(gone) = self.table.first_gone(now, self.forget_after)
        {
            let _ = self.topic.put(&record::key(gone), None).await;
        }
    }

    /// Tells the others that this agent has stopped. If that fails, they soon find it silent.
    pub async fn stop(&mut self) {
        if self.is_prepared && self.writes.error.is_none() {
            let _ = self.write(true).await;
        }
    }

    pub fn known(&self) -> Known {
        let duplicate = self.node_id().and_then(|node_id| {
            let error =
                Error::Duplicate { node_id, hosts: self.table.rivals(node_id, self.topic.now())? };
            Some(error.fault(error.cause()?))
        });
        Known {
            table: self.table.clone(),
            rack: self.rack.clone(),
            fresh_for: self.interval * 2 + LATE,
            forget_after: self.forget_after,
            read_error: self.reads.error.clone(),
            write_error: self.writes.error.clone(),
            fault: self.reads.fault.clone().or(self.writes.fault.clone()).or(duplicate),
        }
    }

    fn node_id(&self) -> Option<i32> {
        self.own.as_ref().map(|(own, _)| own.summary.node_id)
    }

    fn is_write_due(&self, now: Timestamp) -> bool {
        let Some((own, at)) = self.own.as_ref().filter(|_| !self.is_own_written) else {
            return false;
        };
        now.since(*at) <= self.interval + LATE && self.schedule.is_due(own.news, now, self.interval)
    }

    fn fail(&mut self, which: impl Fn(&mut Self) -> &mut Attempts, error: Error) {
        let (now, pause, does_kafka_answer) =
            (self.topic.now(), self.interval * SELDOM, self.does_kafka_answer);
        // The topic may have been deleted, or changed.
        self.check_topic_at = now;
        which(self).fail(error, now, pause, does_kafka_answer);
    }

    /// Returns whether the topic may be used.
    async fn prepare(&mut self) -> bool {
        let now = self.topic.now();
        if now < self.check_topic_at || !self.reads.may_try(now) {
            return self.is_prepared;
        }
        let checked = match self.list_brokers().await {
            Ok(cluster) => self.topic.prepare(&cluster).await,
            Err(error) => Err(error),
        };
        match checked {
            Ok(()) => {
                self.is_prepared = true;
                self.check_topic_at = now + CHECK_TOPIC_EVERY;
            }
            // Records still flow while the controller or ZooKeeper is away.
            Err(error) if self.is_prepared && error.cause().is_none() => {
                self.check_topic_at = now + self.interval * SELDOM;
            }
            Err(error) => {
                self.is_prepared = false;
                self.fail(|it| &mut it.reads, error);
            }
        }
        self.is_prepared
    }

    async fn list_brokers(&mut self) -> Result<Cluster, Error> {
        self.list_brokers_at = self.topic.now() + self.interval * SELDOM;
        let listed = self.topic.brokers().await;
        self.does_kafka_answer = listed.is_ok();
        let cluster = listed?;
        if self.is_of_another_cluster(cluster.id.as_deref()) {
            return Err(Error::OtherCluster);
        }
        self.table.listed = cluster.brokers.keys().copied().collect();
        self.table.cluster_id.clone_from(&cluster.id);
        self.note_rack(&cluster.racks);
        Ok(cluster)
    }

    fn note_rack(&mut self, racks: &BTreeMap<i32, String>) {
        if let Some(id) = self.node_id().filter(|id| self.table.listed.contains(id)) {
            self.rack = racks.get(&id).cloned();
        }
    }

    fn is_of_another_cluster(&self, id: Option<&str>) -> bool {
        let own = self.own.as_ref().and_then(|(own, _)| own.cluster_id.as_deref());
        own.zip(id).is_some_and(|(own, id)| own != id)
    }

    async fn write(&mut self, stopped: bool) -> Result<(), Error> {
        let Some((own, _)) = self.own.clone() else { return Ok(()) };
        if self.is_of_another_cluster(self.table.cluster_id.as_deref()) {
            return Err(Error::OtherCluster);
        }
        let now = self.topic.now();
        let nodes = self.table.writers(now).count().max(self.table.listed.len());
        let period = schedule::period(self.interval, nodes);
        let header = Header {
            cluster_id: self.table.cluster_id.clone(),
            run: self.run,
            valid_for: schedule::valid_for(period),
            stopped,
        };
        let summary = Summary { rack: self.rack.clone(), ..own.summary.clone() };
        let value = record::encode(&header, &summary, now);
        let appended = self.topic.put(&record::key(summary.node_id), Some(&value)).await?;
        self.table.same_moment = appended.at.map(|at| (at, self.topic.now()));
        self.schedule.note_write(own.news, value.len(), now, period);
        self.is_own_written = true;
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Error> {
        let began = self.topic.now();
        let mut latest = None;
        for _ in 0..FETCHES_PER_STEP {
            let fetched = self.topic.fetch(self.position.map(|(_, next)| next)).await?;
            let (id, next) = self.position.unwrap_or((fetched.topic_id, fetched.start));
            if id != fetched.topic_id {
                self.position = None;
                continue;
            }
            self.table.apply(&fetched.records, self.topic.now());
            // A new leader may have a shorter log, and the oldest records may have been deleted.
            let next = match fetched.records.last() {
                Some(last) => last.offset.saturating_add(1),
                None if next < fetched.start => fetched.start,
                None => fetched.end,
            };
            self.position = Some((id, next));
            if next >= fetched.end {
                self.table.read_at = Some(began);
                return Ok(());
            }
            latest = Some((id, next.max(fetched.end.saturating_sub(LATEST_RECORDS))));
        }
        self.position = latest;
        Err(Error::Flooded)
    }
}
