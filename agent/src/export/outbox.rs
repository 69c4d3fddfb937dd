//! The queue and its ledger, shared between the round's thread and the senders.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{
    ledger::{Ledger, Loss, Trouble},
    queue::{Queue, Ticket},
    request::{Body, Request, Signal},
    transport::Outcome,
};
use crate::{locked, series::Reading};

const QUEUE_FULL: &str = "the OTLP queue overflowed and lost data, finest detail first; mend the \
                          collector, export fewer series, or raise otlp.queue_size";
const INVALID: &str = "some series cannot be sent as OTLP; give each a unit of at most 63 ASCII \
                       characters and a finite value";

/// No lock is held while anything is sent, compressed or logged.
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    ledger: Mutex<Ledger>,
    filled: Notify,
    emptied: Condvar,
}

impl Outbox {
    pub(super) fn new(limit: usize) -> Self {
        let (ledger, filled, emptied) = Default::default();
        Self { queue: Mutex::new(Queue::new(limit)), ledger, filled, emptied }
    }

    /// Queues what could be encoded of a batch of `items`, and counts the rest as lost.
    pub(super) fn add(&self, signal: Signal, items: usize, request: Option<Request>) {
        let encoded = request.as_ref().map_or(0, |request| request.items);
        if encoded < items {
            self.lose(signal, Loss::Invalid, items - encoded, INVALID);
        }
        let Some(mut request) = request else { return };
        let should_compress = locked(&self.queue).should_compress(&request);
        if should_compress && let Ok(compressed) = request.body.gzip() {
            request.body = Body::Gzip(compressed);
        }
        let shed = locked(&self.queue).add(request);
        for request in shed {
            self.lose(request.cargo.signal(), Loss::QueueFull, request.items, QUEUE_FULL);
        }
        self.filled.notify_waiters();
    }

    /// Waits for a request, which must then be settled.
    pub(super) async fn next(&self, signal: Signal) -> (Ticket, Request) {
        loop {
            let filled = self.filled.notified();
            if let Some(taken) = locked(&self.queue).take(signal) {
                return taken;
            }
            filled.await;
        }
    }

    pub(super) fn settle(&self, ticket: Ticket, request: Request, outcome: &Outcome) {
        let signal = request.cargo.signal();
        match outcome {
            Outcome::Retry { why, .. } => {
                locked(&self.queue).put_back(ticket, request);
                locked(&self.ledger).count_retry(signal);
                return self.report(Trouble::Undelivered, signal, why);
            }
            Outcome::Accepted => locked(&self.ledger).count_sent(signal, request.items),
            Outcome::Partial { rejected, why } => {
                let rejected = request.items.min(*rejected);
                locked(&self.ledger).count_sent(signal, request.items - rejected);
                match rejected {
                    0 => self.report(Trouble::Remark, signal, why),
                    _ => self.lose(signal, Loss::PartlyRejected, rejected, why),
                }
            }
            Outcome::Dropped { loss, why } => self.lose(signal, *loss, request.items, why),
        }
        self.mended(Trouble::Undelivered, signal, "the collector answers again");
        locked(&self.queue).release(&request);
        self.emptied.notify_all();
    }

    pub(super) fn report(&self, trouble: Trouble, signal: Signal, message: &str) {
        let is_news = locked(&self.ledger).open((trouble, signal), message, Instant::now());
        if is_news {
            tracing::warn!(signal = signal.name(), "{message}");
        }
    }

    pub(super) fn mended(&self, trouble: Trouble, signal: Signal, message: &str) {
        let is_news = locked(&self.ledger).close((trouble, signal));
        if is_news {
            tracing::info!(signal = signal.name(), "{message}");
        }
    }

    pub(super) fn problem(&self, now: Instant) -> Option<String> {
        locked(&self.ledger).problem(now)
    }

    pub(super) fn readings(&self) -> Vec<Reading> {
        let bytes = locked(&self.queue).bytes();
        locked(&self.ledger).take_readings(bytes)
    }

    /// Returns how many points and events are left.
    pub(super) fn wait_until_empty(&self, limit: Duration) -> usize {
        let waited =
            self.emptied.wait_timeout_while(locked(&self.queue), limit, |queue| queue.items() > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.items()
    }

    fn lose(&self, signal: Signal, loss: Loss, items: usize, why: &str) {
        locked(&self.ledger).count_dropped(signal, loss, items);
        self.report(Trouble::Lost(loss), signal, why);
    }
}
