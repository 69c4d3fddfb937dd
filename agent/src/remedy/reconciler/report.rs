//! Gathers the state of every part into the report for the next round.

use std::time::Duration;

use super::{Reconciler, hooks};
use crate::{
    model::{ActionKind, ActionState, AgentFault, AgentRule, Severity, Stage},
    remedy::{
        ActiveAction, Cluster, JOURNAL_ADVICE, JournalFault, Lease, ReconcilerReport, Target,
        wishes::MAX_WISHES,
    },
    series::Labels,
};

const COLLISION_PAGES_FOR: Duration = Duration::from_secs(3600);
const UNDO_ADVICE: &str = "The agent keeps trying. To undo it by hand, set the earlier value that `brokerguard actions list` shows.";
const COLLISION_ADVICE: &str = "Someone else changed this partition at the same moment. Check its replicas, and run their reassignment again if it was lost.";
const UNREADABLE_ADVICE: &str = "The agent begins no action, and cannot undo a hook that the journal holds. Repair state_dir. The agent keeps trying to read the journal.";
const BUDGET_ADVICE: &str = "`brokerguard actions history` shows what began. Fix what makes actions begin so often, or raise remedy.budget.";

impl<C: Cluster> Reconciler<C> {
    pub fn report(&self) -> ReconcilerReport {
        let mut report = ReconcilerReport {
            actions: self.action_states(),
            warnings: self.warnings.clone(),
            paused: self.store.pause(),
            ..ReconcilerReport::default()
        };
        let takes_part = self.store.takes_part();
        if takes_part && let Some(warning) = self.topic_warning() {
            report.warnings.push(warning);
        }
        self.report_undos(&mut report.faults);
        report.faults.extend(self.writer.retention.faults(&self.store));
        self.report_journal(&mut report);
        if self.admission.is_budget_spent {
            let budget = self.store.config.remedy.budget;
            let summary =
                format!("a wish was refused, since {budget} actions began within the hour");
            report.faults.push(problem(AgentRule::BudgetSpent, None, summary, BUDGET_ADVICE));
        }
        if let Some(dropped @ 1..) = self.desired.as_ref().map(|desired| desired.dropped) {
            report.warnings.push(format!(
                "the agent holds at most {MAX_WISHES} wishes, and ignores {dropped} more that are less important"
            ));
        }
        report
    }

    pub(super) fn topic_warning(&self) -> Option<String> {
        let why = self.store.topic_error.as_ref()?;
        Some(format!("no action in Kafka can begin, since the lease topic is out of reach: {why}"))
    }

    fn action_states(&self) -> Vec<ActionState> {
        let mut states = self.admission.not_applied.clone();
        for (target, lease @ Lease { request, .. }) in &self.store.state().leases {
            if self.awaits_undo(target, lease) {
                let why = self.writer.failures.get(target).map(ToString::to_string);
                states.insert(request.id.clone(), request.state(Stage::Releasing, why));
            }
        }
        for state in self.writer.retention.held_actions(&self.store) {
            states.insert(state.id.clone(), state);
        }
        for (name, hook) in &self.store.state().hooks.in_force {
            if hooks::request_for(&self.store, name).is_none() {
                let why = self.hooks.failures.get(name).map(|(_, error)| error.to_string());
                states.insert(hook.request.id.clone(), hook.request.state(Stage::Releasing, why));
            }
        }
        for action in self.store.wanted_actions() {
            states.insert(action.request.id.clone(), self.state_of(action));
        }
        states.into_values().collect()
    }

