//! The exchange of summaries, as a task of the main thread. Rounds and commands wake it.
//!
//! A round starts a read when it begins, takes what is known once it has collected, and hands over
//! its own summary when it ends. It waits for none of these.

mod status;
mod task;

use std::sync::{Arc, Mutex};

pub(super) use status::status;
use task::Task;
pub(super) use task::client;
use tokio::runtime::Handle;

use super::{
    Clock, Setup, Shared,
    sinks::{AlertSink, Round, Sink},
};
use crate::{
    cluster::{Figures, Own, OwnRound, PeerEvents},
    config,
    kafka::Client,
    locked,
    model::{
        ClusterView, DataSource, Event, SelfReport, Snapshot, SourceHealth, StopLease, Summary,
    },
    series::Timestamp,
};

/// What the control socket can reach.
#[derive(Default)]
pub(super) struct ClusterHandle {
    /// `None` without `[cluster]`.
    task: Mutex<Option<Arc<Task>>>,
    stop_leases: Mutex<Vec<StopLease>>,
    surveys: Arc<status::Surveys>,
}

impl ClusterHandle {
    fn task(&self) -> Option<Arc<Task>> {
        locked(&self.task).clone()
    }

    /// The summaries that are current, this node's own included. Without `[cluster]` there are none.
    pub(super) fn summaries(&self, now: Timestamp) -> Vec<Arc<Summary>> {
        let Some(task) = self.task() else { return Vec::new() };
        let known = task.known();
        let own = task.own().map(|own| known.completed(&own));
        let view = known.view(own.as_ref().map(|own| own.node_id), now);
        view.summaries().cloned().chain(own).map(Arc::new).collect()
    }
}

pub(super) struct ClusterSink {
    handle: Arc<ClusterHandle>,
    alerts: AlertSink,
    clock: Clock,
    runtime: Handle,
    host: String,
    figures: Figures,
    events: PeerEvents,
    /// The finding `blind` already says that the broker refuses the agent's login.
    is_blind: bool,
}

impl ClusterSink {
    pub(super) fn new(setup: &Setup, shared: &Shared, runtime: Handle) -> Self {
        let mut sink = Self {
            handle: shared.cluster.clone(),
            alerts: shared.alerts.clone(),
            clock: shared.clock,
            runtime,
            host: host_name(),
            figures: Figures::default(),
            events: PeerEvents::default(),
            is_blind: false,
        };
        sink.configure(setup);
        sink
    }

    /// The read runs while the round collects, and is usually the first to end.
    pub(super) fn begin_round(&self, collector: Option<&Client>) {
        *locked(&self.handle.surveys.collector) = collector.cloned();
        if let Some(task) = self.handle.task() {
            task.read();
        }
    }

    /// Gives the snapshot the view and the peers' series. Returns the events that only history keeps.
    pub(super) fn complete(&mut self, snapshot: &mut Snapshot) -> Vec<Event> {
        let Some(task) = self.handle.task() else { return Vec::new() };
        let known = task.known();
        let view = known.view(snapshot.node.node_id, self.clock.now());
        let mut others = known.listed().clone();
        others.retain(|id| Some(*id) != snapshot.node.node_id);
        self.figures.fill(&mut snapshot.readings, &view, &others);
        self.is_blind =
            matches!(snapshot.sources.get(DataSource::Kafka), SourceHealth::Unreadable { .. });
        // If the agent's own broker does not answer, the round says so already.
        if let (ClusterView::Unknown(_), Some(error)) = (&view, known.read_error())
            && snapshot.sources.get(DataSource::Kafka).is_up()
        {
            snapshot.warnings.push(format!("the other agents' summaries cannot be read: {error}"));
        }
        let events = self.events.advance(&view, snapshot.at);
        snapshot.cluster = Some(Arc::new(view));
        events
    }

    fn configure(&mut self, setup: &Setup) {
        let config = &setup.config;
        self.figures.configure(&setup.catalog, &config.cluster.share);
        let wanted = task::Settings::of(config);
        let mut task = locked(&self.handle.task);
        if task.as_ref().map(|task| &task.settings) != wanted.as_ref() {
            // Only an agent that leaves says so, since the record could overtake the next task's.
            if let Some(old) = task.take() {
                old.end(wanted.is_none());
            }
            *task = wanted.map(|settings| Task::start(settings, self.clock, &self.runtime));
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Sink for ClusterSink {
    fn accept(&mut self, round: &Round) {
        locked(&self.handle.stop_leases).clone_from(&round.snapshot.stop_leases);
        let Some(task) = self.handle.task() else { return };
        let own = OwnRound {
            at: round.snapshot.at,
            host: &self.host,
            node: &round.snapshot.node,
            health: round.outcome.health,
            alerts: &round.outcome.alerts,
            policies: &round.outcome.policies,
            maintenance: round.maintenance,
            claims: &self.alerts.claims(),
            store: round.store,
        };
        task.offer(Own::of(&own, &mut self.figures));
    }

    fn self_report(&mut self) -> SelfReport {
        let fault = self.handle.task().and_then(|task| task.known().fault.clone());
        let fault = fault.filter(|it| !(self.is_blind && it.cause.as_deref() == Some("login")));
        SelfReport { faults: Vec::from_iter(fault), ..SelfReport::default() }
    }

    fn reconfigure(&mut self, setup: &Setup) -> Result<(), config::Error> {
        self.configure(setup);
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(task) = self.handle.task() {
            self.runtime.block_on(task.stop());
        }
    }
}
