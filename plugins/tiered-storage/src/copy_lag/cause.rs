//! Decides why a topic's uploads are behind.

use super::evidence::{Broker, Quota, Topic};
use crate::TieredStorage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    BackendErrors,
    UploadHung,
    BackendSlow,
    PoolSaturated,
    IngestSpike,
    InitialBacklog,
    CopyQuota,
    OpenTransaction,
    Unknown,
}

use Cause::*;

/// The entries must stay in the order of the variants.
const NAMES: [(Cause, &str); 9] = [
    (BackendErrors, "backend-errors"),
    (UploadHung, "upload-hung"),
    (BackendSlow, "backend-slow"),
    (PoolSaturated, "pool-saturated"),
    (IngestSpike, "ingest-spike"),
    (InitialBacklog, "initial-backlog"),
    (CopyQuota, "copy-quota"),
    (OpenTransaction, "open-transaction"),
    (Unknown, "unknown"),
];

impl Cause {
    pub(super) fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, own)| *own == name).map(|&(cause, _)| cause)
    }

    /// With these causes, a partition that uploads nothing is only waiting for its turn.
    pub(super) fn is_a_queue(self) -> bool {
        matches!(self, CopyQuota | PoolSaturated | IngestSpike)
    }

    /// Returns the first cause that the evidence shows.
    pub(super) fn of(policy: &TieredStorage, broker: &Broker, topic: &Topic) -> Self {
        let stalled = topic.stall >= broker.timing.hung_after;
        // Kafka does not count retriable errors, but it does count each retry as a request.
        let retries = stalled && topic.copied == 0.0 && topic.requests > topic.waiting;
        if retries || (topic.errors > 0.0 && topic.errors >= topic.requests * policy.error_share) {
            return BackendErrors;
        }
        // An estimated stall covers the whole topic, but a transaction may block one partition.
        if topic.transaction >= broker.timing.hung_after && (stalled || broker.estimated) {
            return OpenTransaction;
        }
        // Threads that wait for the quota look busy, so the quota is checked before the pool.
        match broker.quota {
            Quota::Reached(_) => return CopyQuota,
            Quota::Possible if broker.copied > 0.0 => return Unknown,
            _ => {}
        }
        let Some(idle) = broker.idle else { return Unknown };
        let queued = idle <= policy.pool_idle
            && broker.copied > 0.0
            && broker.threads.is_none_or(|threads| broker.waiting > threads);
        if stalled && !queued {
            // A hung upload holds its thread.
            return if broker.was_idle { Unknown } else { UploadHung };
        }
        match (queued, broker.threads) {
            // More threads help, whatever caused the extra work.
            (true, Some(_)) => PoolSaturated,
            _ if is_spike(policy, topic) => IngestSpike,
            _ if queued || topic.copied == 0.0 || broker.was_idle => Unknown,
            _ if broker.estimated => slow_or_partly_hung(broker, topic),
            _ => BackendSlow,
        }
    }

    /// Returns the cause of a backlog that is now draining.
    pub(super) fn of_backlog(topic: &Topic, before: Option<Self>) -> Self {
        match before {
            Some(outage @ (BackendErrors | UploadHung | OpenTransaction)) => outage,
            _ if topic.backlog > 0.0 => InitialBacklog,
            before => before.unwrap_or(Unknown),
        }
    }
}

/// A spike is the cause only if uploads would keep up with the usual traffic.
fn is_spike(policy: &TieredStorage, topic: &Topic) -> bool {
    topic
        .usual_ingest
        .is_some_and(|usual| topic.ingest >= usual * policy.spike_factor && topic.copied >= usual)
}

/// An estimate cannot see single partitions. But up to 4.2, Kafka updates its own gauge after each
/// upload. So that gauge rises with slow uploads, and leaves out a partition that hangs.
fn slow_or_partly_hung(broker: &Broker, topic: &Topic) -> Cause {
    match topic.reported {
        Some(reported) if reported * 2.0 >= topic.lag => BackendSlow,
        Some(0.0) if broker.release < Some((4, 3)) => UploadHung,
        _ => Unknown,
    }
}
