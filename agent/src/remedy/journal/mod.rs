//! What this agent must not forget: whatever an undo needs, and the history of its actions.
//!
//! After a downgrade, an action of an unknown kind ends, and its known targets are undone. A lease on
//! an unknown type of target is kept. A line that cannot be parsed at all counts as damage.

mod file;
mod hook_copy;
mod opening;
mod pages;

use std::{collections::BTreeMap, fmt::Display, io, time::Duration};

pub(super) use pages::Disk;
use pages::{Damage, Pages};
use serde::{Deserialize, Serialize};

use super::{
    ActionRequest, Pause,
    kinds::demote_broker,
    lease::Lease,
    target::{Target, Value},
};
use crate::{kafka::Address, model::ActionKind, series::Timestamp};

#[derive(Default)]
pub struct Journal {
    state: JournalState,
    /// None for a journal that is damaged, or could not be opened.
    pages: Option<Pages>,
    /// While there is one, the disk lacks some of `state`, and nothing new may be applied.
    fault: Option<JournalFault>,
    pub(super) owner: Option<FileOwner>,
    /// Only the daemon's journal has one, since no command may make the file.
    location: Option<opening::Location>,
    hook_copy: Option<hook_copy::HookCopy>,
}

/// Whoever can write the journal can name a command in it, so that runs with no more than their rights.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileOwner {
    pub user: u32,
    pub group: u32,
}

/// A `cause` is the operating system's own message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum JournalFault {
    #[error("{name} {damage}")]
    Damaged { name: String, damage: Damage },
    #[error("cannot open {path}: {cause}; set state_dir to a folder that the agent owns")]
    CannotOpen { path: String, cause: String, may_exist: bool },
    #[error("another process has {0} open; stop it, or set state_dir to another folder")]
    Locked(String),
    #[error("there is no {0}")]
    Missing(String),
    #[error("the journal cannot be written: {0}; check the disk and permissions of state_dir")]
    WriteFailed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JournalState {
    /// Distinguishes this agent from any other beside the same broker.
    pub instance: u32,
    #[serde(rename = "fleet")]
    pub cluster: ClusterInfo,
    #[serde(rename = "holds")]
    pub actions: BTreeMap<String, ActiveAction>,
    /// A copy of each lease that this agent has a part in.
    pub leases: Vec<(Target, Lease)>,
    pub hooks: HookState,
}

/// What was last known of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ClusterInfo {
    pub broker: Option<i32>,
    pub peers: BTreeMap<i32, Address>,
    pub pause: Option<Pause>,
}

/// A request that this agent has taken on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ActiveAction {
    #[serde(rename = "want")]
    pub request: ActionRequest,
    pub approved_by: Option<String>,
    pub until: Timestamp,
    pub targets: Vec<Target>,
    /// The rate that was measured before any limit.
    pub baseline: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HookState {
    pub in_force: BTreeMap<String, StartedHook>,
    /// By hook: when its cooldown ends, and why it began.
    pub cooldowns: BTreeMap<String, (Timestamp, String)>,
    pub started: Vec<Timestamp>,
}

/// A hook that was started. Its undo is kept here, since the config may lose it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StartedHook {
    #[serde(rename = "want")]
    pub request: ActionRequest,
    pub undo: Vec<String>,
    pub timeout: Duration,
    /// Its command ran to the end, and no undo has begun.
    pub is_done: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum JournalEntry {
    All(Box<JournalState>),
    #[serde(rename = "fleet")]
    Cluster(ClusterInfo),
    #[serde(rename = "hold")]
    Action(String, Option<ActiveAction>),
    Lease(Target, Option<Lease>),
    Hooks(HookState),
    Event(HistoryEvent),
}

/// A line of `actions history`, and its form in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryEvent {
    pub at: Timestamp,
    pub event: String,
    pub action: Option<ActionRequest>,
    pub by: Option<String>,
    pub setting: Option<String>,
    pub before: Option<serde_json::Value>,
    pub after: Option<serde_json::Value>,
    pub detail: Option<String>,
}

impl Journal {
    pub(super) fn on(disk: Box<dyn Disk>, name: &str) -> Self {
        match Pages::open(disk) {
            Ok((pages, entries)) => {
                let mut state = JournalState::default();
                for entry in entries {
                    state.apply(entry);
                }
                Self { state, pages: Some(pages), ..Self::default() }
            }
            Err(damage) => Self::without(JournalFault::Damaged { name: name.into(), damage }),
        }
    }

    /// What a new journal of `size` bytes holds.
    pub(super) fn blank(size: usize, instance: u32) -> Vec<u8> {
        let state = JournalState { instance, ..JournalState::default() };
        let mut bytes = pages::line(0, &JournalEntry::All(state.into()));
        bytes.resize(size, 0);
        bytes
    }

    fn without(fault: JournalFault) -> Self {
        let state = JournalState { instance: fastrand::u32(..), ..JournalState::default() };
        Self { state, fault: Some(fault), ..Self::default() }
    }

