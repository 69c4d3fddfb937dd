//! One round, from what was read to what is wrong. It does no I/O and reads no clock.

mod figures;
mod health;
mod self_check;

use std::{sync::Arc, time::Duration};

pub use health::Health;
use self_check::SelfCheck;
pub use self_check::{EXPIRY_NOTICE, NAME as AGENT_POLICY, rules as agent_rules};

use crate::{
    alert::Alerts,
    config::Policies,
    model::{
        ActionChange, ActionState, Alert, Maintenance, Mode, PolicyState, PolicyStatus, ReadPlan,
        Snapshot, Transition, Verdict,
    },
    policy::{self, Evidence, Lineup, Roster},
    remedy::{Agenda, Report, Want, Wishes},
    series::{Metric, Reading, Store, Timestamp},
};

pub struct Engine {
    interval: Duration,
    policies: Policies,
    store: Store,
    roster: Roster,
    self_check: SelfCheck,
    alerts: Alerts,
    wishes: Wishes,
    /// What the steward last made of them.
    report: Report,
    is_rehearsal: bool,
    /// As the last round left them.
    actions: Vec<ActionState>,
}

/// What one round came to.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub health: Health,
    pub verdicts: Vec<Verdict>,
    pub policies: Vec<PolicyStatus>,
    /// Pending and firing.
    pub alerts: Vec<Alert>,
    pub transitions: Vec<Transition>,
    pub actions: Vec<ActionState>,
    pub action_changes: Vec<ActionChange>,
    pub agenda: Agenda,
}

/// The series that the engine adds to those that it is given.
pub fn metrics() -> Vec<Arc<Metric>> {
    [figures::metrics(), policy::metrics()].concat()
}

impl Engine {
    pub fn new(interval: Duration, policies: &Policies) -> Self {
        let mut engine = Self {
            interval,
            policies: Policies::default(),
            store: Store::default(),
            roster: Roster::default(),
            self_check: SelfCheck::default(),
            alerts: Alerts::default(),
            wishes: Wishes::default(),
            report: Report::default(),
            is_rehearsal: false,
            actions: Vec::new(),
        };
        engine.reconfigure(interval, policies);
        engine
    }

    pub fn reconfigure(&mut self, interval: Duration, policies: &Policies) {
        (self.interval, self.policies) = (interval, policies.clone());
        self.self_check.tune(policies);
    }

    pub fn adopt(&mut self, lineup: Lineup) {
        self.await_policies(self.alerts.awaits_policies && lineup.is_provisional());
        self.roster.adopt(lineup);
    }

    /// Takes up what an earlier run left pending, firing or in force. None is withdrawn until a lineup has
    /// been adopted that is not provisional.
    pub fn resume(&mut self, alerts: Vec<Alert>, wants: Vec<Want>, report: Report) {
        self.report = report;
        self.await_policies(!alerts.is_empty() || !wants.is_empty());
        self.wishes.resume(wants);
        self.self_check.resume(&alerts);
        self.alerts.resume(alerts);
    }

    pub fn set_maintenance(&mut self, maintenance: Option<Maintenance>) {
        self.alerts.maintenance = maintenance;
    }

    pub fn set_report(&mut self, report: Report) {
        self.self_check.set_troubles(&report.troubles);
        self.report = report;
    }

    /// In place of a steward, every wish that passes the gate counts as applied.
    pub fn rehearse(&mut self) {
        self.is_rehearsal = true;
    }

    /// What the next round should read.
    pub fn plan(&self) -> ReadPlan {
        let mut plan = self.roster.plan();
        plan.0.extend(self.wishes.demand());
        plan
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn round(&mut self, snapshot: &Snapshot) -> Outcome {
        let (at, plan) = (snapshot.at, self.plan());
        self.record(at, &snapshot.readings, &plan);

        let mut verdicts = self.roster.evaluate(&Evidence {
            at,
            interval: self.interval,
            store: &self.store,
            node: &snapshot.node,
            topics: &snapshot.topics,
            alerts: &self.alerts.iter().cloned().collect::<Vec<_>>(),
            actions: &self.actions,
            remedy: &self.policies.remedy,
        });
        let policies = self.roster.statuses();
        verdicts.extend(self.self_check.judge(snapshot, &policies, &verdicts));

        let failed = policies.iter().filter(|each| each.state == PolicyState::Failed);
        self.wishes.failed_policies = failed.clone().map(|each| each.name.clone()).collect();
        let failed = failed.filter(|each| each.mode > Mode::Shadow);
        self.alerts.failed_policies = failed.map(|each| each.name.clone()).collect();
        let transitions = self.alerts.advance(&verdicts, at);
        self.wishes.note_shown(&self.actions);
        let agenda =
            self.wishes.advance(&verdicts, &self.policies, &snapshot.node, &self.store, at);
        if self.is_rehearsal {
            self.report = Report::rehearsed(&agenda, self.policies.remedy.lease);
        }
        let actions = self.report.actions(&agenda);
        let action_changes = ActionChange::between(&self.actions, &actions, at);
        self.actions.clone_from(&actions);
        let alerts: Vec<_> = self.alerts.iter().cloned().collect();
        let health = Health::of(&snapshot.sight, &verdicts, &policies, &alerts);
        let outcome = Outcome {
            health,
            verdicts,
            policies,
            alerts,
            transitions,
            actions,
            action_changes,
            agenda,
        };

        self.record(at, outcome.verdicts.iter().flat_map(|verdict| &verdict.series), &plan);
        self.record(at, &self.roster.readings(), &plan);
        self.record(at, &figures::readings(&outcome, self.store.held()), &plan);
        self.store.forget_before(at);
        outcome
    }

    fn await_policies(&mut self, awaits: bool) {
        (self.alerts.awaits_policies, self.self_check.awaits_policies) = (awaits, awaits);
        self.wishes.awaits_policies = awaits;
    }

    fn record<'a>(
        &mut self,
        at: Timestamp,
        readings: impl IntoIterator<Item = &'a Reading>,
        plan: &ReadPlan,
    ) {
        for reading in readings {
            self.store.record(at, reading, plan.history(&reading.metric.name));
        }
    }
}

#[cfg(test)]
mod tests;
