//! Undoes from the journal alone, while the lease topic is out of reach. Nothing new is applied.

use std::time::Duration;

use super::{Steward, targets::restored};
use crate::{
    kafka::Result,
    remedy::{
        Event,
        cluster::Cluster,
        journal::Entry,
        lease::{Lease, Phase},
        levers,
        target::Target,
    },
};

impl<C: Cluster> Steward<C> {
    pub(super) async fn undo_alone(&mut self) {
        for (target, lease) in self.journal.memory().leases.clone() {
            if self.is_held(&target) || self.may_be_claimed(&target, &lease) {
                self.failures.remove(&target);
            } else {
                self.put_back(&target, lease).await;
            }
        }
    }

    pub(super) async fn put_back(&mut self, target: &Target, lease: Lease) {
        match self.restore(target, lease).await {
            Ok(()) => drop(self.failures.remove(target)),
            Err(error) => self.fail(target, &error),
        }
    }

    pub(super) fn is_held(&self, target: &Target) -> bool {
        let mut holds = self.journal.memory().holds.values();
        !self.is_stopping && holds.any(|hold| hold.targets.contains(target))
    }

    fn may_be_claimed(&self, target: &Target, lease: &Lease) -> bool {
        let (agent, ledger) = (self.agent(), &self.log.ledger);
        if !target.is_shared() {
            return false;
        }
        // An agent that has not read the topic since it started lets those go first who have.
        if !self.log.is_whole {
            return self.cluster.now().since(self.linked_at) < lease.watch.saturating_mul(2);
        }
        let now = self.log.now(&self.cluster);
        ledger.claims_on(target).any(|(each, _)| each.agent != agent && now < each.expires)
    }

    async fn restore(&mut self, target: &Target, lease: Lease) -> Result<()> {
        let mut seen = self.read(target).await?;
        if seen.wait.is_some() {
            return Ok(());
        }
        if lease.is_ours(&seen.value) {
            self.settled_alone.remove(target);
            let undo = Lease { phase: Phase::Restoring, ..lease.clone() };
            self.write(target, &seen, &undo, self.cluster.now() + lease.watch / 2).await?;
            seen = levers::read(&self.cluster, target).await?;
        }
        if seen.value != lease.earlier {
            return Ok(());
        }
        if seen.needs_election && lease.phase != Phase::Yielded {
            levers::elect(&self.cluster, target).await?;
        }
        let now = self.cluster.now();
        if now.since(*self.settled_alone.entry(target.clone()).or_insert(now)) >= lease.watch {
            self.journal.commit(Entry::Lease(target.clone(), None));
        } else if !lease.is_watched() {
            self.record(Event::new("restored", &lease.want).detail(restored(target, &lease)));
            // It counts only if the topic has nothing later.
            let at = lease.at + Duration::from_millis(1);
            self.journal.commit(Entry::Lease(
                target.clone(),
                Some(Lease { phase: Phase::Restored, at, ..lease }),
            ));
            self.doubted.insert(target.clone());
        }
        Ok(())
    }
}
