//! The log, on standard error. It tells of changes, so a fault that lasts is one line.

mod line;
mod repeats;
mod writer;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use line::Format;
use writer::CHANGE;
pub use writer::{start, start_unabridged};

use crate::{
    engine::Outcome,
    model::{AlertState, Node, Sight, Snapshot, Transition, text::printable},
    policy::Lineup,
    series::Timestamp,
};

/// A warning that comes and goes is not repeated until it has stayed away this long.
const QUIET: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(super) struct Changes {
    /// When each warning last held.
    warned: BTreeMap<String, Timestamp>,
    watching: Option<Node>,
}

impl Changes {
    pub(super) fn tell(&mut self, snapshot: &Snapshot, outcome: &Outcome) {
        let at = snapshot.at;
        let sights = [&snapshot.sight, &snapshot.listener].map(Sight::reason);
        self.warned.retain(|_, last| at.since(*last) < QUIET);
        for warning in
            sights.into_iter().flatten().chain(snapshot.warnings.iter().map(String::as_str))
        {
            if self.warned.insert(warning.into(), at).is_none() {
                tracing::warn!("{}", printable(warning));
            }
        }

        let watching = (snapshot.sight == Sight::Clear).then(|| snapshot.node.clone());
        if let Some(node) = watching.as_ref().filter(|_| watching != self.watching) {
            tracing::info!("watching {node}");
        }
        self.watching = watching;
        outcome.transitions.iter().for_each(tell_transition);
        for change in &outcome.action_changes {
            tracing::info!("{} {}", change.state(), printable(&change.action.to_string()));
        }
    }
}

/// How each policy in force was last described.
#[derive(Default)]
pub(super) struct Loaded(BTreeMap<Arc<str>, String>);

impl Loaded {
    pub(super) fn tell(&mut self, lineup: &Lineup) {
        let mut before = std::mem::take(&mut self.0);
        for plugin in lineup.plugins() {
            let (name, version) = (&plugin.manifest().name, &plugin.manifest().version);
            let (mode, source, digest) = (plugin.mode(), plugin.source(), plugin.digest());
            let line = format!("loaded {name} {version}, mode {mode}: {source}, {digest:.19}");
            if before.remove(name).as_ref() != Some(&line) {
                tracing::info!("{}", printable(&line));
            }
            self.0.insert(name.clone(), line);
        }
        before.keys().for_each(|name| tracing::info!("unloaded {name}"));
    }
}

fn tell_transition(Transition { alert, .. }: &Transition) {
    let shadow = if alert.shadow { " (shadow)" } else { "" };
    let muted = if alert.muted { " (muted)" } else { "" };
    let what = format!("{}{shadow}{muted}", alert.identity());
    match alert.state {
        AlertState::Firing => {
            tracing::warn!(target: CHANGE, "firing {} {what}: {}", alert.severity, alert.summary);
        }
        ended => tracing::info!("{ended} {what}"),
    }
}
