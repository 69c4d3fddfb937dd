//! One round, from what was read to what is wrong. It does no I/O and reads no clock.

mod comparison;
mod events;
mod health;
mod outcome_metrics;
mod self_check;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use comparison::Comparisons;
use events::MaintenanceWatch;
pub(crate) use events::finding as finding_event;
use self_check::SelfCheck;
pub use self_check::{NAME as AGENT_POLICY, rules as agent_rules};

pub use crate::model::Health;
use crate::{
    alert::Alerts,
    config::Policies,
    model::{
        ActionChange, ActionState, Alert, Comparison, DataSource, Event, Maintenance, Mode,
        PolicyState, PolicyStatus, ReadPlan, RecentEvents, SelfReport, Snapshot, Transition,
        Verdict,
    },
    policy::{self, Evidence, PolicyRunner, PolicySet, PolicyStates},
    remedy::{ActionRequest, DesiredState, Pause, ReconcilerReport, Wishes},
    series::{Metric, Reading, Store, Timestamp},
};

#[derive(Default)]
pub struct Engine {
    interval: Duration,
    config: Policies,
    store: Store,
    events: RecentEvents,
    policies: PolicyRunner,
    self_check: SelfCheck,
    alerts: Alerts,
    wishes: Wishes,
    maintenance: MaintenanceWatch,
    comparisons: Comparisons,
    /// After a restart, a policy that is not loaded yet keeps its alerts and its actions.
    is_loading: bool,
    /// What the journal held at the start. It is used until the reconciler has reported.
    resumed_actions: ReconcilerReport,
    last_actions: Vec<ActionState>,
}

/// Everything that one round is judged on.
pub struct RoundInput<'a> {
    pub snapshot: &'a Snapshot,
    pub self_report: SelfReport,
    /// The latest one, even if it has ended.
    pub maintenance: Option<Maintenance>,
    pub actions: ActionResults,
}

/// What came of the wishes of earlier rounds.
pub enum ActionResults {
    /// No reconciler has finished a pass.
    NotYet,
    Reported(ReconcilerReport),
    /// There is no cluster, and every wish that passes the gate counts as applied.
    Simulated,
}

impl<'a> RoundInput<'a> {
    /// For a command that only reads and judges.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let self_report = SelfReport::default();
        Self { snapshot, self_report, maintenance: None, actions: ActionResults::NotYet }
    }
}

/// The result of one round.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub health: Health,
    pub verdicts: Vec<Verdict>,
    pub policies: Vec<PolicyStatus>,
    /// Those that are pending or firing.
    pub alerts: Vec<Alert>,
    /// How many alerts each policy has beyond its limit.
    pub dropped_alerts: BTreeMap<Arc<str>, usize>,
    pub transitions: Vec<Transition>,
    pub actions: Vec<ActionState>,
    pub action_changes: Vec<ActionChange>,
    /// All of the round: the snapshot's, then those of maintenance, findings and actions.
    pub events: Vec<Event>,
    pub paused: Option<Pause>,
    pub desired: Arc<DesiredState>,
    /// One for each new version that runs in shadow.
    pub comparisons: Vec<Comparison>,
}

/// The series that the engine adds to those that it is given.
pub fn metrics() -> Vec<Arc<Metric>> {
    [outcome_metrics::metrics(), policy::metrics()].concat()
}

impl Engine {
    pub fn new(interval: Duration, config: &Policies) -> Self {
        let mut engine = Self::default();
        engine.reconfigure(interval, config);
        engine
    }

    pub fn reconfigure(&mut self, interval: Duration, config: &Policies) {
        self.interval = interval;
        self.config = config.clone();
        self.self_check.tune(config);
    }

    pub fn adopt(&mut self, policies: PolicySet) {
        self.is_loading &= policies.is_still_compiling();
        self.policies.adopt(policies);
    }

    /// Continues with the alerts and the actions that an earlier run left.
    pub fn resume(
        &mut self,
        alerts: Vec<Alert>,
        requests: Vec<ActionRequest>,
        report: ReconcilerReport,
    ) {
        self.is_loading = !alerts.is_empty() || !requests.is_empty();
        self.resumed_actions = report;
        self.wishes.resume(requests);
        self.self_check.resume(&alerts);
        self.alerts.resume(alerts);
    }

    /// An earlier run has told of this maintenance's start.
    pub fn resume_maintenance(&mut self, maintenance: Option<Maintenance>, now: Timestamp) {
        self.maintenance.advance(maintenance, now);
    }

