//! The agent's own series about collection: its duration, its errors and the points it dropped.

use std::time::Duration;

use strum::IntoEnumIterator;

use super::{Round, SourceOutput, jmx::DropReason};
use crate::series::Labels;

#[derive(Default)]
pub(super) struct CollectionStats {
    pub bean_reads: usize,
    pub dropped: Vec<DropReason>,
    durations: Vec<(Labels, Duration)>,
    errors: Vec<(Labels, f64)>,
}

impl CollectionStats {
    pub(super) fn record(&mut self, source: &str, duration: Duration, succeeded: bool) {
        let labels = Labels::new([("source", source)]);
        self.durations.push((labels.clone(), duration));
        self.errors.push((labels, f64::from(!succeeded)));
    }

    pub(super) fn read(&self, round: &Round) -> SourceOutput {
        let dropped = DropReason::iter().map(|reason| {
            let count = self.dropped.iter().filter(|&&each| each == reason).count();
            (Labels::new([("reason", reason.to_string())]), count as f64)
        });
        let seconds = self.durations.iter().map(|(labels, it)| (labels.clone(), it.as_secs_f64()));
        SourceOutput::from_iter([
            round.single("brokerguard.collect.beans", self.bean_reads as f64),
            round.complete("brokerguard.collect.dropped", dropped),
            round.complete("brokerguard.collect.duration", seconds),
            round.complete("brokerguard.collect.errors", self.errors.clone()),
        ])
    }
}
