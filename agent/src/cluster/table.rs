//! The latest record of each node, with its age by this agent's steady clock.
//!
//! A record has the time of the broker that stored it. The agent's own writes show how that clock
//! relates to its own. A new leader has another clock, so the result is also held between the two
//! reads that did not and that did see the record.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::record::{self, Decoded, Header};
use crate::{
    kafka::Record,
    model::{Peer, PeerState, Summary},
    series::{Timestamp, WallTime},
};

pub(super) const MAX_NODES: usize = 1000;
/// A record that seems this much younger than the present was stored under another clock.
const CLOCK_SLACK: Duration = Duration::from_secs(10);
const RUNS_KEPT: usize = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    entries: BTreeMap<i32, Entry>,
    /// The brokers that Kafka listed when it was last asked.
    pub listed: BTreeSet<i32>,
    pub cluster_id: Option<String>,
    /// One moment, by the clock of the topic's leader and by this agent's.
    pub same_moment: Option<(WallTime, Timestamp)>,
    /// When the last read that reached the end of the topic began.
    pub read_at: Option<Timestamp>,
    /// How many records were no summary of this cluster, and when the last of them was read.
    pub ignored: Option<(u64, Timestamp)>,
}

#[derive(Clone, Debug)]
struct Entry {
    content: Decoded,
    /// `None` if nothing shows how old it is.
    written: Option<Timestamp>,
    seen: Timestamp,
    /// The runs that wrote for this node lately. After a restart, the earlier run writes no more.
    runs: [Option<u32>; RUNS_KEPT],
    /// The host of another agent that writes for this node, and until when that counts.
    rival: Option<(String, Timestamp)>,
}

impl Table {
    /// `now` is when the records arrived.
    pub(super) fn apply(&mut self, records: &[Record], now: Timestamp) {
        for record in records {
            if !self.take(record, now) {
                let count = self.ignored.map_or(0, |(count, _)| count);
                self.ignored = Some((count + 1, now));
            }
        }
        if self.entries.len() > MAX_NODES {
            let mut ids = Vec::from_iter(self.entries.keys().copied());
            ids.sort_by_key(|id| Reverse((self.listed.contains(id), self.entries[id].written)));
            for id in &ids[MAX_NODES..] {
                self.entries.remove(id);
            }
        }
    }

    /// Returns whether the record is of any use.
    fn take(&mut self, record: &Record, now: Timestamp) -> bool {
        let Some(id) = record::node_of(&record.key) else { return false };
        if record.value.is_empty() {
            self.entries.remove(&id);
            return true;
        }
        let written = self.date(record.at, now);
        let content = record::decode(id, &record.value, written.unwrap_or(now));
        let is_usable = match &content {
            Decoded::Summary(header, _) if self.is_of_another_cluster(header) => return false,
            Decoded::Summary(..) | Decoded::NewerFormat => true,
            Decoded::Unreadable => false,
        };
        // A stray record must not add a node to the cluster.
        let before = self.entries.remove(&id);
        if is_usable || before.is_some() || self.listed.contains(&id) {
            let entry = Entry { content, written, seen: now, runs: [None; RUNS_KEPT], rival: None };
            self.entries.insert(id, entry.after(before));
        }
        is_usable
    }

    fn is_of_another_cluster(&self, header: &Header) -> bool {
        let ids = self.cluster_id.as_ref().zip(header.cluster_id.as_ref());
        ids.is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// Where the broker's time is of no use, the record is as old as it can be.
    fn date(&self, stored_at: WallTime, now: Timestamp) -> Option<Timestamp> {
        let Some((theirs, ours)) = self.same_moment else { return self.read_at };
        let written = ours + stored_at.since(theirs) - theirs.since(stored_at);
        if written > now + CLOCK_SLACK {
            return self.read_at;
        }
        Some(written.min(now)).max(self.read_at)
    }

    /// Every node, this agent's own included.
    pub(super) fn peers(&self, now: Timestamp, forget_after: Duration) -> Vec<Peer> {
        let kept =
            self.entries.iter().filter(|(id, it)| !self.is_gone(**id, it, now, forget_after));
        let mut peers = Vec::from_iter(kept.map(|(&node_id, entry)| Peer {
            node_id,
            age: entry.written.map(|written| now.since(written)),
            state: entry.state(now),
        }));
        for &node_id in self.listed.iter().filter(|id| !self.entries.contains_key(id)) {
            peers.push(Peer { node_id, age: None, state: PeerState::NoSummary });
        }
        peers.sort_by_key(|peer| peer.node_id);
        peers
    }

    fn is_gone(&self, id: i32, entry: &Entry, now: Timestamp, forget_after: Duration) -> bool {
        now.since(entry.written.unwrap_or(entry.seen)) > forget_after
            && !self.listed.contains(&id)
            && entry.current(now).is_none()
    }

    /// A node whose record can be deleted.
    pub(super) fn first_gone(&self, now: Timestamp, forget_after: Duration) -> Option<i32> {
        let mut entries = self.entries.iter();
        entries.find(|(id, it)| self.is_gone(**id, it, now, forget_after)).map(|(id, _)| *id)
    }

    /// The nodes whose agents write, in rising order.
    pub(super) fn writers(&self, now: Timestamp) -> impl Iterator<Item = i32> {
        self.entries.iter().filter(move |(_, it)| it.current(now).is_some()).map(|(id, _)| *id)
    }

    /// The hosts of two agents that both write for this node.
    pub(super) fn rivals(&self, id: i32, now: Timestamp) -> Option<[String; 2]> {
        let PeerState::Duplicate(summary, other) = self.entries.get(&id)?.state(now) else {
            return None;
        };
        let mut hosts = [summary.host.clone(), other];
        hosts.sort();
        Some(hosts)
    }
}

impl Entry {
    /// Two agents show themselves by taking turns, which the runs of one agent never do.
    fn after(mut self, before: Option<Self>) -> Self {
        if let Some(before) = &before {
            (self.runs, self.rival) = (before.runs, before.rival.clone());
        }
        let Decoded::Summary(header, _) = &self.content else { return self };
        if self.runs[0] == Some(header.run) {
            return self;
        }
        if self.runs.contains(&Some(header.run))
            && let Some(Self { content: Decoded::Summary(other, summary), written, .. }) = before
            && !header.stopped
            && !other.stopped
        {
            self.rival = written.map(|at| (summary.host.clone(), at + other.valid_for));
        }
        self.runs.rotate_right(1);
        self.runs[0] = Some(header.run);
        self
    }

    fn current(&self, now: Timestamp) -> Option<&Arc<Summary>> {
        let Decoded::Summary(header, summary) = &self.content else { return None };
        let is_recent = now.since(self.written?) <= header.valid_for;
        (is_recent && !header.stopped).then_some(summary)
    }

    fn state(&self, now: Timestamp) -> PeerState {
        let rival = self.rival.as_ref().filter(|(_, until)| now <= *until);
        match (&self.content, self.current(now), rival) {
            (_, Some(it), Some((host, _))) => PeerState::Duplicate(it.clone(), host.clone()),
            (_, Some(it), None) => PeerState::Current(it.clone()),
            (Decoded::Summary(header, it), ..) if header.stopped => PeerState::Stopped(it.clone()),
            (Decoded::Summary(_, it), ..) => PeerState::Silent(it.clone()),
            (Decoded::NewerFormat, ..) => PeerState::NewerFormat,
            (Decoded::Unreadable, ..) => PeerState::Unreadable,
        }
    }
}
