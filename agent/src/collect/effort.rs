//! What a round of collection took, and what it lost.

use std::time::Duration;

use super::{Found, Round, jmx::Loss};
use crate::series::Labels;

#[derive(Default)]
pub(super) struct Effort {
    pub reads: usize,
    pub losses: Vec<Loss>,
    pub durations: Vec<(Labels, f64)>,
    pub errors: Vec<(Labels, f64)>,
}

impl Effort {
    pub(super) fn note(&mut self, source: &str, took: Duration, went_well: bool) {
        let labels = Labels::new([("source", source)]);
        self.durations.push((labels.clone(), took.as_secs_f64()));
        self.errors.push((labels, f64::from(!went_well)));
    }

    pub(super) fn read(self, round: Round) -> Found {
        let dropped = Loss::ALL.map(|(loss, reason)| {
            let count = self.losses.iter().filter(|&&each| each == loss).count();
            (Labels::new([("reason", reason)]), count as f64)
        });
        Found::from_iter([
            round.single("brokerguard.collect.beans", self.reads as f64),
            round.complete("brokerguard.collect.dropped", dropped),
            round.complete("brokerguard.collect.duration", self.durations),
            round.complete("brokerguard.collect.errors", self.errors),
        ])
    }
}
