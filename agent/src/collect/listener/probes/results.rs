//! What the probes have found, as series.

use std::{collections::BTreeMap, mem, time::Duration};

use tokio::time::Instant;

use super::attempt::Outcome;
use crate::{
    collect::{Round, SourceOutput},
    series::{Coverage, Labels, Reading},
};

const UP: &str = "kafka.probe.up";
const DURATION: &str = "kafka.probe.duration";
const COUNT: &str = "kafka.probe.count";
const FAILURE_TIME: &str = "kafka.probe.failure.time";
pub(super) const SERIES: [&str; 4] = [UP, DURATION, COUNT, FAILURE_TIME];

/// Each refusal is a line in the broker's log, and an error in its metrics.
const PAUSE: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Results {
    brokers: BTreeMap<i32, Tally>,
    /// The local broker has said which brokers are alive, and it is one of them.
    knows_peers: bool,
}

#[derive(Default)]
struct Tally {
    latest: Option<Outcome>,
    failing_since: Option<Instant>,
    /// How many probes in a row have been refused, and when the last of them began.
    refusals: Option<(u32, Instant)>,
    has_moved: bool,
    /// These count since the last round.
    passed: u32,
    failed: u32,
}

impl Results {
    /// Forgets every other broker.
    pub(super) fn select(&mut self, brokers: &[i32]) {
        self.brokers.retain(|id, _| brokers.contains(id));
        for &id in brokers {
            self.brokers.entry(id).or_default();
        }
        self.knows_peers = true;
    }

    /// Another broker may have been stopped on purpose since, so its last result no longer counts.
    pub(super) fn lose_peers(&mut self, here: i32) {
        self.knows_peers = false;
        for (_, tally) in self.brokers.iter_mut().filter(|(id, _)| **id != here) {
            (tally.latest, tally.failing_since) = (None, None);
        }
    }

    /// The wait doubles from 1 s, so a grant that comes soon is also seen soon.
    pub(super) fn is_paused(&self, broker: i32, now: Instant) -> bool {
        let refusals = self.brokers.get(&broker).and_then(|tally| tally.refusals);
        refusals
            .is_some_and(|(count, at)| now < at + PAUSE.min(Duration::from_secs(1 << count.min(9))))
    }

    pub(super) fn record(&mut self, broker: i32, began: Instant, outcome: Outcome) {
        let tally = self.brokers.entry(broker).or_default();
        let had_moved = mem::replace(&mut tally.has_moved, matches!(outcome, Outcome::Moved(..)));
        let outcome = match outcome {
            Outcome::Moved(cause, text) if had_moved => Outcome::Failed(cause, text),
            Outcome::Moved(..) => Outcome::Unknown(None),
            other => other,
        };
        let refusals = tally.refusals.take();
        match outcome {
            Outcome::Passed { .. } => {
                tally.passed += 1;
                tally.failing_since = None;
            }
            Outcome::Answered(_) => tally.failing_since = None,
            Outcome::Failed(..) => {
                tally.failed += 1;
                tally.failing_since.get_or_insert(began);
            }
            Outcome::Unknown(Some(_)) => {
                tally.refusals = Some((refusals.map_or(0, |(count, _)| count + 1), began));
                tally.failing_since = None;
            }
            Outcome::Unknown(None) | Outcome::Moved(..) => {}
        }
        tally.latest = Some(outcome);
    }

    pub(super) fn read(&mut self, round: &Round, now: Instant) -> SourceOutput {
        let (mut up, mut durations, mut counts, mut failures) = (vec![], vec![], vec![], vec![]);
        let mut warnings = Vec::new();
        let mut is_complete = self.knows_peers;
        for (id, tally) in &mut self.brokers {
            let broker = id.to_string();
            let alone = || Labels::new([("broker", broker.as_str())]);
            let with = |key, value: &str| Labels::new([("broker", broker.as_str()), (key, value)]);
            counts.push((with("outcome", "ok"), f64::from(mem::take(&mut tally.passed))));
            counts.push((with("outcome", "failed"), f64::from(mem::take(&mut tally.failed))));
            match &tally.latest {
                Some(Outcome::Passed { write, read }) => {
                    up.push((alone(), 1.0));
                    durations.push((with("step", "write"), write.as_secs_f64()));
                    durations.push((with("step", "read"), read.as_secs_f64()));
                }
                Some(Outcome::Answered(took)) => {
                    durations.push((with("step", "metadata"), took.as_secs_f64()));
                }
                Some(Outcome::Failed(cause, text)) => {
                    up.push((alone(), 0.0));
                    let time = now - tally.failing_since.unwrap_or(now);
                    failures.push((with("cause", &cause.to_string()), time.as_secs_f64()));
                    warnings.push(format!("the probe of broker {id} fails: {text}"));
                }
                Some(Outcome::Unknown(Some(text))) => {
                    is_complete = false;
                    warnings.push(format!("cannot probe broker {id}: {text}"));
                }
                Some(Outcome::Unknown(None) | Outcome::Moved(..)) | None => is_complete = false,
            }
        }
        let coverage = if is_complete { Coverage::Complete } else { Coverage::Partial };
        let readings = [(UP, up), (DURATION, durations), (COUNT, counts), (FAILURE_TIME, failures)]
            .map(|(name, values)| Reading::new(round.catalog.metric(name), coverage, values));
        SourceOutput { readings: readings.into(), warnings, ..SourceOutput::default() }
    }
}
