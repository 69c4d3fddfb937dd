//! Runs and undoes hooks. They change nothing in Kafka, so only the journal has their state,
//! cooldowns and budget.

use std::{collections::BTreeMap, time::Duration};

use tokio::task::JoinHandle;

use super::store::StateStore;
use crate::{
    remedy::{
        ActionRequest, Cluster, HistoryEvent,
        hook_process::{self, HookError},
        journal::StartedHook,
        kinds::run_hook::{HookRun, input},
        lease::{BUDGET_PERIOD, ClaimRefusal},
    },
    series::Timestamp,
};

const RETRY_UNDO: Duration = Duration::from_secs(10);

/// Both maps are by the hook's name.
#[derive(Default)]
pub(super) struct HookRunner {
    running: BTreeMap<String, (HookRun, JoinHandle<Result<(), HookError>>)>,
    /// When each undo last failed, and why.
    pub failures: BTreeMap<String, (Timestamp, HookError)>,
}

/// Charges the budget, unless another action has the hook in force already.
pub(super) fn admit(store: &mut StateStore<impl Cluster>, name: &str) -> Result<(), ClaimRefusal> {
    if request_for(store, name).is_some() {
        return Ok(());
    }
    let (now, budget) = (store.now(), store.config.remedy.budget);
    let mut hooks = store.state().hooks.clone();
    hooks.cooldowns.retain(|_, (until, _)| now < *until);
    hooks.started.retain(|&at| now.since(at) < BUDGET_PERIOD);
    if let Some((until, why)) = hooks.cooldowns.remove(name) {
        return Err(ClaimRefusal::Cooldown { until: until.to_wall(), why });
    }
    if let Some(pause) = store.pause() {
        return Err(ClaimRefusal::Paused(pause));
    }
    if hooks.started.len() >= budget {
        return Err(ClaimRefusal::Budget(budget));
    }
    hooks.started.push(now);
    store.save_hooks(hooks);
    Ok(())
}

/// The first request that keeps this hook in force.
pub(super) fn request_for(store: &StateStore<impl Cluster>, name: &str) -> Option<ActionRequest> {
    store.wanted_actions().map(|it| &it.request).find(|it| it.hook() == Some(name)).cloned()
}

fn save(store: &mut StateStore<impl Cluster>, name: &str, hook: Option<StartedHook>) {
    let mut hooks = store.state().hooks.clone();
    match hook {
        Some(hook) => hooks.in_force.insert(name.into(), hook),
        None => hooks.in_force.remove(name),
    };
    store.save_hooks(hooks);
}

impl HookRunner {
    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Gives up the hook's undo.
    pub(super) fn forget(&mut self, store: &mut StateStore<impl Cluster>, name: &str) {
        self.failures.remove(name);
        save(store, name, None);
    }

    pub(super) fn start_undos(&mut self, store: &mut StateStore<impl Cluster>) {
        for (name, hook) in store.state().hooks.in_force.clone() {
            let failed_at = self.failures.get(&name).map(|(at, _)| *at);
            let must_wait = failed_at.is_some_and(|at| store.now().since(at) < RETRY_UNDO);
            // One that was cut short is undone first, and runs again if it is still wished for.
            let is_due = !hook.is_done || request_for(store, &name).is_none();
            if !is_due || must_wait || self.running.contains_key(&name) {
                continue;
            }
            if hook.is_done {
                save(store, &name, Some(StartedHook { is_done: false, ..hook.clone() }));
            }
            let input = input(&hook.request, HookRun::Undo);
            let run = hook_process::run(hook.undo, input, hook.timeout, store.journal.owner);
            self.running.insert(name, (HookRun::Undo, tokio::spawn(run)));
        }
    }

    /// A command runs only once its undo is on the disk.
    pub(super) fn start_commands(&mut self, store: &mut StateStore<impl Cluster>) {
        for (name, hook) in store.config.remedy.hook.clone() {
            let Some(request) = request_for(store, &name) else { continue };
            let has_started = store.state().hooks.in_force.contains_key(&name);
            if has_started || store.journal.fault().is_some() {
                continue;
            }
            let input = input(&request, HookRun::Apply);
            let (undo, timeout) = (hook.undo, hook.timeout);
            save(store, &name, Some(StartedHook { request, undo, timeout, is_done: false }));
            if store.journal.fault().is_some() {
                save(store, &name, None);
                continue;
            }
            let run = hook_process::run(hook.command, input, timeout, store.journal.owner);
            self.running.insert(name, (HookRun::Apply, tokio::spawn(run)));
        }
    }

    /// A hook that failed may have done part of its work, so it is undone like any other.
    pub(super) async fn note_ends(&mut self, store: &mut StateStore<impl Cluster>) {
        let ended = Vec::from_iter(self.running.extract_if(.., |_, (_, task)| task.is_finished()));
        for (name, (run, task)) in ended {
            let result = task.await.unwrap_or_else(|error| Err(error.into()));
            let Some(hook) = store.state().hooks.in_force.get(&name).cloned() else { continue };
            match (run, result) {
                (HookRun::Apply, Ok(())) => {
                    save(store, &name, Some(StartedHook { is_done: true, ..hook.clone() }));
                    store.record(HistoryEvent::new("ran", &hook.request));
                }
                (HookRun::Apply, Err(error)) => {
                    while let Some(request) = request_for(store, &name) {
                        store.end_action(&request.id, &error.to_string());
                    }
                }
                (HookRun::Undo, Ok(())) => {
                    store.record(HistoryEvent::new("undid", &hook.request));
                    self.forget(store, &name);
                }
                (HookRun::Undo, Err(error)) => {
                    if !self.failures.contains_key(&name) {
                        store.record(HistoryEvent::new("failed", &hook.request).detail(&error));
                    }
                    self.failures.insert(name, (store.now(), error));
                }
            }
        }
    }
}
