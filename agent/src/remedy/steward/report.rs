//! What has come of it all, for the next round.

use std::time::Duration;

use super::{Steward, hooks};
use crate::{
    model::{
        ActionState, Stage,
        action_kind::{METER_CLIENTS, RUN_HOOK},
    },
    remedy::{
        Report, Trouble,
        cluster::Cluster,
        journal::{Fault, Hold},
        lease::Lease,
        target::Target,
    },
    series::Labels,
};

const COLLISION_PAGES_FOR: Duration = Duration::from_secs(3600);

impl<C: Cluster> Steward<C> {
    pub fn report(&self) -> Report {
        let memory = self.journal.memory();
        let mut actions = self.pass.shown.clone();
        let undone = memory
            .leases
            .iter()
            .filter(|(target, lease)| !lease.is_watched() && self.is_unwanted(target));
        let undone = undone.map(|(target, lease)| (&lease.want, self.failures.get(target)));
        let unhooked = memory.hooks.in_force.iter().filter(|(name, _)| self.wisher(name).is_none());
        let unhooked = unhooked
            .map(|(name, it)| (&it.want, self.hooks.failures.get(name).map(|(_, why)| why)));
        for (want, why) in undone.chain(unhooked) {
            actions.insert(want.id.clone(), want.state(Stage::Releasing, why.cloned()));
        }
        for (id, hold) in memory.holds.iter().filter(|_| !self.is_stopping) {
            actions.insert(id.clone(), self.state_of(hold));
        }

        let mut warnings = self.pass.warnings.clone();
        warnings.extend(self.cut_off().filter(|_| self.is_engaged()));
        if let Some(Fault::Unwritable(why)) = self.journal.fault().filter(|_| self.is_engaged()) {
            warnings.push(format!("no action can begin, since {why}"));
        }
        Report {
            actions: actions.into_values().collect(),
            troubles: self.troubles(),
            warnings,
            paused: self.pause(),
        }
    }

    /// A rate, a number of threads, or how many leaderships have moved.
    pub(super) fn in_force(&self, hold: &Hold) -> Option<u64> {
        let targets = hold.targets.iter().filter(|target| !target.is_meter());
        let values =
            Vec::from_iter(targets.filter_map(|it| self.journal.memory().lease(it)?.applied()));
        let moved = Some(values.len() as u64).filter(|&count| count > 0);
        values.iter().filter_map(|value| value.number()).min().or(moved)
    }

    fn state_of(&self, hold: &Hold) -> ActionState {
        let Hold { want, targets, until, .. } = hold;
        let memory = self.journal.memory();
        let value = self.in_force(hold);
        let is_active = match &*want.kind {
            RUN_HOOK => memory.hooks.in_force.contains_key(hooks::name(want)),
            METER_CLIENTS => {
                targets.iter().any(|it| memory.lease(it).and_then(Lease::applied).is_some())
            }
            _ => value.is_some(),
        };
        let setback = self.pass.shown.get(&want.id).and_then(|shown| shown.obstacle.clone());
        let obstacle =
            targets.iter().find_map(|target| self.failures.get(target).cloned()).or(setback);
        if is_active {
            let value = value.map(|value| value as f64);
            return ActionState {
                value,
                expires: Some(*until),
                ..want.state(Stage::Active, obstacle)
            };
        }
        let is_metering =
            !targets.is_empty() && targets.iter().all(Target::is_meter) && want.value.is_some();
        let waits = if is_metering {
            "the brokers first meter clients for one quota window"
        } else {
            "it is being applied"
        };
        let obstacle = obstacle.or(self.journal.fault().map(Fault::text)).or(Some(waits.into()));
        ActionState { expires: Some(*until), ..want.state(Stage::Proposed, obstacle) }
    }

    pub(super) fn cut_off(&self) -> Option<String> {
        let error = self.pass.cut_off.as_ref()?;
        Some(format!(
            "no action in Kafka can begin, since the lease topic is out of reach: {error}"
        ))
    }

    fn is_unwanted(&self, target: &Target) -> bool {
        let agent = self.agent();
        !self.is_held(target)
            && self
                .log
                .ledger
                .claims_on(target)
                .all(|(each, _)| each.agent == agent || !self.pass.is_linked)
    }

    fn troubles(&self) -> Vec<Trouble> {
        let trouble = |rule, setting: Option<String>, summary, advice: &str| Trouble {
            rule,
            labels: Labels::new(setting.map(|setting| ("setting", setting))),
            summary,
            advice: advice.into(),
        };
        let is_in_doubt = |target| {
            let lease = self.journal.memory().lease(target).or(self
                .log
                .ledger
                .lease(target)
                .map(|it| &it.lease));
            self.is_unwanted(target) && lease.is_some_and(|lease| !lease.is_watched())
        };
        let failed = self.failures.iter().filter(|(target, _)| is_in_doubt(target));
        let failed = failed.map(|(target, why)| (target.to_string(), why));
        let failed_hooks =
            self.hooks.failures.iter().map(|(name, (_, why))| (format!("the hook {name}"), why));
        let mut troubles = Vec::from_iter(failed.chain(failed_hooks).map(|(setting, why)| {
            let summary = format!("{setting} cannot be put back: {why}");
            let advice = "The agent keeps trying. `brokerguard actions list` shows the earlier value, should you set it by hand.";
            trouble(Trouble::UNDO_FAILED, Some(setting), summary, advice)
        }));
        for (target, (at, what)) in &self.collisions {
            if self.cluster.now().since(*at) < COLLISION_PAGES_FOR {
                let advice = "Someone else changed this partition at the same moment. Check its replicas, and run their reassignment again if it was lost.";
                troubles.push(trouble(
                    Trouble::COLLISION,
                    Some(target.to_string()),
                    what.clone(),
                    advice,
                ));
            }
        }
        if let Some(Fault::Damaged(why)) = self.journal.fault() {
            let advice = Trouble::JOURNAL_ADVICE;
            troubles.push(trouble(Trouble::JOURNAL_DAMAGED, None, why.clone(), advice));
        }
        if self.pass.budget_spent {
            let summary = format!(
                "a wish was refused, since {} actions began within the hour",
                self.terms.remedy.budget
            );
            let advice = "`brokerguard actions history` shows what began. Mend what flaps, or raise remedy.budget.";
            troubles.push(trouble(Trouble::BUDGET_SPENT, None, summary, advice));
        }
        troubles
    }
}
