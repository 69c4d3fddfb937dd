//! Carries out each agenda, and undoes what is no longer on it.
//!
//! A pass starts from the journal, the lease topic and the cluster, so any step may be the last
//! before a crash. What is kept only in memory here affects no more than wording and haste.

mod alone;
mod claims;
mod holds;
mod hooks;
mod link;
mod orders;
mod overview;
mod report;
mod targets;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use orders::{Change, Order};
pub use overview::{Leased, Overview};

use super::{
    Agenda, Event, Journal, Report, Terms,
    cluster::Cluster,
    journal::Entry,
    lease::{Bar, Log, Phase},
    target::Target,
};
use crate::{
    kafka,
    model::{ActionState, Stage},
    series::Timestamp,
};

/// The records that the lease topic may have before a checkpoint replaces them.
const LOG_LENGTH: i64 = 2_000;
const SETTLE_TRIES: u32 = 40;

pub struct Steward<C> {
    cluster: C,
    terms: Terms,
    journal: Journal,
    log: Log,
    pub(super) log_length: i64,
    /// None until the first round, and for a command that runs without the daemon.
    agenda: Option<Agenda>,
    is_stopping: bool,
    /// A person has ordered a release, which lets it undo even if its config allows nothing.
    is_releasing: bool,
    /// When the lease topic was last read to its end, or else when this began.
    linked_at: Timestamp,
    /// How the claims of holds that have ended are to be withdrawn.
    endings: BTreeMap<String, Bar>,
    /// The journal may know more of these than the topic does.
    doubted: BTreeSet<Target>,
    /// Since when each was left as it should be, while the topic is out of reach.
    settled_alone: BTreeMap<Target, Timestamp>,
    /// Since when each limit has had no effect.
    futile: BTreeMap<String, Timestamp>,
    /// Why the last try at each target came to nothing.
    failures: BTreeMap<Target, String>,
    collisions: BTreeMap<Target, (Timestamp, String)>,
    hooks: hooks::Runs,
    pass: Pass,
}

/// What one pass found.
#[derive(Default)]
struct Pass {
    is_linked: bool,
    /// Why the lease topic cannot be read.
    cut_off: Option<kafka::Error>,
    /// The wishes that are not in force, and why.
    shown: BTreeMap<String, ActionState>,
    /// How many wishes that are not held have been planned.
    planned: usize,
    budget_spent: bool,
    /// The partitions that were being moved, and when.
    moving: Option<(kafka::Result<Vec<kafka::PartitionId>>, Timestamp)>,
    /// Another pass in a moment would get further.
    is_busy: bool,
    warnings: Vec<String>,
}

impl<C: Cluster> Steward<C> {
    pub fn new(mut cluster: C, terms: Terms, journal: Journal) -> Self {
        cluster.reconfigure(&terms);
        cluster.remember_peers(&journal.memory().fleet.peers);
        // The last run may have ended with a write on its way.
        let unsure =
            journal.memory().leases.iter().filter(|(_, lease)| lease.phase == Phase::Writing);
        let mut steward = Self {
            doubted: unsure.map(|(target, _)| target.clone()).collect(),
            linked_at: cluster.now(),
            cluster,
            terms,
            journal,
            log: Log::default(),
            log_length: LOG_LENGTH,
            agenda: None,
            is_stopping: false,
            is_releasing: false,
            endings: BTreeMap::new(),
            settled_alone: BTreeMap::new(),
            futile: BTreeMap::new(),
            failures: BTreeMap::new(),
            collisions: BTreeMap::new(),
            hooks: hooks::Runs::default(),
            pass: Pass::default(),
        };
        steward.bound_holds();
        steward
    }

    pub fn reconfigure(&mut self, terms: Terms) {
        self.cluster.reconfigure(&terms);
        self.cluster.remember_peers(&self.journal.memory().fleet.peers);
        if terms.remedy.topic != self.terms.remedy.topic {
            self.log = Log::default();
        }
        self.terms = terms;
    }

    /// Without an agenda, it goes on with the last.
    pub async fn pass(&mut self, agenda: Option<Agenda>) -> Report {
        self.agenda = agenda.or(self.agenda.take());
        self.work().await;
        self.report()
    }

    /// Whether a step or a hook is under way, so that the next pass should not wait for a round.
    pub fn is_busy(&self) -> bool {
        self.pass.is_busy
    }

    /// Undoes what no other agent wants, and starts no cooldown. The holds stay in the journal, so
    /// that a start within their lease takes them up again.
    /// Returns whether all of that is done.
    pub async fn stop(&mut self) -> bool {
        self.is_stopping = true;
        let memory = self.journal.memory();
        if !(memory.holds.is_empty()
            && memory.leases.is_empty()
            && memory.hooks.in_force.is_empty())
        {
            self.settle().await;
        }
        self.report().actions.iter().all(|action| action.state != Stage::Releasing)
    }

    async fn work(&mut self) {
        self.pass = Pass::default();
        self.journal.mend();
        self.link(false).await;
        self.review_holds();
        self.pursue_wishes().await;
        self.tend_hooks().await;
        if !self.pass.is_linked {
            return self.undo_alone().await;
        }
        if !self.is_engaged() {
            return;
        }
        // A claim that should have gone must not be acted on.
        if let Err(error) = self.withdraw_claims().await {
            self.pass.cut_off = Some(error);
            return self.undo_alone().await;
        }
        self.tend_targets().await;
        self.mirror();
        let agent = self.agent();
        if let Err(error) = self.log.shorten(&self.cluster, &agent, self.log_length).await {
            self.pass.warnings.push(format!("the lease topic cannot be trimmed: {error}"));
        }
    }

    /// Passes until every undo that is due is done, or has failed.
    async fn settle(&mut self) {
        for tries in 1.. {
            self.work().await;
            // With no daemon to see a hook to its end, only its own timeout bounds the wait.
            let awaits_hook = self.agenda.is_none() && self.hooks.is_running();
            if !self.pass.is_busy || (tries >= SETTLE_TRIES && !awaits_hook) {
                break;
            }
            self.cluster.sleep(Duration::from_millis(500)).await;
        }
    }

    fn agent(&self) -> String {
        let memory = self.journal.memory();
        format!("{}-{:08x}", memory.fleet.broker.unwrap_or(-1), memory.instance)
    }

    /// An agent that is allowed nothing and holds nothing never writes, not even to the topic.
    fn is_engaged(&self) -> bool {
        let memory = self.journal.memory();
        self.terms.allows
            || self.is_releasing
            || !memory.holds.is_empty()
            || !memory.leases.is_empty()
    }

    fn record(&mut self, event: Event) {
        let event = Event { at: self.cluster.now(), ..event };
        tracing::info!("{}", crate::model::text::printable(&event.to_string()));
        self.journal.commit(Entry::Event(event));
    }

    fn cooldown(&self, why: impl Into<String>) -> Bar {
        Bar { length: self.terms.remedy.cooldown, why: why.into() }
    }
}
