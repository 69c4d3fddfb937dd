//! Counts the consumers that leave a group and come back, from its members in successive rounds.
//!
//! A rejoin counts only if that member had joined since the last one that counted. So a consumer
//! that drops out again and again counts each time, and a rolling deploy counts once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    offsets::GroupOffsets,
    series::{self, OUTLASTED, REBALANCE_TIME, REJOIN_AGE, REJOINS},
};
use crate::{
    collect::Round,
    kafka::Members,
    series::{Gap, Labels, Reading, Timestamp},
};

/// A consumer that is away for longer has not come back, but is a new one.
const LONGEST_ABSENCE: Duration = Duration::from_secs(30 * 60);
/// The most consumers that are expected back in one group.
const MAX_ABSENT: usize = 100;
/// The series of a group end this long after its last rejoin.
const KEPT: Duration = Duration::from_secs(2 * 60 * 60);

/// Remembers only the groups of the latest round, from when they first show a member.
#[derive(Default)]
pub(super) struct Rejoins(BTreeMap<Arc<str>, Roster>);

/// What stays the same when a consumer gets a new member id.
#[derive(Clone, PartialEq)]
struct Consumer {
    client_id: Arc<str>,
    host: Arc<str>,
}

struct Member {
    consumer: Consumer,
    /// This is the group's count of rejoins when it joined.
    joined: u64,
    /// No other member has been seen to come back since it joined.
    is_new: bool,
}

#[derive(Default)]
struct Roster {
    /// The key is the member id.
    members: HashMap<Arc<str>, Member>,
    /// Those that have joined and left since the last rejoin.
    absent: Vec<(Consumer, Timestamp)>,
    epoch: Option<i32>,
    topics: Option<BTreeSet<Arc<str>>>,
    rejoins: u64,
    last_rejoin: Option<(Timestamp, Option<Consumer>)>,
    rebalancing_since: Option<Timestamp>,
    unread_since: Option<Timestamp>,
}

impl Rejoins {
    pub(super) fn advance(&mut self, at: Timestamp, offsets: &GroupOffsets) {
        for (group, members) in &offsets.members {
            match (members, self.0.get_mut(group)) {
                (Some(members), Some(roster)) => roster.advance(at, members),
                (None, Some(roster)) => _ = roster.unread_since.get_or_insert(at),
                (Some(members), None) if !members.by_id.is_empty() => {
                    self.0.entry(group.clone()).or_default().advance(at, members);
                }
                (_, None) => {}
            }
        }
        // A group that has changed to the Streams protocol never shows its members again.
        self.0.retain(|group, roster| {
            offsets.members.contains_key(group)
                && roster.unread_since.is_none_or(|then| at.since(then) < LONGEST_ABSENCE)
        });
    }

    pub(super) fn readings(&self, round: &Round, offsets: &GroupOffsets) -> Vec<Reading> {
        let is_any_unread = self.0.values().any(|roster| roster.unread_since.is_some());
        let gap = offsets.hidden.or(is_any_unread.then_some(Gap::Unreadable));
        let mut values = Vec::new();
        for (group, roster) in self.0.iter().filter(|(_, roster)| roster.unread_since.is_none()) {
            let labels = || series::labels(group, None);
            if let Some(since) = roster.rebalancing_since {
                values.push((REBALANCE_TIME, labels(), round.at.since(since).as_secs_f64()));
            }
            let Some((at, consumer)) = &roster.last_rejoin else { continue };
            values.push((REJOINS, labels(), f64::from(*at == round.at)));
            values.push((OUTLASTED, labels(), roster.outlasted() as f64));
            if let Some(Consumer { client_id, host }) = consumer {
                let names = [("group", group), ("client_id", client_id), ("host", host)];
                let labels = Labels::new(names.map(|(key, name)| (key, series::shortened(name))));
                values.push((REJOIN_AGE, labels, round.at.since(*at).as_secs_f64()));
            }
        }
        let names = [REJOINS, OUTLASTED, REJOIN_AGE, REBALANCE_TIME].into_iter();
        let readings = names.filter(|name| round.wanted.contains(name)).map(|name| {
            let own = values.iter().filter(|(own, ..)| *own == name);
            let admitted = own.filter(|(_, labels, _)| round.wanted.admits(name, labels));
            let values = admitted.map(|(_, labels, value)| (labels.clone(), Some(Some(*value))));
            series::reading(round, name, gap, values)
        });
        readings.collect()
    }
}

impl Roster {
    fn advance(&mut self, at: Timestamp, now: &Members) {
        self.unread_since = None;
        self.rebalancing_since = now.is_rebalancing.then(|| self.rebalancing_since.unwrap_or(at));
        self.last_rejoin.take_if(|(then, _)| at.since(*then) >= KEPT);
        self.absent.retain(|(_, left)| at.since(*left) < LONGEST_ABSENCE);

        let mut has_changed = false;
        for (_, member) in self.members.extract_if(|id, _| !now.by_id.contains_key(id)) {
            has_changed = true;
            if member.is_new && self.absent.len() < MAX_ABSENT {
                self.absent.push((member.consumer, at));
            }
        }
        let new = now.by_id.iter().filter(|(id, _)| !self.members.contains_key(*id));
        let new = Vec::from_iter(new.map(|(id, member)| {
            (id, Consumer { client_id: member.client_id.clone(), host: member.host.clone() })
        }));
        has_changed |= !new.is_empty();
        let is_back = |consumer: &Consumer| self.absent.iter().any(|(own, _)| own == consumer);
        if let Some((_, consumer)) = new.iter().find(|(_, consumer)| is_back(consumer)) {
            self.count(at, Some(consumer.clone()));
            self.absent.clear();
            for member in self.members.values_mut() {
                member.is_new = false;
            }
        }
        for (id, consumer) in new {
            self.members
                .insert(id.clone(), Member { consumer, joined: self.rejoins, is_new: true });
        }

        // A change of the subscribed topics also raises the epoch.
        if now.epoch.is_some() && now.topics.is_some() && self.topics != now.topics {
            has_changed = true;
            self.topics.clone_from(&now.topics);
        }
        // Under KIP-848 a consumer keeps its member id. If it leaves and comes back between two
        // rounds, only the group's epoch shows that, by a rise of two.
        let epochs = std::mem::replace(&mut self.epoch, now.epoch).zip(now.epoch);
        if !has_changed && epochs.is_some_and(|(before, now)| now.saturating_sub(before) >= 2) {
            self.count_unseen(at);
        }
    }

    fn count(&mut self, at: Timestamp, consumer: Option<Consumer>) {
        self.rejoins += 1;
        self.last_rejoin = Some((at, consumer));
    }

    /// Only in a group of one is it known who came back.
    fn count_unseen(&mut self, at: Timestamp) {
        let is_alone = self.members.len() == 1;
        let mut back = None;
        if is_alone && let Some(member) = self.members.values_mut().next() {
            member.joined = self.rejoins + 1;
            back = Some(member.consumer.clone());
        }
        self.count(at, back);
    }

    fn outlasted(&self) -> u64 {
        self.members.values().map(|member| self.rejoins - member.joined).max().unwrap_or(0)
    }
}
