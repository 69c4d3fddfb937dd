//! `alerts.json`: what fires, who has been notified, and the maintenance.
//!
//! A thread of its own writes it, since a disk that stalls is just when alerts must go out.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    alertmanager::SavedAlertmanager, locked, messages::SavedLog, pagerduty::Incidents,
    routing::ReceiverId, selection::Turns,
};
use crate::{
    files,
    model::{Alert, AlertState, Maintenance},
};

const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 256 << 20;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SavedState {
    format: u32,
    pub alerts: Vec<Alert>,
    pub maintenance: Option<Maintenance>,
    /// Every receiver of messages has one, whatever its kind.
    #[serde(rename = "webhooks")]
    pub logs: BTreeMap<ReceiverId, SavedLog>,
    #[serde(default)]
    pub alertmanagers: BTreeMap<ReceiverId, SavedAlertmanager>,
    #[serde(default)]
    pub incidents: BTreeMap<ReceiverId, Incidents>,
    #[serde(default)]
    pub turns: BTreeMap<ReceiverId, Turns>,
}

impl SavedState {
    /// Returns whether any other receiver had a state.
    pub(super) fn keep_receivers(&mut self, is_kept: impl Fn(&ReceiverId) -> bool) -> bool {
        let count = |it: &Self| {
            it.logs.len() + it.alertmanagers.len() + it.incidents.len() + it.turns.len()
        };
        let before = count(self);
        self.logs.retain(|id, _| is_kept(id));
        self.alertmanagers.retain(|id, _| is_kept(id));
        self.incidents.retain(|id, _| is_kept(id));
        self.turns.retain(|id, _| is_kept(id));
        count(self) < before
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum SaveError {
    #[error("the alert state is not yet on disk; check the disk of state_dir")]
    Stalled,
    #[error(
        "cannot write {}: {cause}, so a restart may page again; make sure that state_dir has free \
         space and belongs to the agent",
        path.display()
    )]
    Write { path: PathBuf, cause: Arc<io::Error> },
}

#[derive(Clone)]
pub(super) struct AlertStore(Arc<(Mutex<StoreState>, Condvar)>);

#[derive(Default)]
struct StoreState {
    saved: SavedState,
    /// Counts of changes: those made, those that a write was tried for, and those on disk.
    made: u64,
    tried: u64,
    written: u64,
    damage: Option<String>,
    last_error: Option<SaveError>,
}

impl AlertStore {
    pub(super) fn open(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join("alerts.json");
        let mut state = StoreState::default();
        match load(&path) {
            Ok(saved) => state.saved = saved,
            Err(error) => state.damage = set_aside(&path, &error),
        }
        state.saved.format = FORMAT;
        let store = Self(Arc::new((state.into(), Condvar::new())));
        let writer = store.clone();
        let builder = thread::Builder::new().name("alert-state".into());
        builder.spawn(move || writer.write_forever(&path))?;
        Ok(store)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&SavedState) -> T) -> T {
        read(&locked(&self.0.0).saved)
    }

    /// `change` returns whether what it did is worth a write.
    pub(super) fn update(&self, change: impl FnOnce(&mut SavedState) -> bool) {
        let mut state = locked(&self.0.0);
        if change(&mut state.saved) {
            state.made += 1;
            self.0.1.notify_all();
        }
    }

    /// The numbers in a summary change every round, and are not worth a write.
    pub(super) fn save_alerts(&self, alerts: &[Alert]) {
        let outline = |alert: &Alert| {
            let Alert { policy, rule, labels, state, severity, shadow, muted, .. } = alert;
            (policy.clone(), rule.clone(), labels.clone(), *state, *severity, *shadow, *muted)
        };
        self.update(|saved| {
            let before = std::mem::replace(&mut saved.alerts, alerts.to_vec());
            !before.iter().map(outline).eq(alerts.iter().map(outline))
        });
    }

    pub(super) fn save_log(&self, id: &ReceiverId, log: &SavedLog) {
        self.update(|saved| {
            let kept = saved.logs.entry(id.clone()).or_default();
            let differs = kept != log;
            if differs {
                kept.clone_from(log);
            }
            differs
        });
    }

    pub(super) fn save_alertmanager(&self, id: &ReceiverId, posted: SavedAlertmanager) {
        self.update(|saved| {
            saved.alertmanagers.insert(id.clone(), posted);
            true
        });
    }

    pub(super) fn save_incidents(&self, id: &ReceiverId, incidents: &Incidents) {
        self.update(|saved| {
            let before = saved.incidents.insert(id.clone(), incidents.clone());
            !before.unwrap_or_default().is_like(incidents)
        });
    }

    pub(super) fn save_turns(&self, id: &ReceiverId, turns: &Turns) {
        self.update(|saved| {
            let before = saved.turns.insert(id.clone(), turns.clone());
            !before.unwrap_or_default().is_like(turns)
        });
    }

    /// Writes how far each pending finding has come, and waits for that.
    pub(super) fn finish(&self, timeout: Duration) {
        self.update(|saved| saved.alerts.iter().any(|alert| alert.state == AlertState::Pending));
        if let Err(problem) = self.wait(timeout) {
            tracing::warn!("{problem}");
        }
    }

    /// Blocks until every change so far is on disk.
    pub(super) fn wait(&self, timeout: Duration) -> Result<(), SaveError> {
        let state = locked(&self.0.0);
        let made = state.made;
        let waited = self.0.1.wait_timeout_while(state, timeout, |state| state.tried < made);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.written >= made {
            return Ok(());
        }
        Err(state.last_error.clone().unwrap_or(SaveError::Stalled))
    }

    pub(super) fn problems(&self) -> Vec<String> {
        let state = locked(&self.0.0);
        let failure = state.last_error.as_ref().map(SaveError::to_string);
        [state.damage.clone(), failure].into_iter().flatten().collect()
    }

    fn write_forever(&self, path: &Path) {
        let (state, changed) = &*self.0;
        loop {
            let idle = changed.wait_while(locked(state), |state| state.written == state.made);
            let (saved, made) = idle.map(|it| (it.saved.clone(), it.made)).unwrap_or_default();
            let outcome = write(path, &saved).map_err(Arc::new);
            let mut state = locked(state);
            state.tried = made;
            changed.notify_all();
            if let Err(cause) = outcome {
                state.last_error = Some(SaveError::Write { path: path.into(), cause });
                drop(changed.wait_timeout(state, RETRY));
            } else {
                state.written = made;
                state.last_error = None;
            }
        }
    }
}

fn load(path: &Path) -> io::Result<SavedState> {
    let bytes = files::read(path, SIZE_LIMIT)?;
    let saved: SavedState = serde_json::from_slice(&bytes)
        .map_err(|error| io::Error::other(format!("damaged at byte {}", error.column())))?;
    match saved.format {
        FORMAT => Ok(saved),
        other => Err(io::Error::other(format!("format {other} is that of a later release"))),
    }
}

fn set_aside(path: &Path, error: &io::Error) -> Option<String> {
    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
        return None;
    }
    let aside = path.with_extension("json.damaged");
    let kept = match fs::rename(path, &aside) {
        Ok(()) => format!("it is kept as {}", aside.display()),
        Err(error) => format!("it cannot be moved aside either ({error})"),
    };
    let effect = "firing findings are sent again and any maintenance has ended";
    Some(format!("cannot use {} ({error}), so {effect}; {kept}", path.display()))
}

fn write(path: &Path, saved: &SavedState) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::replace(path, &serde_json::to_vec(saved)?, 0o600)
}
