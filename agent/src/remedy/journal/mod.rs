//! What this agent must not forget: whatever an undo needs, and the history of its actions.

mod file;
mod pages;

use std::{collections::BTreeMap, io, path::Path, time::Duration};

pub(super) use pages::Disk;
use pages::Pages;
use serde::{Deserialize, Serialize};

use super::{
    Pause, Want,
    lease::Lease,
    target::{Target, Value},
};
use crate::{kafka::Address, series::Timestamp};

pub struct Journal {
    memory: Memory,
    /// None for a journal that is damaged, or could not be opened.
    pages: Option<Pages>,
    /// While there is one, the disk lacks some of `memory`, and nothing new may be applied.
    fault: Option<Fault>,
    owner: Option<Owner>,
}

/// Whoever can write the journal can name a command in it, so that runs with no more than their rights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Owner {
    pub user: u32,
    pub group: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    Damaged(String),
    Unwritable(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    /// Tells this agent from any other beside the same broker.
    pub instance: u32,
    pub fleet: Fleet,
    pub holds: BTreeMap<String, Hold>,
    /// A copy of each lease that this agent has a part in.
    pub leases: Vec<(Target, Lease)>,
    pub hooks: Hooks,
}

/// What was last known of the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fleet {
    pub broker: Option<i32>,
    pub peers: BTreeMap<i32, Address>,
    pub pause: Option<Pause>,
}

/// A wish that this agent has taken on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Hold {
    pub want: Want,
    pub approved_by: Option<String>,
    pub until: Timestamp,
    pub targets: Vec<Target>,
    /// The rate that was measured before any limit.
    pub baseline: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Hooks {
    pub in_force: BTreeMap<String, Hooked>,
    /// Until when, and why.
    pub cooldowns: BTreeMap<String, (Timestamp, String)>,
    pub started: Vec<Timestamp>,
}

/// A hook that was started. Its undo is kept here, since the config may lose it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hooked {
    pub want: Want,
    pub undo: Vec<String>,
    pub timeout: Duration,
    /// Its command ran to the end, and no undo has begun.
    pub is_done: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Entry {
    All(Box<Memory>),
    Fleet(Fleet),
    Hold(String, Option<Hold>),
    Lease(Target, Option<Lease>),
    Hooks(Hooks),
    Event(Event),
}

/// A line of `actions history`, and its form in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub at: Timestamp,
    pub event: String,
    pub action: Option<Want>,
    pub by: Option<String>,
    pub setting: Option<String>,
    pub before: Option<serde_json::Value>,
    pub after: Option<serde_json::Value>,
    pub detail: Option<String>,
}

