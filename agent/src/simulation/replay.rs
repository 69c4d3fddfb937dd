//! Runs a policy over a recording.

use std::{collections::BTreeMap, io::BufRead, sync::Arc};

use serde::Serialize;

use super::{Change, Simulation, Timeline, inputs};
use crate::{
    config::Config,
    engine,
    model::{Alert, Mode},
    policy::Plugin,
    recording::{Frame, Reader, Result},
    series::Timestamp,
};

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
    /// Why the rounds ended before the file did.
    pub torn: Option<String>,
}

pub fn run(plugin: Plugin, config: Config, mut recording: Reader<impl BufRead>) -> Result<Replay> {
    let mut needed = inputs(plugin.manifest());
    needed.retain(|name| engine::metrics().iter().all(|own| own.name != *name));
    let policy = plugin.manifest().name.clone();
    let mut replay = Replay { policy, mode: plugin.mode(), ..Replay::default() };
    let mut simulation = Simulation::new(plugin, config);
    let mut last = None;
    while let Some(Frame { number, interval, snapshot }) = recording.next_round()? {
        if let Some(rounds @ 1..) = last.replace(*number).map(|last| number - last - 1) {
            replay.lost_rounds += rounds;
            simulation.timeline.push(snapshot.at, Change::Lost { rounds });
        }
        let mut snapshot = snapshot.clone();
        snapshot.readings.retain(|reading| needed.contains(&reading.metric.name));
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
        replay.findings = simulation.round(*interval, &snapshot).alerts;
    }
    Ok(Replay { timeline: simulation.timeline, torn: recording.torn, ..replay })
}
