//! Makes one write safely: it logs it, journals it, reads again, writes, and reads back.

use std::{collections::BTreeMap, time::Duration};

use super::{retention::RetentionWatch, store::StateStore};
use crate::{
    kafka::{self, PartitionId},
    remedy::{
        Cluster, Error, HistoryEvent, Lease, LeaseOp, Observed, Phase, Result, Target,
        TargetSetting, Value,
        kinds::with_setting,
        lease::step::READ_BACK,
        target::{self, demotion::METADATA_LAG},
    },
    series::Timestamp,
};

const POLL: Duration = Duration::from_millis(250);

/// What outlasts the writer of one target.
#[derive(Default)]
pub(super) struct WriterState {
    /// Why the last try at each target failed.
    pub failures: BTreeMap<Target, Error>,
    /// When each reorder met someone else's change, and what was found.
    pub collisions: BTreeMap<Target, (Timestamp, String)>,
    /// The partitions that this pass found being moved, and when.
    moving: Option<(kafka::Result<Vec<PartitionId>>, Timestamp)>,
    /// Since when each throttle's first step has waited for the other brokers' traffic.
    pub waiting_since: BTreeMap<Target, Timestamp>,
    /// Since when each target of an unknown type has waited for a newer agent to undo it.
    pub unknown_since: BTreeMap<Target, Timestamp>,
    /// Since when each target has shown its original value, while the lease topic is out of reach.
    pub restored_since: BTreeMap<Target, Timestamp>,
    pub retention: RetentionWatch,
    /// Another pass in a moment would get further.
    pub is_busy: bool,
}

impl WriterState {
    pub(super) fn begin_pass(&mut self) {
        self.moving = None;
        self.is_busy = false;
    }
}

pub(super) struct TargetWriter<'a, C> {
    pub store: &'a mut StateStore<C>,
    pub state: &'a mut WriterState,
    pub target: &'a Target,
}

