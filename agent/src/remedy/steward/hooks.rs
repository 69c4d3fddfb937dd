//! Hooks change nothing in Kafka, so the journal alone has their state, cooldowns and budget.

use std::{collections::BTreeMap, time::Duration};

use tokio::task::JoinHandle;

use super::Steward;
use crate::{
    model::{Proposal, action_kind::RUN_HOOK},
    remedy::{
        Event, Want,
        cluster::Cluster,
        hook,
        journal::{Entry, Hooked, Hooks},
        lease::{Bar, Refusal},
    },
    series::Timestamp,
};

const HOUR: Duration = Duration::from_secs(3600);
const RETRY_UNDO: Duration = Duration::from_secs(10);

/// By the hook's name.
#[derive(Default)]
pub(super) struct Runs {
    running: BTreeMap<String, (Run, JoinHandle<Result<(), String>>)>,
    /// When each undo last failed, and why.
    pub failures: BTreeMap<String, (Timestamp, String)>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Run {
    Apply,
    Undo,
}

impl Runs {
    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }
}

pub(super) fn name(want: &Want) -> &str {
    want.target.get("hook").unwrap_or_default()
}

impl<C: Cluster> Steward<C> {
    pub(super) fn propose_hook(&self, want: &Want) -> Option<Proposal> {
        let hook = self.terms.remedy.hook.get(name(want))?;
        let line = |command: &[String], run| {
            let input = input(want, run);
            let command = shlex::try_join(command.iter().map(String::as_str)).ok()?;
            let input = shlex::try_quote(input.trim_end()).ok()?;
            (!command.is_empty()).then(|| format!("printf '%s\\n' {input} | {command}"))
        };
        Some(Proposal {
            changes: vec![format!("Run the hook {}", name(want))],
            commands: line(&hook.command, Run::Apply).into_iter().collect(),
            undo: line(&hook.undo, Run::Undo).into_iter().collect(),
        })
    }

    pub(super) fn admit_hook(&mut self, want: &Want) -> Result<(), String> {
        let (now, budget) = (self.cluster.now(), self.terms.remedy.budget);
        if self.wisher(name(want)).is_some() {
            return Ok(());
        }
        let mut hooks = self.journal.memory().hooks.clone();
        hooks.cooldowns.retain(|_, (until, _)| now < *until);
        hooks.started.retain(|&at| now.since(at) < HOUR);
        let refusal = match (hooks.cooldowns.get(name(want)).cloned(), self.pause()) {
            (Some((until, why)), _) => Refusal::Cooldown { until, why },
            (_, Some(pause)) => Refusal::Paused(pause),
            _ if hooks.started.len() >= budget => Refusal::Budget(budget),
            _ => {
                hooks.started.push(now);
                self.journal.commit(Entry::Hooks(hooks));
                return Ok(());
            }
        };
        self.pass.budget_spent |= matches!(refusal, Refusal::Budget(_));
        Err(refusal.to_string())
    }

    pub(super) fn cool_hook(&mut self, want: &Want, Bar { length, why }: Bar) {
        let until = self.cluster.now() + length;
        self.change_hooks(|hooks| drop(hooks.cooldowns.insert(name(want).into(), (until, why))));
    }

    pub(super) async fn tend_hooks(&mut self) {
        let ended =
            Vec::from_iter(self.hooks.running.extract_if(.., |_, (_, task)| task.is_finished()));
        for (name, (run, task)) in ended {
            let result = task.await.unwrap_or_else(|error| Err(error.to_string()));
            self.note_end(&name, run, result);
        }
        let now = self.cluster.now();
        for (name, Hooked { want, undo, timeout, is_done }) in
            self.journal.memory().hooks.in_force.clone()
        {
            let rests =
                self.hooks.failures.get(&name).is_some_and(|(at, _)| now.since(*at) < RETRY_UNDO);
            // One that was cut short is undone first, and runs anew if it is still wished for.
            let is_due = self.wisher(&name).is_none() || !is_done;
            if is_due && !rests && !self.hooks.running.contains_key(&name) {
                is_done.then(|| self.set_done(&name, false));
                let task = tokio::spawn(hook::run(
                    undo,
                    input(&want, Run::Undo),
                    timeout,
                    self.journal.owner(),
                ));
                self.hooks.running.insert(name, (Run::Undo, task));
            }
        }
        for (name, hook) in self.terms.remedy.hook.clone() {
            let is_new =
                self.agenda.is_some() && !self.journal.memory().hooks.in_force.contains_key(&name);
            let Some(want) =
                self.wisher(&name).filter(|_| is_new && self.journal.fault().is_none()).cloned()
            else {
                continue;
            };
            let input = input(&want, Run::Apply);
            let hooked = Hooked { want, undo: hook.undo, timeout: hook.timeout, is_done: false };
            self.change_hooks(|hooks| drop(hooks.in_force.insert(name.clone(), hooked)));
            if self.journal.fault().is_some() {
                self.change_hooks(|hooks| drop(hooks.in_force.remove(&name)));
            } else {
                let task = tokio::spawn(hook::run(
                    hook.command,
                    input,
                    hook.timeout,
                    self.journal.owner(),
                ));
                self.hooks.running.insert(name, (Run::Apply, task));
            }
        }
        self.pass.is_busy |= self.hooks.is_running();
    }

    /// The first wish that holds this hook in force.
    pub(super) fn wisher(&self, hook: &str) -> Option<&Want> {
        let mut wants = self.journal.memory().holds.values().map(|hold| &hold.want);
        wants.find(|want| !self.is_stopping && &*want.kind == RUN_HOOK && name(want) == hook)
    }

    /// A hook that failed may have done part of its work, so it is undone like any other.
    fn note_end(&mut self, name: &str, run: Run, result: Result<(), String>) {
        let Some(Hooked { want, .. }) = self.journal.memory().hooks.in_force.get(name).cloned()
        else {
            return;
        };
        match (run, result) {
            (Run::Apply, Ok(())) => {
                self.set_done(name, true);
                self.record(Event::new("ran", &want));
            }
            (Run::Apply, Err(why)) => {
                while let Some(id) = self.wisher(name).map(|want| want.id.clone()) {
                    self.end_hold(&id, why.clone());
                }
            }
            (Run::Undo, Ok(())) => {
                self.hooks.failures.remove(name);
                self.record(Event::new("undid", &want));
                self.change_hooks(|hooks| drop(hooks.in_force.remove(name)));
            }
            (Run::Undo, Err(why)) => {
                if self
                    .hooks
                    .failures
                    .insert(name.into(), (self.cluster.now(), why.clone()))
                    .is_none()
                {
                    self.record(Event::new("failed", &want).detail(why));
                }
            }
        }
    }

    fn set_done(&mut self, name: &str, is_done: bool) {
        self.change_hooks(|hooks| {
            hooks.in_force.get_mut(name).into_iter().for_each(|it| it.is_done = is_done)
        });
    }

    pub(super) fn change_hooks(&mut self, change: impl FnOnce(&mut Hooks)) {
        let mut hooks = self.journal.memory().hooks.clone();
        change(&mut hooks);
        self.journal.commit(Entry::Hooks(hooks));
    }
}

fn input(want @ Want { id, policy, rule, reason, data, .. }: &Want, run: Run) -> String {
    let hook = name(want);
    let input = serde_json::json!({
        "run": run, "hook": hook, "id": id, "policy": policy, "rule": rule, "reason": reason, "data": data,
    });
    format!("{input}\n")
}
