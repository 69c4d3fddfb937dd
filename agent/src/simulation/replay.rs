//! Runs a policy over a recording.

use std::{collections::BTreeMap, io::BufRead, sync::Arc};

use serde::Serialize;

use super::{Change, Simulation, Timeline, inputs};
use crate::{
    config::Config,
    engine,
    model::{Alert, EventKind, LogState, Mode},
    policy::Plugin,
    recording::{Counts, Reader, Result, limit_events},
    series::Timestamp,
};

/// History has a full round at least this often.
const MOST_PASSED_OVER: u32 = 60;

/// This is also the form of `plugin replay --json`.
#[derive(Debug, Default, Serialize)]
pub struct Replay {
    pub policy: Arc<str>,
    pub mode: Mode,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    #[serde(flatten)]
    pub timeline: Timeline,
    /// These are pending or firing after the last round.
    pub findings: Vec<Alert>,
    /// For each series that the policy reads, the rounds that lack it, if any do.
    pub missing: BTreeMap<Arc<str>, u64>,
    /// For each series that is on request, the rounds that lack some of what the policy requested.
    pub unanswered: BTreeMap<Arc<str>, u64>,
    pub lost_rounds: u64,
    /// The rounds that were passed over, since history has thinned a series that the policy reads.
    pub thinned_rounds: u64,
    /// Why the rounds ended before the file did.
    pub torn: Option<String>,
}

pub fn run(plugin: Plugin, config: Config, mut recording: Reader<impl BufRead>) -> Result<Replay> {
    let mut needed = inputs(plugin.manifest());
    needed.retain(|name| engine::metrics().iter().all(|own| own.name != *name));
    let policy = plugin.manifest().name.clone();
    let mut replay = Replay { policy, mode: plugin.mode(), ..Replay::default() };
    let mut simulation = Simulation::new(plugin, config);
    recording.keep_only(needed.iter().cloned().chain([LogState::SERIES.into()]).collect());
    let mut last: Option<(u64, Timestamp)> = None;
    let (mut counts, mut events, mut passed_over) = (Counts::default(), Vec::new(), 0);
    while let Some(frame) = recording.next_round()? {
        let at = frame.snapshot.at;
        if let Some((last_number, last_at)) = last.replace((frame.number, at)) {
            if let rounds @ 1.. = frame.number - last_number - 1 {
                replay.lost_rounds += rounds;
                simulation.timeline.push(at, Change::Lost { rounds });
            }
            if frame.follows_pause(last_at) {
                simulation.engine.restart(last_at, at);
                (counts, passed_over) = (Counts::default(), 0);
            }
        }
        // The replay makes its own findings and actions.
        let is_own =
            |kind| matches!(kind, EventKind::Finding | EventKind::PeerFinding | EventKind::Action);
        events.extend(frame.events.iter().filter(|event| !is_own(event.kind)).cloned());
        limit_events(&mut events);
        // The policy sees an agent with a longer interval, and never a value that was not read.
        if !frame.thinned.is_empty() {
            replay.thinned_rounds += 1;
            passed_over = (passed_over + 1).min(MOST_PASSED_OVER);
            counts.keep(frame.stored_readings());
            continue;
        }
        let interval = frame.interval * (1 + std::mem::take(&mut passed_over));
        let mut snapshot = frame.snapshot.clone();
        snapshot.events = std::mem::take(&mut events);
        counts.add_to(&mut snapshot.readings);
        for name in simulation.answer_requests(&mut snapshot) {
            *replay.unanswered.entry(name).or_default() += 1;
        }
        for name in needed.difference(&simulation.on_request) {
            if snapshot.readings.iter().all(|reading| reading.metric.name != *name) {
                *replay.missing.entry(name.clone()).or_default() += 1;
            }
        }
        replay.from.get_or_insert(snapshot.at);
        replay.until = Some(snapshot.at);
        replay.findings = simulation.round(interval, &snapshot).alerts;
    }
    Ok(Replay { timeline: simulation.timeline, torn: recording.torn, ..replay })
}
