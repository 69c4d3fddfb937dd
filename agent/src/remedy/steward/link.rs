//! Keeps the journal and the lease topic each able to stand in for the other.

use super::Steward;
use crate::{
    kafka::Result,
    remedy::{
        Pause,
        cluster::Cluster,
        journal::{Entry, Fleet},
        lease::Deed,
        target::Target,
    },
};

impl<C: Cluster> Steward<C> {
    /// Brings the ledger up to date. With `needed` the topic is made if it is missing.
    pub(super) async fn link(&mut self, needed: bool) {
        let memory = self.journal.memory();
        let told = self.agenda.as_ref().and_then(|agenda| agenda.node.node_id);
        let broker = told.or(memory.fleet.broker);
        self.remember(Fleet { broker, ..memory.fleet.clone() });

        let memory = self.journal.memory();
        let has_wishes = self.agenda.as_ref().is_some_and(|agenda| !agenda.items.is_empty());
        let is_asked = needed || memory.fleet.pause.is_some();
        if self.terms.kafka.is_none() || !(is_asked || has_wishes || self.is_engaged()) {
            return;
        }
        let is_acting =
            self.terms.enforces && self.agenda.is_some() && self.journal.fault().is_none();
        let has_lost_it = !memory.leases.is_empty() || memory.fleet.pause.is_some();
        let create = needed || is_acting || (has_lost_it && self.is_engaged());
        let linked = match self.log.sync(&self.cluster, create, broker).await {
            Ok(true) if self.is_engaged() => self.recall().await.map(|()| true),
            other => other,
        };
        (self.pass.is_linked, self.pass.cut_off) = (linked == Ok(true), linked.err());
        if self.pass.is_linked {
            self.linked_at = self.cluster.now();
            self.settled_alone.clear();
            self.mirror();
        }
    }

    pub(super) async fn append(&mut self, deed: Deed) -> Result<bool> {
        let agent = self.agent();
        self.log.append(&self.cluster, &agent, deed).await
    }

    /// Copies the leases that this agent has a part in, and what it knows of the fleet.
    pub(super) fn mirror(&mut self) {
        let (agent, ledger, memory) = (self.agent(), &self.log.ledger, self.journal.memory());
        let closed = memory.leases.iter().filter(|(target, _)| ledger.lease(target).is_none());
        let mut changes = Vec::from_iter(closed.map(|(target, _)| (target.clone(), None)));
        for open in &ledger.open {
            let copy = memory.lease(&open.target);
            let is_claimed = ledger.claims_on(&open.target).any(|(each, _)| each.agent == agent);
            if copy != Some(&open.lease) && (copy.is_some() || is_claimed || open.keeper == agent) {
                changes.push((open.target.clone(), Some(open.lease.clone())));
            }
        }
        changes.retain(|(target, _)| !self.knows_more_of(target));
        let peers = Some(self.cluster.peers()).filter(|peers| !peers.is_empty());
        self.remember(Fleet {
            broker: memory.fleet.broker,
            peers: peers.unwrap_or_else(|| memory.fleet.peers.clone()),
            pause: self.lost_pause().or(ledger.pause.as_ref()).cloned(),
        });
        for (target, lease) in changes {
            self.journal.commit(Entry::Lease(target, lease));
        }
    }

    pub(super) fn remember(&mut self, fleet: Fleet) {
        if fleet != self.journal.memory().fleet {
            self.journal.commit(Entry::Fleet(fleet));
        }
    }

    /// The topic may have been deleted or cut short. A lease that it lacks counts as closed only
    /// if this agent saw it end.
    pub(super) fn knows_more_of(&self, target: &Target) -> bool {
        let Some(copy) = self.journal.memory().lease(target) else { return false };
        self.doubted.contains(target)
            || self
                .log
                .ledger
                .lease(target)
                .map_or(!self.log.ledger.may_have_closed(copy), |open| {
                    copy.at > open.lease.at || copy.corrects(&open.lease)
                })
    }

    fn lost_pause(&self) -> Option<&Pause> {
        let (known, ledger) = (self.journal.memory().fleet.pause.as_ref(), &self.log.ledger);
        known.filter(|it| self.is_engaged() && ledger.pause.is_none() && ledger.resumed < it.since)
    }

    /// Gives the topic what it has lost or never got, and moves its time on.
    async fn recall(&mut self) -> Result<()> {
        for (target, lease) in self.journal.memory().leases.clone() {
            if self.knows_more_of(&target) {
                self.append(Deed::Recall { target: target.clone(), lease }).await?;
                if let Some(open) = self.log.ledger.lease(&target) {
                    self.journal.commit(Entry::Lease(target, Some(open.lease.clone())));
                }
            }
        }
        self.doubted.clear();
        if let Some(pause) = self.lost_pause() {
            self.append(Deed::Pause { by: pause.by.clone() }).await?;
        }
        if self.log.needs_tick(&self.cluster) {
            self.append(Deed::Tick).await?;
        }
        Ok(())
    }
}
