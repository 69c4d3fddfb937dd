//! Undoes from the journal alone, while the lease topic is out of reach. Nothing new is applied.

use std::time::Duration;

use super::{
    store::StateStore,
    writer::{TargetWriter, WriterState, read_fresh},
};
use crate::remedy::{Cluster, Error, HistoryEvent, Lease, Phase, Result, Target};

impl WriterState {
    pub(super) async fn undo_due_from_journal(&mut self, store: &mut StateStore<impl Cluster>) {
        for (target, lease) in store.state().leases.clone() {
            let mut is_wanted = store.wants(&target) || store.others_may_want(&target, &lease);
            let mut writer = TargetWriter { store, state: self, target: &target };
            // A full disk may be the very reason why the lease topic is out of reach.
            if let Some(retention) = target.as_retention().filter(|_| lease.applied().is_some()) {
                is_wanted &= writer.full_disk(retention).await.is_none();
            }
            if is_wanted {
                self.failures.remove(&target);
            } else {
                writer.undo_from_journal(lease).await;
            }
        }
    }
}

impl<C: Cluster> TargetWriter<'_, C> {
    pub(super) async fn undo_from_journal(&mut self, lease: Lease) {
        if let Err(error) = self.restore_from_journal(lease).await {
            return self.fail(error);
        }
        self.state.failures.remove(self.target);
    }

    async fn restore_from_journal(&mut self, lease: Lease) -> Result<()> {
        let target = self.target;
        if matches!(target, Target::Unknown(_)) {
            return Err(Error::UnknownTarget);
        }
        // Another agent may have taken this order for the original, which only the topic can tell.
        // So the journal keeps such a lease, even when the watch is over.
        let watched = self.state.restored_since.get(target).map(|&at| self.store.now().since(at));
        if target.has_orders() && watched >= Some(lease.watch) {
            self.store.mark_confirmed(target);
            return Ok(());
        }
        let mut observed = self.read().await?;
        if observed.must_wait {
            return Ok(());
        }
        if lease.is_agent_value(&observed.value) {
            if !self.may_undo(&lease, &observed).await {
                return Ok(());
            }
            self.state.restored_since.remove(target);
            let undo = Lease { phase: Phase::Restoring, ..lease.clone() };
            self.write(&observed, &undo, self.store.now() + lease.watch / 2).await?;
            observed = read_fresh(&self.store.cluster, target).await?;
        }
        if observed.value != lease.original {
            return Ok(());
        }
        self.elect_if_needed(&lease, &observed).await?;
        let store = &mut self.store;
        let since = *self.state.restored_since.entry(target.clone()).or_insert(store.now());
        if store.now().since(since) >= lease.watch && !target.has_orders() {
            store.save_lease(target, None);
        } else if !lease.is_watched() {
            store.record(HistoryEvent::restored(target, &lease));
            // It counts only if the topic has nothing later.
            let at = lease.at + Duration::from_millis(1);
            store.save_lease(target, Some(Lease { phase: Phase::Restored, at, ..lease }));
            store.mark_unconfirmed(target);
        }
        Ok(())
    }
}
