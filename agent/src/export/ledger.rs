//! The exporter's account of itself: what it sent, what it lost, and what is wrong.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use super::request::Signal;
use crate::series::{Kind, Labels, Metric, Reading};

/// How long a loss stays in `status`, and how often a lasting trouble is logged.
const MEMORY: Duration = Duration::from_secs(5 * 60);

static METRICS: LazyLock<[Arc<Metric>; 4]> = LazyLock::new(|| {
    [
        ("sent", Kind::Counter, "{item}", "Points and events that the collector accepted."),
        ("dropped", Kind::Counter, "{item}", "Points and events that were lost, by reason."),
        ("retries", Kind::Counter, "{request}", "Requests that failed and stayed in the queue."),
        ("queue.size", Kind::Level, "By", "Memory held by requests that wait for the collector."),
    ]
    .map(|(name, kind, unit, help)| {
        Metric::own(&format!("brokerguard.export.{name}"), kind, unit, help)
    })
});

/// The series in which the exporter reports on itself.
pub fn metrics() -> Vec<Arc<Metric>> {
    METRICS.to_vec()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    QueueFull,
    TooLarge,
    Refused,
    PartlyRejected,
    Invalid,
}

impl Loss {
    const NAMES: [(Self, &str); 5] = [
        (Self::QueueFull, "queue-full"),
        (Self::TooLarge, "too-large"),
        (Self::Refused, "refused"),
        (Self::PartlyRejected, "partly-rejected"),
        (Self::Invalid, "invalid"),
    ];
}

/// In the order in which they are shown: causes before their effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Credentials,
    Undelivered,
    Lost(Loss),
    /// The collector took everything, and had something to say.
    Remark,
}

#[derive(Default)]
pub(super) struct Ledger {
    sent: BTreeMap<Signal, usize>,
    dropped: BTreeMap<(Signal, Loss), usize>,
    retries: BTreeMap<Signal, usize>,
    troubles: BTreeMap<(Trouble, Signal), Report>,
}

#[derive(Default)]
struct Report {
    /// The message, and when it was last true.
    open: Option<(String, Instant)>,
    logged: Option<Instant>,
    end_is_news: bool,
}

impl Ledger {
    pub(super) fn count_sent(&mut self, signal: Signal, items: usize) {
        *self.sent.entry(signal).or_default() += items;
    }

    pub(super) fn count_dropped(&mut self, signal: Signal, loss: Loss, items: usize) {
        *self.dropped.entry((signal, loss)).or_default() += items;
    }

    pub(super) fn count_retry(&mut self, signal: Signal) {
        *self.retries.entry(signal).or_default() += 1;
    }

    /// Returns whether it is worth a line in the log.
    pub(super) fn open(&mut self, key: (Trouble, Signal), message: &str, now: Instant) -> bool {
        let report = self.troubles.entry(key).or_default();
        report.open = Some((message.to_owned(), now));
        let is_news = report.logged.is_none_or(|logged| now - logged >= MEMORY);
        if is_news {
            (report.logged, report.end_is_news) = (Some(now), true);
        }
        is_news
    }

    /// Returns whether it is worth a line in the log.
    pub(super) fn close(&mut self, key: (Trouble, Signal)) -> bool {
        self.troubles.get_mut(&key).is_some_and(|report| {
            report.open = None;
            std::mem::take(&mut report.end_is_news)
        })
    }

    pub(super) fn problem(&self, now: Instant) -> Option<String> {
        self.troubles.iter().find_map(|((trouble, _), report)| {
            let (message, at) = report.open.as_ref()?;
            match trouble {
                Trouble::Credentials | Trouble::Undelivered => true,
                Trouble::Lost(_) => now - *at < MEMORY,
                Trouble::Remark => false,
            }
            .then(|| message.clone())
        })
    }

    /// Zeros are reported too, so that a backend sees the first loss as an increase.
    pub(super) fn take_readings(&mut self, queue_bytes: usize) -> Vec<Reading> {
        let by_signal = |counts: &mut BTreeMap<Signal, usize>| {
            Signal::ALL.map(|signal| {
                let count = counts.remove(&signal).unwrap_or(0);
                (Labels::new([("signal", signal.name())]), count as f64)
            })
        };
        let by_reason = Signal::ALL.into_iter().flat_map(|signal| {
            Loss::NAMES.map(|(loss, reason)| {
                let count = self.dropped.remove(&(signal, loss)).unwrap_or(0);
                (Labels::new([("signal", signal.name()), ("reason", reason)]), count as f64)
            })
        });
        let [sent, dropped, retries, queue_size] = &*METRICS;
        vec![
            Reading::complete(sent, by_signal(&mut self.sent)),
            Reading::complete(dropped, by_reason),
            Reading::complete(retries, by_signal(&mut self.retries)),
            Reading::single(queue_size, queue_bytes as f64),
        ]
    }
}
