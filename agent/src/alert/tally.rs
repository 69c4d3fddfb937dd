//! How telling one receiver is going.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
};

use super::{endpoint::Failure, locked};
use crate::series::{Kind, Labels, Metric, Reading};

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    [
        ("sent", Kind::Counter, "{message}", "Messages and refreshes that a receiver took"),
        ("failures", Kind::Counter, "{attempt}", "Attempts to tell a receiver that failed"),
        (
            "dropped",
            Kind::Counter,
            "{finding}",
            "Changes that were refused, or shed from a full queue",
        ),
        (
            "queued",
            Kind::Level,
            "{finding}",
            "Changes that wait for a webhook, and ends that wait for an Alertmanager",
        ),
    ]
    .map(|(name, kind, unit, help)| {
        let help = format!("{help}, by `notifier` and `receiver`.");
        Metric::own(&format!("brokerguard.notify.{name}"), kind, unit, &help)
    })
});

pub fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub(super) struct Tally(Mutex<Counts>);

/// The counts are since the last reading.
#[derive(Default)]
struct Counts {
    sent: usize,
    failures: usize,
    dropped: usize,
    trouble: Option<String>,
}

impl Tally {
    pub(super) fn attempted(&self, outcome: &Result<(), Failure>) {
        let mut counts = locked(&self.0);
        *if outcome.is_ok() { &mut counts.sent } else { &mut counts.failures } += 1;
        counts.trouble = outcome.as_ref().err().map(|failure| failure.why.clone());
    }

    /// An earlier failure then no longer matters.
    pub(super) fn owes_nothing(&self) {
        locked(&self.0).trouble = None;
    }

    pub(super) fn dropped(&self, findings: usize) {
        locked(&self.0).dropped += findings;
    }

    /// Why the last attempt failed.
    pub(super) fn trouble(&self) -> Option<String> {
        locked(&self.0).trouble.clone()
    }

    /// In the order of [`metrics`].
    pub(super) fn take(&self, queued: usize) -> [usize; 4] {
        let Counts { sent, failures, dropped, .. } = &mut *locked(&self.0);
        let [sent, failures, dropped] = [sent, failures, dropped].map(std::mem::take);
        [sent, failures, dropped, queued]
    }
}

/// Receivers that have the same labels are added up.
pub(super) fn readings(taken: &[(Labels, [usize; 4])]) -> Vec<Reading> {
    let reading = |(place, metric)| {
        let mut sums = BTreeMap::<_, f64>::new();
        for (labels, counts) in taken {
            let count: usize = counts[place];
            *sums.entry(labels.clone()).or_default() += count as f64;
        }
        Reading::complete(metric, sums)
    };
    METRICS.iter().enumerate().map(reading).collect()
}
