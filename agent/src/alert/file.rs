//! `alerts.json`: what fires, who has been told, and the maintenance.
//!
//! A thread of its own writes it, since a disk that stalls is just when alerts must go out.

use std::{
    collections::BTreeMap,
    fs, io,
    path::Path,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{locked, receivers::Id, webhook::Record};
use crate::{
    files,
    model::{Alert, AlertState, Maintenance},
};

const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 256 << 20;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    format: u32,
    pub alerts: Vec<Alert>,
    pub maintenance: Option<Maintenance>,
    pub webhooks: BTreeMap<Id, Record>,
}

#[derive(Clone)]
pub(super) struct Keeper(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    saved: Saved,
    /// Counts of changes: those made, those that a write was tried for, and those on disk.
    made: u64,
    tried: u64,
    written: u64,
    damage: Option<String>,
    trouble: Option<String>,
}

impl Keeper {
    pub(super) fn open(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join("alerts.json");
        let mut state = State::default();
        match load(&path) {
            Ok(saved) => state.saved = saved,
            Err(error) => state.damage = set_aside(&path, &error),
        }
        state.saved.format = FORMAT;
        let keeper = Self(Arc::new((state.into(), Condvar::new())));
        let writer = keeper.clone();
        thread::Builder::new().name("alert-state".into()).spawn(move || writer.write_on(&path))?;
        Ok(keeper)
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Saved) -> T) -> T {
        look(&locked(&self.0.0).saved)
    }

    /// `change` returns whether what it did is worth a write.
    pub(super) fn update(&self, change: impl FnOnce(&mut Saved) -> bool) {
        let mut state = locked(&self.0.0);
        if change(&mut state.saved) {
            state.made += 1;
            self.0.1.notify_all();
        }
    }

    /// The numbers in a summary change every round, and are not worth a write.
    pub(super) fn keep_alerts(&self, alerts: &[Alert]) {
        let outline = |alert: &Alert| {
            let Alert { policy, rule, labels, state, severity, shadow, muted, .. } = alert;
            (policy.clone(), rule.clone(), labels.clone(), *state, *severity, *shadow, *muted)
        };
        self.update(|saved| {
            let before = std::mem::replace(&mut saved.alerts, alerts.to_vec());
            !before.iter().map(outline).eq(alerts.iter().map(outline))
        });
    }

    pub(super) fn keep_record(&self, id: &Id, record: &Record) {
        self.update(|saved| {
            let kept = saved.webhooks.entry(id.clone()).or_default();
            let differs = kept != record;
            if differs {
                kept.clone_from(record);
            }
            differs
        });
    }

    /// Writes how far each pending finding has come, and waits for that.
    pub(super) fn finish(&self, patience: Duration) {
        self.update(|saved| saved.alerts.iter().any(|alert| alert.state == AlertState::Pending));
        if let Err(problem) = self.wait(patience) {
            tracing::warn!("{problem}");
        }
    }

    /// Blocks until every change so far is on disk.
    pub(super) fn wait(&self, patience: Duration) -> Result<(), String> {
        let state = locked(&self.0.0);
        let made = state.made;
        let waited = self.0.1.wait_timeout_while(state, patience, |state| state.tried < made);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let stalled = || "the alert state is not yet on disk; check the disk of state_dir".into();
        (state.written >= made)
            .then_some(())
            .ok_or_else(|| state.trouble.clone().unwrap_or_else(stalled))
    }

    pub(super) fn problems(&self) -> Vec<String> {
        let state = locked(&self.0.0);
        state.damage.iter().chain(&state.trouble).cloned().collect()
    }

    fn write_on(&self, path: &Path) {
        let (state, changed) = &*self.0;
        loop {
            let idle = changed.wait_while(locked(state), |state| state.written == state.made);
            let (saved, made) = idle.map(|it| (it.saved.clone(), it.made)).unwrap_or_default();
            let outcome = write(path, &saved);
            let mut state = locked(state);
            state.tried = made;
            state.written = if outcome.is_ok() { made } else { state.written };
            state.trouble = outcome.err().map(|error| {
                format!(
                    "cannot write {}: {error}; a restart may page again until state_dir has room \
                     and is the agent's own",
                    path.display()
                )
            });
            changed.notify_all();
            if state.trouble.is_some() {
                drop(changed.wait_timeout(state, RETRY));
            }
        }
    }
}

fn load(path: &Path) -> io::Result<Saved> {
    let bytes = files::read(path, SIZE_LIMIT)?;
    let saved: Saved = serde_json::from_slice(&bytes)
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
    Some(format!(
        "cannot use {} ({error}), so what still fires is told anew and any maintenance is over; {kept}",
        path.display()
    ))
}

fn write(path: &Path, saved: &Saved) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::replace(path, &serde_json::to_vec(saved)?, 0o600)
}
