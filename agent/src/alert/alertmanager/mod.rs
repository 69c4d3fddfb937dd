//! Keeps one Alertmanager's alerts, and the silence of a maintenance, as they should be.

mod api;
mod board;

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

pub(super) use api::{greet, post};
pub(super) use board::{Board, Entry, idle_pages};

use super::{
    Round,
    endpoint::{Endpoint, Failure},
    locked,
    receivers::Routed,
    tally::Tally,
};
use crate::series::Timestamp;

/// An alert outlives its last refresh by this, so a restart of the agent or its host ends nothing.
const LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Silence {
    pub cluster: String,
    pub broker: i32,
    pub until: Timestamp,
}

#[derive(Default)]
pub(super) struct Alertmanager {
    board: Mutex<Board>,
    /// With its end by the monotonic clock.
    wanted: Mutex<Option<(Silence, Instant)>>,
    /// It is placed once, so that a person who lifts it has the last word.
    placed: tokio::sync::Mutex<Option<Silence>>,
}

impl Alertmanager {
    /// Returns whether there is something to send.
    pub(super) fn observe(&self, firing: &[Routed], round: &Round, tally: &Tally) -> bool {
        let (changed, dropped) = locked(&self.board).observe(firing, round);
        tally.dropped(dropped);
        changed
    }

    /// Likewise.
    pub(super) fn want(&self, silence: &Silence, now: Timestamp) -> bool {
        let ends = Instant::now() + silence.until.since(now);
        let before = locked(&self.wanted).replace((silence.clone(), ends));
        before.is_none_or(|(before, _)| before != *silence)
    }

    pub(super) fn owed(&self) -> usize {
        locked(&self.board).owed()
    }

    pub(super) async fn flush(&self, endpoint: &Endpoint, tally: &Tally) -> Result<(), Failure> {
        let (firing, ended) = {
            let board = locked(&self.board);
            (board.firing(), board.ended())
        };
        let told = self.tell(endpoint, &firing, &ended).await;
        let outcome = told.and(self.place_silence(endpoint).await);
        match &outcome {
            Ok(()) if firing.is_empty() && ended.is_empty() => tally.owes_nothing(),
            _ => tally.attempted(&outcome),
        }
        outcome
    }

    pub(super) async fn place_silence(&self, endpoint: &Endpoint) -> Result<(), Failure> {
        let mut placed = self.placed.lock().await;
        let wanted = locked(&self.wanted).clone();
        if let Some((silence, ends)) = wanted.filter(|(it, _)| Some(it) != placed.as_ref()) {
            let left = ends.saturating_duration_since(Instant::now());
            api::silence(endpoint, &silence.cluster, silence.broker, left).await?;
            *placed = Some(silence);
        }
        Ok(())
    }

    async fn tell(
        &self,
        endpoint: &Endpoint,
        firing: &[Entry],
        ended: &[Entry],
    ) -> Result<(), Failure> {
        // What begins goes before what it replaces, so that their group is never empty.
        let lasting = firing.iter().map(|entry| (entry, LIFETIME));
        post(endpoint, lasting.chain(ending(ended))).await?;
        // A page belongs to all agents, so it is ended by whichever takes back the last report.
        let last_report = ended.iter().rfind(|entry| entry.is_report());
        if let Some(cluster) = last_report.and_then(|report| report.label("cluster")) {
            let idle = idle_pages(&api::absences(endpoint, cluster).await?, ended);
            post(endpoint, ending(&idle)).await?;
        }
        locked(&self.board).settle(ended);
        Ok(())
    }
}

fn ending(entries: &[Entry]) -> Vec<(&Entry, Duration)> {
    entries.iter().map(|entry| (entry, Duration::ZERO)).collect()
}