impl Journal {
    /// Opens the journal in `state_dir`. With `create`, a missing one is made at its full size.
    /// Then it fails only if another process has it open: the agent still watches without one.
    pub fn open(state_dir: &Path, create: bool) -> io::Result<Self> {
        let path = state_dir.join("journal");
        let shown = path.display();
        match file::open(&path, create) {
            Ok(file) => Ok(Self {
                owner: Some(file.owner()?),
                ..Self::on(Box::new(file), &shown.to_string())
            }),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::other(format!(
                    "another process has {shown} open; stop it, or set state_dir to another folder"
                )))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !create => {
                Ok(Self::without(Fault::Unwritable(format!("there is no {shown}"))))
            }
            Err(error) if !create => Err(io::Error::other(format!(
                "cannot open {shown}: {error}; run this as root, or as the agent's user"
            ))),
            Err(error) => Ok(Self::without(Fault::Unwritable(format!(
                "cannot open {shown}: {error}; set state_dir to a folder that the agent owns"
            )))),
        }
    }

    pub(super) fn on(disk: Box<dyn Disk>, name: &str) -> Self {
        match Pages::open(disk) {
            Ok((pages, entries)) => {
                let mut memory = Memory::default();
                entries.into_iter().for_each(|entry| memory.apply(entry));
                Self { memory, pages: Some(pages), fault: None, owner: None }
            }
            Err(why) => Self::without(Fault::Damaged(format!("{name} {why}"))),
        }
    }

    /// What a new journal of `size` bytes holds.
    pub(super) fn blank(size: usize, instance: u32) -> Vec<u8> {
        pages::blank(size, Memory { instance, ..Memory::default() })
    }

    fn without(fault: Fault) -> Self {
        let memory = Memory { instance: fastrand::u32(..), ..Memory::default() };
        Self { memory, pages: None, fault: Some(fault), owner: None }
    }

    /// The wishes behind the actions that an earlier run held.
    pub fn wants(&self) -> Vec<Want> {
        self.memory.holds.values().map(|hold| hold.want.clone()).collect()
    }

    /// The oldest first.
    pub fn history(&self) -> Result<Vec<Event>, String> {
        match (&self.pages, &self.fault) {
            (Some(pages), _) => pages.events().map_err(|error| error.to_string()),
            (None, fault) => Err(fault.as_ref().map(Fault::text).unwrap_or_default()),
        }
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn owner(&self) -> Option<Owner> {
        self.owner
    }

    pub(super) fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// Unless there is a fault afterwards, it is on the disk.
    pub(super) fn commit(&mut self, entry: Entry) {
        let Some(pages) = &mut self.pages else { return self.memory.apply(entry) };
        let written = pages.append(&entry, &self.memory);
        self.memory.apply(entry);
        self.fault = written.err().map(|error| {
            Fault::Unwritable(format!("the journal cannot be written: {error}; see to state_dir"))
        });
    }

    /// Tries again to get everything onto the disk.
    pub(super) fn mend(&mut self) {
        if self.fault.is_some() {
            self.commit(Entry::Fleet(self.memory.fleet.clone()));
        }
    }
}

impl Memory {
    pub(super) fn lease(&self, target: &Target) -> Option<&Lease> {
        self.leases.iter().find(|(each, _)| each == target).map(|(_, lease)| lease)
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::All(memory) => *self = *memory,
            Entry::Fleet(fleet) => self.fleet = fleet,
            Entry::Hold(id, Some(hold)) => drop(self.holds.insert(id, hold)),
            Entry::Hold(id, None) => drop(self.holds.remove(&id)),
            Entry::Lease(target, lease) => {
                self.leases.retain(|(each, _)| *each != target);
                self.leases.extend(lease.map(|lease| (target, lease)));
            }
            Entry::Hooks(hooks) => self.hooks = hooks,
            Entry::Event(_) => {}
        }
    }
}

impl Fault {
    pub(super) fn text(&self) -> String {
        let (Self::Damaged(text) | Self::Unwritable(text)) = self;
        text.clone()
    }
}

impl Event {
    pub(super) fn new(event: &str, want: &Want) -> Self {
        Self { event: event.into(), action: Some(want.clone()), ..Self::default() }
    }

    pub(super) fn on(self, target: &Target, before: &Value, after: &Value) -> Self {
        let [before, after] = [before, after].map(|value| serde_json::to_value(value).ok());
        Self { setting: Some(target.to_string()), before, after, ..self }
    }

    pub(super) fn detail(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.event)?;
        if let Some(Want { id, policy, kind, target, .. }) = &self.action {
            write!(f, " {id} {kind}{target} for {policy}")?;
        }
        self.by.iter().try_for_each(|by| write!(f, ", by {by}"))?;
        if let Some(setting) = &self.setting {
            let shown = |value: &Option<serde_json::Value>| {
                value
                    .as_ref()
                    .filter(|it| !it.is_null())
                    .map_or("unset".into(), |it| it.to_string())
            };
            write!(f, ": {setting} from {} to {}", shown(&self.before), shown(&self.after))?;
        }
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

#[cfg(test)]
mod tests;