impl<C: Cluster> TargetWriter<'_, C> {
    /// A write that would fail again ends the actions that need it.
    pub(super) fn fail(&mut self, error: Error) {
        let Self { store, state, target } = self;
        let is_first = state.failures.insert(target.clone(), error.clone()).is_none();
        if is_first && let Some(lease) = store.state().lease(target) {
            let event = HistoryEvent::new("failed", &lease.request);
            store.record(event.detail(format!("{target}: {error}")));
        }
        for (id, action) in store.state().actions.clone() {
            if error.is_final() && action.targets.contains(target) {
                store.end_action(&id, &error.to_string());
                state.is_busy = true;
            }
        }
    }

    /// Only the controller lists the moves, and it may be slow or away, so a pass asks it once.
    pub(super) async fn read(&mut self) -> Result<Observed> {
        let cluster = &self.store.cluster;
        let setting = self.store.overlaps().without_reversals(self.target);
        let mut observed = target::read_all(cluster, &[&setting]).await?.remove(0);
        self.store.overlaps().correct(self.target, &mut observed);
        if let Some(order) = self.target.as_order() {
            let (moving, _) = match &self.state.moving {
                Some(listed) => listed,
                None => self.state.moving.insert((cluster.moving().await, cluster.now())),
            };
            observed.must_wait |= moving.clone()?.contains(&order.id());
        }
        Ok(observed)
    }

    /// Returns whether the table accepted the lease. A reason ends every claim on the target.
    pub(super) async fn log(&mut self, lease: Option<Lease>, why: Option<String>) -> Result<bool> {
        let target = self.target.clone();
        let revision = self.store.table().entry(&target).map(|entry| entry.revision);
        let cooldown = why.map(|why| self.store.cooldown(why));
        self.store.append(LeaseOp::Update { target, revision, lease, cooldown }).await
    }

    /// Returns whether the target is still this agent's to go on with.
    pub(super) async fn log_and_write(&mut self, observed: &Observed, next: Lease) -> Result<bool> {
        // After this, the others may have taken the lease over, and stopped watching for the write.
        let deadline = self.store.now() + next.watch / 2;
        let before = self.store.table().lease(self.target).cloned();
        // Nothing is applied without the journal, but an undo goes on.
        let is_undo = next.applied().is_none();
        let may_write = |store: &StateStore<C>| is_undo || store.journal.fault().is_none();
        if !may_write(self.store) || !self.log(Some(next.clone()), None).await? {
            return Ok(false);
        }
        self.store.copy_to_journal();
        let is_journalled = self.store.state().lease(self.target).is_some_and(|copy| {
            copy.original == next.original
                && copy.written_values == next.written_values
                && copy.phase == next.phase
        });
        if !may_write(self.store) || !is_journalled {
            return Ok(false);
        }
        let written = self.write(observed, &next, deadline).await;
        if self.store.now() > deadline {
            self.store.mark_unconfirmed(self.target);
        } else if !is_undo && written.as_ref().is_err_and(Error::is_final) {
            // It never landed, so a person who now sets that value is not taken for an agent.
            if self.log(Some(before.unwrap_or(next.abandoned())), None).await? {
                self.store.overwrite_copy(self.target);
            }
        }
        written.map(|()| true)
    }

    /// Makes the preferred replica lead, unless the order is a person's.
    pub(super) async fn elect_if_needed(&self, lease: &Lease, observed: &Observed) -> Result<()> {
        let is_needed = observed.needs_election && lease.phase != Phase::Yielded;
        if is_needed && let Some(order) = self.target.as_order() {
            self.store.cluster.elect(&order.id()).await?;
        }
        if is_needed && let Some(demotion) = self.target.as_demotion() {
            demotion.elect(&self.store.cluster, lease.intended()).await?;
        }
        Ok(())
    }

    /// Writes what `lease` intends, unless the target has changed since it was `observed`.
    pub(super) async fn write(
        &mut self,
        observed: &Observed,
        lease: &Lease,
        deadline: Timestamp,
    ) -> Result<()> {
        let Self { store, state, target } = self;
        let is_order = target.as_order().is_some();
        // A broker shows the result of a move only a moment after the controller stops listing it.
        if is_order && let Some((_, listed_at)) = state.moving {
            store.cluster.sleep((listed_at + METADATA_LAG).since(store.now())).await;
        }
        let setting = store.overlaps().without_reversals(target).into_owned();
        let again = read_fresh(&store.cluster, &setting).await?;
        if again.must_wait || again.value != observed.value || store.now() > deadline {
            return Ok(());
        }
        let value = lease.intended();
        if let Some(demotion) = setting.as_demotion() {
            if let Some(id) = demotion.reorder(&store.cluster, value).await?.first() {
                let what =
                    format!("{id} was reordered, and just afterwards a reassignment is moving it");
                store.record(HistoryEvent::new("collided", &lease.request).detail(&what));
                state.collisions.insert(target.clone(), (store.now(), what));
            }
        } else {
            with_setting!(target, |it| it.write(&store.cluster, value).await?);
        }
        let name = if lease.applied().is_some() { "set" } else { "undid" };
        let event = HistoryEvent::new(name, &lease.request).on(target, &observed.value, value);
        store.record(event.detail(format!("the old value came from {}", observed.source)));

        let deadline = store.now() + READ_BACK;
        let unread = |error| kafka::Error::Unapplied(format!("it cannot be read back: {error}"));
        loop {
            let after = read_fresh(&store.cluster, &setting).await.map_err(unread)?;
            // The topic was deleted just now, which is no collision.
            if after.is_gone || (is_order && after.value == Value::Unset) {
                return Ok(());
            }
            let is_expected = after.value == *value || after.value == observed.value;
            if is_order && (after.must_wait || !is_expected) {
                let mut what = format!("{target} were set to {value}, and just afterwards ");
                let found = format!("they are {}", after.value);
                what += if after.must_wait { "a reassignment is moving them" } else { &found };
                store.record(HistoryEvent::new("collided", &lease.request).detail(&what));
                state.collisions.insert(target.clone(), (store.now(), what));
                return Ok(());
            }
            if after.value == *value || !is_expected {
                return Ok(());
            }
            if store.now() >= deadline {
                let stale = format!("{target} still reads {}", after.value);
                return Err(kafka::Error::Unapplied(stale).into());
            }
            store.cluster.sleep(POLL).await;
        }
    }
}

/// The moves are listed last, so that one which begins between the two reads is not missed.
pub(super) async fn read_fresh(cluster: &impl Cluster, target: &Target) -> kafka::Result<Observed> {
    let mut observed = target::read_all(cluster, &[target]).await?.remove(0);
    if let Some(order) = target.as_order() {
        observed.must_wait |= cluster.moving().await?.contains(&order.id());
    }
    Ok(observed)
}
