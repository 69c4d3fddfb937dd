//! The queue and its stats, shared between the round's thread and the senders.

use std::{
    sync::{Condvar, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{
    queue::{Queue, QueueKey, Queued},
    request::{Body, Counts, Request, Signal},
    stats::{Condition, DropReason, ExportProblem, ExportStats},
    transport::SendOutcome,
};
use crate::{locked, series::Reading};

const QUEUE_FULL: &str = "the OTLP queue is full, so the most detailed data was dropped; fix the \
                          collector, export fewer series, or raise otlp.queue_size";
const INVALID: &str = "some series cannot be sent as OTLP; give each a unit of at most 63 ASCII \
                       characters and a finite value";
const SWITCHED_OFF: &str = "queued OTLP data was dropped, because the config no longer exports it";

/// A collector that keeps up takes a round in much less.
const LATE: Duration = Duration::from_secs(30);

/// No lock is held while anything is sent, compressed or logged.
#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    stats: Mutex<ExportStats>,
    filled: Notify,
    emptied: Condvar,
}

impl Outbox {
    pub(super) fn new(limit: usize) -> Self {
        Self { queue: Queue::new(limit).into(), ..Self::default() }
    }

    /// Queues what could be encoded of a batch of `items`, and counts the rest as lost.
    pub(super) fn add(&self, signal: Signal, items: usize, request: Option<Request>) {
        let encoded = request.as_ref().map_or(0, |request| request.items);
        if encoded < items {
            self.lose(signal, DropReason::Invalid, items - encoded, INVALID);
        }
        let Some(mut request) = request else { return };
        let should_compress = locked(&self.queue).should_compress(&request);
        if should_compress && let Ok(compressed) = request.body.gzip() {
            request.body = Body::Gzip(compressed);
        }
        self.enqueue(Queued { request, since: Instant::now() });
    }

    pub(super) fn enqueue(&self, Queued { request, since }: Queued) {
        let evicted = locked(&self.queue).add(request, since);
        self.lose_all(evicted, DropReason::QueueFull, QUEUE_FULL);
        self.filled.notify_waiters();
    }

    pub(super) fn set_limit(&self, limit: usize) {
        let evicted = locked(&self.queue).set_limit(limit);
        self.lose_all(evicted, DropReason::QueueFull, QUEUE_FULL);
    }

    /// For a signal that has no sender.
    pub(super) fn switch_off(&self, signal: Signal) {
        let unsent = locked(&self.queue).remove_all(signal);
        self.lose_all(unsent, DropReason::SwitchedOff, SWITCHED_OFF);
        let mut stats = locked(&self.stats);
        stats.close((Condition::Undelivered, signal));
        stats.close((Condition::Credentials, signal));
    }

    pub(super) fn try_next(&self, signal: Signal) -> Option<(QueueKey, Request)> {
        locked(&self.queue).begin_sending(signal)
    }

    /// Waits for a request. It stays in the queue until it is delivered or dropped.
    pub(super) async fn next(&self, signal: Signal) -> (QueueKey, Request) {
        loop {
            let filled = self.filled.notified();
            if let Some(taken) = self.try_next(signal) {
                return taken;
            }
            filled.await;
        }
    }

    pub(super) fn record_outcome(&self, key: QueueKey, request: Request, outcome: &SendOutcome) {
        let signal = request.category.signal();
        match outcome {
            SendOutcome::Retry { why, .. } => {
                locked(&self.queue).end_sending(signal);
                *locked(&self.stats).retries.of(signal) += 1;
                return self.report(Condition::Undelivered, signal, why);
            }
            SendOutcome::Accepted => *locked(&self.stats).sent.of(signal) += request.items,
            SendOutcome::Partial { rejected, why } => {
                let rejected = request.items.min(*rejected);
                *locked(&self.stats).sent.of(signal) += request.items - rejected;
                match rejected {
                    0 => self.report(Condition::CollectorWarning, signal, why),
                    _ => self.lose(signal, DropReason::PartlyRejected, rejected, why),
                }
            }
            SendOutcome::Dropped { loss, why } => self.lose(signal, *loss, request.items, why),
        }
        self.report_recovery(Condition::Undelivered, signal, "the collector answers again");
        locked(&self.queue).remove(key);
        self.emptied.notify_all();
    }

    pub(super) fn report(&self, condition: Condition, signal: Signal, message: &str) {
        let should_log = locked(&self.stats).open((condition, signal), message, Instant::now());
        if should_log {
            tracing::warn!(signal = signal.name(), "{message}");
        }
    }

    pub(super) fn report_recovery(&self, condition: Condition, signal: Signal, message: &str) {
        let should_log = locked(&self.stats).close((condition, signal));
        if should_log {
            tracing::info!(signal = signal.name(), "{message}");
        }
    }

    /// Lateness comes last, since any other problem explains it.
    pub(super) fn problem(&self, now: Instant, loss_memory: Duration) -> Option<ExportProblem> {
        let age = self.age(now);
        let problem = locked(&self.stats).problem(now, loss_memory);
        if problem.is_some() || age < LATE {
            return problem;
        }
        // It has no figure, so that the log does not take it for a new warning in each round.
        let message = format!(
            "OTLP data waits over {} s for the collector (see brokerguard.export.queue.age); if \
             this lasts, make the collector faster or export fewer series",
            LATE.as_secs()
        );
        Some(ExportProblem { cause: "late", message })
    }

    pub(super) fn readings(&self) -> Vec<Reading> {
        let bytes = locked(&self.queue).bytes;
        let age = self.age(Instant::now());
        locked(&self.stats).take_readings(bytes, age)
    }

    pub(super) fn contents(&self) -> Vec<Queued> {
        locked(&self.queue).contents()
    }

    pub(super) fn waiting(&self) -> Counts {
        locked(&self.queue).items
    }

    pub(super) fn unreported_drops(&self) -> Counts {
        locked(&self.stats).unreported_drops()
    }

    pub(super) fn wait_until_empty(&self, limit: Duration) {
        let queue = locked(&self.queue);
        drop(self.emptied.wait_timeout_while(queue, limit, |queue| !queue.is_empty()));
    }

    pub(super) fn lose(&self, signal: Signal, loss: DropReason, items: usize, why: &str) {
        locked(&self.stats).count_dropped(signal, loss, items);
        self.report(Condition::Lost(loss), signal, why);
    }

    fn lose_all(&self, requests: Vec<Request>, loss: DropReason, why: &str) {
        for request in requests {
            self.lose(request.category.signal(), loss, request.items, why);
        }
    }

    fn age(&self, now: Instant) -> Duration {
        locked(&self.queue).oldest_since().map_or(Duration::ZERO, |since| now - since)
    }
}