    fn state_of(&self, action: &ActiveAction) -> ActionState {
        let ActiveAction { request, targets, until, .. } = action;
        let (state, expires) = (self.store.state(), Some(*until));
        let value = state.value_in_force(action).map(|value| value as f64);
        let is_active = if let Some(name) = request.hook() {
            state.hooks.in_force.contains_key(name)
        } else if request.is(ActionKind::MeterClients) {
            targets.iter().any(|target| state.lease(target).and_then(Lease::applied).is_some())
        } else {
            value.is_some()
        };
        let failure = targets.iter().find_map(|target| self.writer.failures.get(target));
        let not_applied = || self.admission.not_applied.get(&request.id)?.obstacle.clone();
        let obstacle = failure.map(ToString::to_string).or_else(not_applied);
        if is_active {
            return ActionState { value, expires, ..request.state(Stage::Active, obstacle) };
        }
        let has_only_meters = !targets.is_empty() && targets.iter().all(Target::is_meter);
        let is_metering = has_only_meters && request.value.is_some();
        let waiting = match self.store.journal.fault() {
            Some(fault) => fault.to_string(),
            None if is_metering => "the brokers first meter clients for one quota window".into(),
            None => "it is being applied".into(),
        };
        ActionState { expires, ..request.state(Stage::Proposed, obstacle.or(Some(waiting))) }
    }

    fn awaits_undo(&self, target: &Target, lease: &Lease) -> bool {
        let store = &self.store;
        let others_want_it = store.is_synced
            && store.table().claims_on(target).any(|(each, _)| each.agent != store.agent());
        !lease.is_watched() && !store.wants(target) && !others_want_it
    }

    fn report_undos(&self, problems: &mut Vec<AgentFault>) {
        let undo_failed = |setting: String, why: String| {
            let summary = format!("{setting} cannot be put back: {why}");
            problem(AgentRule::UndoFailed, Some(setting), summary, UNDO_ADVICE)
        };
        for (target, error) in &self.writer.failures {
            let lease = self.store.state().lease(target).or(self.store.table().lease(target));
            if lease.is_some_and(|lease| self.awaits_undo(target, lease)) {
                problems.push(undo_failed(target.to_string(), error.to_string()));
            }
        }
        for (name, (_, error)) in &self.hooks.failures {
            problems.push(undo_failed(format!("the hook {name}"), error.to_string()));
        }
        for (target, (at, what)) in &self.writer.collisions {
            if self.store.now().since(*at) < COLLISION_PAGES_FOR {
                let (rule, setting) = (AgentRule::Collision, Some(target.to_string()));
                problems.push(problem(rule, setting, what.clone(), COLLISION_ADVICE));
            }
        }
    }

    fn report_journal(&self, report: &mut ReconcilerReport) {
        let (journal, config) = (&self.store.journal, &self.store.config);
        let Some(fault) = journal.fault() else { return };
        let damaged = |advice| problem(AgentRule::JournalDamaged, None, fault.to_string(), advice);
        // Without a journal, only the config shows whether an earlier run can have left something.
        let may_have_acted = config.allows_actions || !config.remedy.hook.is_empty();
        if matches!(fault, JournalFault::Damaged { .. }) {
            report.faults.push(damaged(JOURNAL_ADVICE));
        } else if fault.may_hide_actions() && may_have_acted {
            report.faults.push(damaged(UNREADABLE_ADVICE));
        } else if fault.may_hide_actions() {
            report.warnings.push(fault.to_string());
        } else if self.store.takes_part() {
            // If no disk records a hook, it would stay in force after a crash of the host.
            let may_lose_hook = !journal.is_on_disk() && !journal.state().hooks.in_force.is_empty();
            report.warnings.push(format!("no action can begin, since {fault}"));
            report.faults.push(AgentFault {
                rule: AgentRule::ActionsStuck,
                labels: Labels::new([("part", "journal")]),
                severity: if may_lose_hook { Severity::Critical } else { Severity::Warning },
                cause: Some("journal-unwritable".into()),
                summary: format!("No action can begin, since {fault}"),
                advice: "Make state_dir writable, or free space on its disk. The agent keeps trying, and still undoes what is in force.".into(),
            });
        }
    }
}

fn problem(rule: AgentRule, setting: Option<String>, summary: String, advice: &str) -> AgentFault {
    let labels = Labels::new(setting.map(|setting| ("setting", setting)));
    let severity = Severity::Critical;
    AgentFault { rule, labels, severity, cause: None, summary, advice: advice.into() }
}
