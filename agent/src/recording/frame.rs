use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::{Counts, RoundStatus};
use crate::{
    model::{Event, EventKind, Snapshot},
    series::{Gap, Reading, Timestamp},
};

/// A frame holds at most this many events.
pub const MAX_EVENTS: usize = 2_000;
/// The deadlines of one round can add up to three intervals and this much more.
const LATE: Duration = Duration::from_secs(60);

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The agent's count of its rounds. A number that is skipped is a round that was lost.
    pub number: u64,
    pub interval: Duration,
    /// Its own events are not stored, since they are among `events`.
    pub snapshot: Snapshot,
    pub events: Vec<Event>,
    /// Format 1 has none.
    pub status: Option<RoundStatus>,
    /// The names whose values were left out to save space. Each has a reading that is empty and
    /// partial. What a counter gained is in the next frame that stores it.
    pub thinned: Vec<Arc<str>>,
}

impl Frame {
    /// The readings that are not thinned.
    pub fn stored_readings(&self) -> impl Iterator<Item = &Reading> {
        self.snapshot.readings.iter().filter(|reading| !self.is_thinned(reading))
    }

    pub(super) fn is_thinned(&self, reading: &Reading) -> bool {
        let is_left_out = reading.values.is_empty() && reading.gap() == Some(Gap::Cut);
        is_left_out && self.thinned.contains(&reading.metric.name)
    }

    /// Whether nothing is known of the time since the frame before, which was at `last`.
    pub fn follows_pause(&self, last: Timestamp) -> bool {
        self.events.iter().any(|event| event.kind == EventKind::AgentStart)
            || self.snapshot.at.since(last) > self.interval * 3 + LATE
    }

    /// Takes over the events of a round that is lost, and what its counters gained, so that no
    /// rate dips.
    pub fn take_over(&mut self, lost: Frame) {
        let mut counts = Counts::default();
        counts.keep(&lost.snapshot.readings);
        counts.add_to(&mut self.snapshot.readings);
        self.events.splice(..0, lost.events);
        limit_events(&mut self.events);
    }
}

/// Leaves the most important and newest [`MAX_EVENTS`], in their order. Returns how many went.
pub fn limit_events(events: &mut Vec<Event>) -> usize {
    let excess = events.len().saturating_sub(MAX_EVENTS);
    if excess > 0 {
        let mut numbered = Vec::from_iter(events.drain(..).enumerate());
        numbered.sort_by_key(|(index, event)| Reverse((importance(event), *index)));
        numbered.truncate(MAX_EVENTS);
        numbered.sort_by_key(|(index, _)| *index);
        events.extend(numbered.into_iter().map(|(_, event)| event));
    }
    excess
}

fn importance(event: &Event) -> u8 {
    match (event.kind, event.labels.get("severity")) {
        (EventKind::Finding, Some("critical")) => 3,
        (EventKind::Finding, Some("warning")) => 2,
        (EventKind::Finding | EventKind::PeerFinding, _) => 0,
        (EventKind::Log | EventKind::Leader | EventKind::Isr, _) => 1,
        _ => 4,
    }
}
