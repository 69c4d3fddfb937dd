//! What a person asks for: `brokerguard actions`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    ActionsOverview, Reconciler,
    admission::NotApplied,
    retention::{self, Unread},
    writer::TargetWriter,
};
use crate::{
    model::{ActionKind, text::suggestion},
    remedy::{
        ActionRequest, Cluster, Error, HistoryEvent, JournalFault, LeaseOp, Pause, Target,
        journal::ClusterInfo, kinds::irreversible::ChangeError,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ActionsCommand {
    List,
    History,
    Change { change: ActionsChange, by: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ActionsChange {
    Approve {
        id: String,
    },
    /// Without an id, every action in the cluster. To forget one is to give up its undo.
    Release {
        id: Option<String>,
        forget: bool,
    },
    /// A release that also undoes an extended retention while a group still needs the data.
    Discard {
        id: Option<String>,
    },
    Pause,
    Resume,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error("the agent has not finished its first round; try again")]
    NoRoundYet,
    #[error("`brokerguard actions list` shows no proposal {id:?}{near}")]
    NoSuchProposal { id: String, near: String },
    #[error("{id} was begun, but {error}")]
    NotFinished { id: String, error: ChangeError },
    #[error("{id} was not applied: {reason}")]
    NotApplied { id: String, reason: NotApplied },
    #[error("nothing is {event}, since the lease topic is out of reach: {error}")]
    PauseUnchanged { event: &'static str, error: Error },
    #[error("`brokerguard actions list` shows no action {0:?} in force")]
    NoSuchAction(String),
    #[error("not yet undone: {}; a running agent keeps trying", .0.join(", "))]
    NotUndone(Vec<String>),
    #[error("{target} stays extended, since {why}; to undo it all the same, add --discard")]
    WouldDelete { target: String, why: Unread },
    #[error("only what this agent knew of is undone, since the lease topic is out of reach: {0}")]
    OnlyKnownUndone(Error),
    #[error("a hook may still be in force, since {0}")]
    HooksUnknown(JournalFault),
}

/// What a release does about the undo.
#[derive(Clone, Copy, PartialEq)]
enum Undo {
    Usual,
    Forget,
    Discard,
}

type Result<T = ()> = std::result::Result<T, CommandError>;

impl<C: Cluster> Reconciler<C> {
    pub async fn execute(&mut self, order: ActionsCommand) -> ActionsOverview {
        let result = match order {
            ActionsCommand::List => {
                self.store.read_topic().await;
                Ok(())
            }
            ActionsCommand::History => {
                return match self.store.journal.history() {
                    Ok(history) => ActionsOverview { history, ..ActionsOverview::default() },
                    Err(why) => ActionsOverview {
                        errors: vec![why.to_string()],
                        ..ActionsOverview::default()
                    },
                };
            }
            ActionsCommand::Change { change, by } => match change {
                ActionsChange::Approve { id } => self.approve(id, &by).await,
                ActionsChange::Pause => self.set_pause(true, by).await,
                ActionsChange::Resume => self.set_pause(false, by).await,
                ActionsChange::Release { id, forget } => {
                    self.release(id, if forget { Undo::Forget } else { Undo::Usual }, by).await
                }
                ActionsChange::Discard { id } => self.release(id, Undo::Discard, by).await,
            },
        };
        let errors = Vec::from_iter(result.err().map(|error| error.to_string()));
        ActionsOverview { errors, ..self.overview() }
    }

    async fn approve(&mut self, id: String, by: &str) -> Result {
        let desired = self.desired.clone().ok_or(CommandError::NoRoundYet)?;
        let Some(wished) = desired.find(&id) else {
            let near = suggestion(&id, desired.wished.iter().map(|it| it.request.id.as_str()));
            return Err(CommandError::NoSuchProposal { id, near });
        };
        let is_allowed = wished.denial_if_approved(true).is_none();
        self.begin_pass(is_allowed && wished.request.hook().is_none()).await;
        let admitted = self.admission.admit(&mut self.store, &desired, wished, Some(by)).await;
        self.reconcile().await;
        admitted.map_err(|reason| match reason {
            NotApplied::Change(error) if error.may_have_written() => {
                CommandError::NotFinished { id, error }
            }
            reason => CommandError::NotApplied { id, reason },
        })
    }

    async fn set_pause(&mut self, is_paused: bool, by: String) -> Result {
        let event = if is_paused { "paused" } else { "resumed" };
        let pause = if self.store.config.kafka.is_some() {
            let unchanged = |error| CommandError::PauseUnchanged { event, error };
            self.begin_pass(true).await;
            if let Some(error) = &self.store.topic_error {
                return Err(unchanged(error.clone()));
            }
            let op = if is_paused { LeaseOp::Pause { by: by.clone() } } else { LeaseOp::Resume };
            self.store.append(op).await.map_err(unchanged)?;
            self.store.table().pause.clone()
        } else {
            is_paused.then(|| Pause { by: by.clone(), since: self.store.now().to_wall() })
        };
        self.store.save_cluster_info(ClusterInfo { pause, ..self.store.state().cluster.clone() });
        self.store.record(HistoryEvent::command(event, by));
        self.reconcile().await;
        Ok(())
    }

    async fn release(&mut self, id: Option<String>, undo: Undo, by: String) -> Result {
        self.store.is_releasing = true;
        let result = self.end_and_undo(id.as_deref(), undo, by).await;
        self.writer.retention.discarded.clear();
        self.store.is_releasing = false;
        result
    }

    async fn end_and_undo(&mut self, id: Option<&str>, undo: Undo, by: String) -> Result {
        self.begin_pass(false).await;
        let (targets, forget) = (self.targets_of(id), undo == Undo::Forget);
        if undo == Undo::Discard {
            self.writer.retention.discarded.clone_from(&targets);
        }
        let state = self.store.state().clone();
        let started = state.hooks.in_force.values().map(|hook| &hook.request);
        let own = state.actions.values().map(|action| &action.request).chain(started);
        let own = Vec::from_iter(own.filter(|request| is_selected(request, id)));
        let hooks = BTreeSet::from_iter(own.iter().filter_map(|request| request.hook()));
        let found_nothing = targets.is_empty() && own.is_empty();
        if found_nothing && let Some(id) = id {
            return Err(CommandError::NoSuchAction(id.into()));
        }

        let store = &mut self.store;
        let why = format!("{by} released it");
        let event = if forget { "forgot" } else { "released" };
        store.record(HistoryEvent::command(event, by).detail(id.unwrap_or("every action")));
        for request in state.actions.values().map(|action| &action.request) {
            if is_selected(request, id) || request.hook().is_some_and(|it| hooks.contains(it)) {
                store.end_action(&request.id, &why);
            }
        }
        let mut topic_error = store.topic_error.clone();
        if store.is_synced && !targets.is_empty() {
            let cooldown = store.cooldown(why);
            let release = LeaseOp::Release { targets: targets.clone(), cooldown, forget };
            topic_error = store.append(release).await.err();
        }
        for (target, lease) in state.leases.iter().filter(|(target, _)| targets.contains(target)) {
            if forget {
                store.save_lease(target, None);
            } else if topic_error.is_some() {
                let mut writer = TargetWriter { store, state: &mut self.writer, target };
                writer.undo_from_journal(lease.clone()).await;
            }
        }
        if forget {
            for name in &hooks {
                self.hooks.forget(store, name);
            }
        }
        self.writer.collisions.retain(|target, _| id.is_some() && !targets.contains(target));
        self.settle().await;

        let left = self.unrestored().into_keys().filter(|target| targets.contains(target));
        let why_held = |target| self.writer.retention.why_held(target);
        let (held, left): (Vec<_>, Vec<_>) = left.partition(|&it| why_held(it).is_some());
        let mut left = Vec::from_iter(left.into_iter().map(Target::to_string));
        let in_force = self.store.state().hooks.in_force.keys().filter(|it| hooks.contains(&***it));
        left.extend(in_force.map(|name| format!("the hook {name}")));
        if !left.is_empty() {
            return Err(CommandError::NotUndone(left));
        }
        if let Some((target, why)) = held.into_iter().find_map(|it| Some((it, why_held(it)?))) {
            return Err(CommandError::WouldDelete { target: target.to_string(), why: why.clone() });
        }
        match (topic_error, self.store.journal.fault()) {
            (Some(error), _) => Err(CommandError::OnlyKnownUndone(error)),
            (None, Some(fault)) if id.is_none() && fault.may_hide_actions() => {
                Err(CommandError::HooksUnknown(fault.clone()))
            }
            (None, _) => Ok(()),
        }
    }

    /// A meter may serve other actions, so a release of one throttle leaves it in force.
    fn targets_of(&self, id: Option<&str>) -> Vec<Target> {
        let table = self.store.table();
        let claims = table.claims.iter().map(|each| &each.claim);
        let claimed = claims.flat_map(|claim| claim.targets().map(|it| (it, &claim.request)));
        let logged = table.leases.iter().map(|entry| (&entry.target, &entry.lease));
        let journalled = self.store.state().leases.iter().map(|(target, lease)| (target, lease));
        let leased = logged.chain(journalled).filter(|(_, lease)| !lease.is_watched());
        let mut targets = BTreeSet::new();
        for (target, request) in claimed.chain(leased.map(|(it, lease)| (it, &lease.request))) {
            let is_shared_meter = target.is_meter() && !request.is(ActionKind::MeterClients);
            if id.is_none() || (is_selected(request, id) && !is_shared_meter) {
                targets.insert(target.clone());
            }
        }
        targets.into_iter().collect()
    }
}

/// No id selects every action.
fn is_selected(request: &ActionRequest, id: Option<&str>) -> bool {
    id.is_none_or(|id| request.id == id || retention::serves(request, id))
}
