//! Carries out the desired state, and undoes what is no longer in it.
//!
//! A pass starts from the journal, the lease topic and the cluster, so any step may be the last
//! before a crash. What the parts keep only in memory affects no more than messages and timing.

mod admission;
mod commands;
mod demotions;
mod first_step;
mod hooks;
mod journal_undo;
mod overlaps;
mod overview;
mod report;
mod retention;
mod store;
mod targets;
mod writer;

use std::time::Duration;

pub use commands::{ActionsChange, ActionsCommand};
pub use overview::{ActionsOverview, LeaseSummary};

use self::{admission::Admission, hooks::HookRunner, store::StateStore, writer::WriterState};
use super::{DesiredState, Journal, ReconcilerConfig, ReconcilerReport, cluster::Cluster};
use crate::model::Stage;

/// The records that the lease topic may have before a checkpoint replaces them.
const LOG_LENGTH: i64 = 2_000;
const SETTLE_TRIES: u32 = 40;

pub struct Reconciler<C> {
    store: StateStore<C>,
    admission: Admission,
    hooks: HookRunner,
    writer: WriterState,
    /// It is `None` until the first round, and for a command that runs without the daemon.
    desired: Option<DesiredState>,
    warnings: Vec<String>,
    pub(super) log_length: i64,
}

impl<C: Cluster> Reconciler<C> {
    pub fn new(cluster: C, config: ReconcilerConfig, journal: Journal) -> Self {
        Self {
            store: StateStore::new(cluster, config, journal),
            admission: Admission::default(),
            hooks: HookRunner::default(),
            writer: WriterState::default(),
            desired: None,
            warnings: Vec::new(),
            log_length: LOG_LENGTH,
        }
    }

    pub fn reconfigure(&mut self, config: ReconcilerConfig) {
        self.store.reconfigure(config);
    }

    /// Without a new desired state, it goes on with the last.
    pub async fn pass(&mut self, desired: Option<DesiredState>) -> ReconcilerReport {
        self.desired = desired.or(self.desired.take());
        self.reconcile().await;
        self.report()
    }

    /// Whether a step or a hook is under way, so that the next pass should not wait for a round.
    pub fn is_busy(&self) -> bool {
        self.writer.is_busy || self.hooks.is_running()
    }

    /// Undoes what no other agent wants, and returns whether all of that is done. No cooldown starts
    /// and the actions stay in the journal, so a start within their lease takes them up again.
    pub async fn stop(&mut self) -> bool {
        self.store.is_stopping = true;
        if self.store.has_actions_or_leases() || !self.store.state().hooks.in_force.is_empty() {
            self.settle().await;
        }
        self.report().actions.iter().all(|action| action.state != Stage::Releasing)
    }

    async fn reconcile(&mut self) {
        self.take_steps().await;
        self.writer.retention.tidy(&self.store);
    }

    async fn take_steps(&mut self) {
        self.begin_pass(false).await;
        let (store, desired) = (&mut self.store, self.desired.as_ref());
        admission::end_finished_actions(store, desired);
        self.admission.admit_all(store, desired).await;
        self.hooks.note_ends(store).await;
        self.hooks.start_undos(store);
        if desired.is_some() {
            self.hooks.start_commands(store);
        }
        if store.is_synced && !store.takes_part() {
            return;
        }
        // A claim that should have been withdrawn must not be acted on.
        if !store.is_synced || !store.withdraw_claims().await {
            return self.writer.undo_due_from_journal(store).await;
        }
        self.writer.step_all(store, desired.is_some()).await;
        store.copy_to_journal();
        if let Err(error) = first_step::report_traffic(store, desired).await {
            self.warnings.push(format!("the lease topic cannot be written: {error}"));
        }
        if let Err(error) = store.trim_topic(self.log_length).await {
            self.warnings.push(format!("the lease topic cannot be trimmed: {error}"));
        }
    }

    /// Forgets what the last pass found, and reads the lease topic.
    async fn begin_pass(&mut self, create_topic: bool) {
        self.warnings.clear();
        self.admission.begin_pass();
        self.writer.begin_pass();
        self.store.repair_journal();
        let is_slow = demotions::is_own_broker_slow(&self.store, self.desired.as_ref());
        self.store.cluster.avoid_own_broker(is_slow);
        self.store.sync(self.desired.as_ref(), create_topic).await;
        if self.store.is_synced {
            self.writer.restored_since.clear();
        }
    }

    /// Runs passes until every undo that is due is done, or has failed.
    async fn settle(&mut self) {
        for tries in 1.. {
            self.reconcile().await;
            // With no daemon to see a hook to its end, only its own timeout bounds the wait.
            let awaits_hook = self.desired.is_none() && self.hooks.is_running();
            // The undo of a demotion can move the lease topic's own leader.
            let mut errors = self.writer.failures.values().chain(&self.store.topic_error);
            let awaits_leader = errors.any(super::Error::is_leader_changing);
            if !(self.is_busy() || awaits_leader) || (tries >= SETTLE_TRIES && !awaits_hook) {
                break;
            }
            self.store.cluster.sleep(Duration::from_millis(500)).await;
        }
    }
}