    pub fn inherit_states(&mut self, states: PolicyStates) {
        self.policies.inherit(states);
    }

    pub fn inherit_events(&mut self, events: Vec<Event>) {
        self.events.restore(events);
    }

    pub fn inherit_series(&mut self, store: Store, now: Timestamp) {
        self.store.inherit(store, now);
    }

    pub fn policy_states(&self, at: Timestamp) -> PolicyStates {
        self.policies.states(at)
    }

    /// Goes on as an agent that stopped after its round at `last`, and has started again.
    pub fn restart(&mut self, last: Timestamp, now: Timestamp) {
        self.store.restart(now);
        self.policies.inherit(self.policies.states(last));
        let alerts = Vec::from_iter(std::mem::take(&mut self.alerts).iter().cloned());
        self.alerts.resume(alerts);
    }

    /// What the next round should read.
    pub fn plan(&self) -> ReadPlan {
        let mut plan = self.policies.plan();
        plan.0.extend(self.wishes.demand());
        plan
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn evaluate(&mut self, input: &RoundInput) -> Outcome {
        let Snapshot { at, node, topics, broker_settings, sources, readings, .. } = input.snapshot;
        let (at, plan) = (*at, self.plan());
        self.record(at, readings, &plan);
        self.store.forget_answers_before(at);
        self.record(at, &input.self_report.readings, &plan);
        let events = self.events.begin_round(input.snapshot);

        let last_alerts = Vec::from_iter(self.alerts.iter().cloned());
        let mut verdicts = self.policies.evaluate(&Evidence {
            at,
            interval: self.interval,
            store: &self.store,
            readings,
            node,
            topics,
            broker_settings,
            events: &self.events,
            alerts: &last_alerts,
            actions: &self.last_actions,
            remedy: &self.config.remedy,
        });
        let policies = self.policies.statuses();
        verdicts.extend(self.self_check.judge(input, &policies, &verdicts, self.is_loading));

        // A policy that gave no verdict has not said that its alerts and wishes are over.
        let failed = |name: &str| {
            policies.iter().find(|it| &*it.name == name && it.state == PolicyState::Failed)
        };
        let keeps_alerts =
            |name: &str| self.is_loading || failed(name).is_some_and(|it| it.mode > Mode::Shadow);
        let keeps_wishes = |name: &str| self.is_loading || failed(name).is_some();
        self.alerts.plan_stops(&input.snapshot.stop_leases, node.node_id);
        let transitions =
            self.alerts.advance(&verdicts, at, input.maintenance.as_ref(), keeps_alerts);

        self.wishes.note_shown(&self.last_actions);
        let mut desired =
            self.wishes.advance(&verdicts, &self.config, node, &self.store, at, keeps_wishes);
        desired.note_stop_leases(&input.snapshot.stop_leases);
        let (actions, paused) = match &input.actions {
            ActionResults::NotYet => (self.resumed_actions.actions(&desired), None),
            ActionResults::Reported(report) => (report.actions(&desired), report.paused.clone()),
            ActionResults::Simulated => {
                let report = ReconcilerReport::simulated(&desired, self.config.remedy.lease);
                (report.actions(&desired), None)
            }
        };
        let mut outcome = Outcome {
            health: Health::Unknown,
            verdicts,
            policies,
            alerts: self.alerts.iter().cloned().collect(),
            dropped_alerts: self.alerts.dropped(),
            transitions,
            action_changes: ActionChange::between(&self.last_actions, &actions, at),
            actions,
            events,
            paused,
            desired: Arc::new(desired),
            comparisons: Vec::new(),
        };
        outcome.comparisons = self.comparisons.advance(&outcome, at);
        outcome.health = Health::of(sources.get(DataSource::Jmx), &outcome);
        self.last_actions.clone_from(&outcome.actions);
        let mut made = self.maintenance.advance(input.maintenance, at);
        made.extend(events::of_outcome(&outcome, &last_alerts, at));
        self.events.add(&made);
        outcome.events.extend(made);

        for verdict in &outcome.verdicts {
            self.record(at, &verdict.series, &plan);
        }
        self.record(at, &self.policies.readings(), &plan);
        let own_readings = outcome_metrics::readings(&outcome, self.store.held(), node.node_id);
        self.record(at, &own_readings, &plan);
        self.store.forget_before(at);
        outcome
    }

    fn record(&mut self, at: Timestamp, readings: &[Reading], plan: &ReadPlan) {
        for reading in readings {
            self.store.record(at, reading, plan.retention(&reading.metric.name));
        }
    }
}

#[cfg(test)]
mod tests;