    /// The wishes behind the actions that an earlier run held.
    pub fn active_requests(&self) -> Vec<ActionRequest> {
        self.state.actions.values().map(|action| action.request.clone()).collect()
    }

    /// The oldest first.
    pub fn history(&self) -> io::Result<Vec<HistoryEvent>> {
        match (&self.pages, &self.fault) {
            (Some(pages), _) => pages.events(),
            (None, Some(fault)) => Err(io::Error::other(fault.clone())),
            (None, None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn state(&self) -> &JournalState {
        &self.state
    }

    pub(super) fn fault(&self) -> Option<&JournalFault> {
        self.fault.as_ref()
    }

    /// Unless there is a fault afterwards, it is on the disk.
    pub(super) fn commit(&mut self, entry: JournalEntry) {
        if let Some(pages) = &mut self.pages {
            self.fault = pages.append(&entry, &self.state).err().map(JournalFault::write_failed);
        }
        let changes_hooks = matches!(entry, JournalEntry::Hooks(_) | JournalEntry::All(_));
        self.state.apply(entry);
        if changes_hooks && let Some(copy) = &self.hook_copy {
            copy.update(&self.state);
        }
    }

    /// Whether a restart would find a journal, even if it is not up to date.
    pub(super) fn is_on_disk(&self) -> bool {
        self.pages.is_some()
    }
}

impl JournalState {
    pub(super) fn lease(&self, target: &Target) -> Option<&Lease> {
        self.leases.iter().find(|(each, _)| each == target).map(|(_, lease)| lease)
    }

    /// A rate, a number of threads, a retention, or how many leaderships have moved.
    pub(super) fn value_in_force(&self, action: &ActiveAction) -> Option<u64> {
        let mut leases = action.targets.iter().filter_map(|target| self.lease(target));
        if action.request.is(ActionKind::DemoteBroker) {
            return demote_broker::value_in_force(action.request.value, leases);
        }
        if action.request.is(ActionKind::ExtendRetention) {
            return leases.find_map(|lease| lease.applied()?.number());
        }
        let targets = action.targets.iter().filter(|target| !target.is_meter());
        let values = Vec::from_iter(targets.filter_map(|target| self.lease(target)?.applied()));
        let moved = Some(values.len() as u64).filter(|&count| count > 0);
        values.iter().filter_map(|value| value.number()).min().or(moved)
    }

    fn apply(&mut self, entry: JournalEntry) {
        match entry {
            JournalEntry::All(state) => *self = *state,
            JournalEntry::Cluster(cluster) => self.cluster = cluster,
            JournalEntry::Action(id, Some(action)) => {
                self.actions.insert(id, action);
            }
            JournalEntry::Action(id, None) => {
                self.actions.remove(&id);
            }
            JournalEntry::Lease(target, lease) => {
                self.leases.retain(|(each, _)| *each != target);
                if let Some(lease) = lease {
                    self.leases.push((target, lease));
                }
            }
            JournalEntry::Hooks(hooks) => self.hooks = hooks,
            JournalEntry::Event(_) => {}
        }
    }
}

impl JournalFault {
    fn write_failed(cause: impl Display) -> Self {
        Self::WriteFailed(cause.to_string())
    }

    /// Whether a file may hold actions that this run does not know.
    pub(super) fn may_hide_actions(&self) -> bool {
        match self {
            Self::Damaged { .. } | Self::Locked(_) => true,
            Self::CannotOpen { may_exist, .. } => *may_exist,
            Self::Missing(_) | Self::WriteFailed(_) => false,
        }
    }
}

impl HistoryEvent {
    pub(super) fn new(event: &str, request: &ActionRequest) -> Self {
        Self { event: event.into(), action: Some(request.clone()), ..Self::default() }
    }

    pub(super) fn command(event: &str, by: String) -> Self {
        Self { event: event.into(), by: Some(by), ..Self::default() }
    }

    pub(super) fn on(self, target: &Target, before: &Value, after: &Value) -> Self {
        let [before, after] = [before, after].map(|value| serde_json::to_value(value).ok());
        Self { setting: Some(target.to_string()), before, after, ..self }
    }

    pub(super) fn restored(target: &Target, lease: &Lease) -> Self {
        let detail = format!("{target} reads {} again, from {}", lease.original, lease.source);
        Self::new("restored", &lease.request).detail(detail)
    }

    pub(super) fn detail(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl Display for HistoryEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.event)?;
        if let Some(ActionRequest { id, policy, kind, target, .. }) = &self.action {
            write!(f, " {id} {kind}{target} for {policy}")?;
        }
        if let Some(by) = &self.by {
            write!(f, ", by {by}")?;
        }
        if let Some(setting) = &self.setting {
            let shown = |value: &Option<serde_json::Value>| match value {
                None | Some(serde_json::Value::Null) => "unset".into(),
                Some(value) => value.to_string(),
            };
            write!(f, ": {setting} from {} to {}", shown(&self.before), shown(&self.after))?;
        }
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

#[cfg(test)]
mod tests;
