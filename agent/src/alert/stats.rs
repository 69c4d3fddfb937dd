//! Counts the deliveries to one receiver, and keeps its last error.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
};

use super::{
    endpoint::{DeliveryError, DeliveryResult},
    locked,
};
use crate::series::{Kind, Labels, Metric, Reading};

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    let metric = |name, kind, unit, help| {
        let help = format!("{help}, by `notifier` and `receiver`.");
        Metric::own(&format!("brokerguard.notify.{name}"), kind, unit, &help)
    };
    let dropped_help = "Ends that were shed from a full queue, or refused for a day";
    let queued_help = "Changes that wait for a webhook, and ends that wait for an Alertmanager";
    [
        metric("sent", Kind::Counter, "{message}", "Messages and refreshes that a receiver took"),
        metric("failures", Kind::Counter, "{attempt}", "Failed attempts to notify a receiver"),
        metric("dropped", Kind::Counter, "{finding}", dropped_help),
        metric("queued", Kind::Level, "{finding}", queued_help),
    ]
});

pub fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Default)]
pub(super) struct DeliveryStats(Mutex<Counts>);

/// The counts are since the last reading.
#[derive(Default)]
struct Counts {
    sent: usize,
    failures: usize,
    dropped: usize,
    last_error: Option<DeliveryError>,
}

impl DeliveryStats {
    pub(super) fn attempted(&self, outcome: &DeliveryResult) {
        let mut counts = locked(&self.0);
        match outcome {
            Ok(()) => counts.sent += 1,
            Err(_) => counts.failures += 1,
        }
        counts.last_error = outcome.clone().err();
    }

    /// A restart of the agent does not fix a receiver.
    pub(super) fn was_failing(&self) {
        locked(&self.0).last_error = Some(DeliveryError::FailedBeforeRestart);
    }

    /// An earlier failure no longer matters once nothing is queued.
    pub(super) fn clear_failure(&self) {
        locked(&self.0).last_error = None;
    }

    pub(super) fn dropped(&self, findings: usize) {
        locked(&self.0).dropped += findings;
    }

    pub(super) fn last_error(&self) -> Option<DeliveryError> {
        locked(&self.0).last_error.clone()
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
    let reading = |(place, metric): (usize, _)| {
        let mut sums = BTreeMap::<_, f64>::new();
        for (labels, counts) in taken {
            *sums.entry(labels.clone()).or_default() += counts[place] as f64;
        }
        Reading::complete(metric, sums)
    };
    METRICS.iter().enumerate().map(reading).collect()
}
