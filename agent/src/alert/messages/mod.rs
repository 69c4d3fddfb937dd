//! Sends messages about changed findings to one team at one URL, in any message format.

mod log;
mod message;

use std::sync::Mutex;

use http::Method;
#[cfg(test)]
pub(super) use log::MAX_ENDED;
pub(super) use log::{Batch, NotificationLog, SavedLog};
pub(super) use message::{Message, shortened};

use super::{
    endpoint::{DeliveryResult, Endpoint},
    locked,
    receivers::FormatRef,
    reporter::Reporter,
    routing::{ReceiverId, RoutedRound},
    stats::DeliveryStats,
    store::AlertStore,
};

pub(super) struct MessageSender {
    id: ReceiverId,
    team: String,
    format: FormatRef,
    pub log: Mutex<NotificationLog>,
    reporter: Mutex<Reporter>,
    store: AlertStore,
}

impl MessageSender {
    pub(super) fn new(id: &ReceiverId, team: &str, format: FormatRef, store: &AlertStore) -> Self {
        let saved = store.read(|saved| saved.logs.get(id).cloned()).unwrap_or_default();
        let log = NotificationLog::resume(saved).into();
        let reporter = Mutex::default();
        Self { id: id.clone(), team: team.into(), format, log, reporter, store: store.clone() }
    }

    /// Returns whether there is something to send.
    pub(super) fn observe(&self, routed: &RoutedRound, stats: &DeliveryStats) -> bool {
        locked(&self.reporter).clone_from(routed.reporter);
        let mut log = locked(&self.log);
        stats.dropped(log.observe(routed));
        self.store.save_log(&self.id, &log.saved);
        if log.queued() == 0 {
            stats.clear_failure();
        }
        log.is_due()
    }

    pub(super) async fn flush(&self, endpoint: &Endpoint, stats: &DeliveryStats) -> DeliveryResult {
        let max_findings = self.format.max_findings();
        loop {
            let Some(batch) = locked(&self.log).due(max_findings) else { return Ok(()) };
            let reporter = &locked(&self.reporter).clone();
            let message = Message { batch: &batch, team: &self.team, reporter, is_test: false };
            let outcome = message.post(endpoint, self.format).await;
            stats.attempted(&outcome);
            let mut log = locked(&self.log);
            if let Err(error) = outcome {
                if !log.shrink(&batch, error.kind()) {
                    return Err(error);
                }
            } else {
                log.mark_delivered(&batch);
                self.store.save_log(&self.id, &log.saved);
            }
        }
    }
}

impl Message<'_> {
    pub(super) async fn post(&self, endpoint: &Endpoint, format: FormatRef) -> DeliveryResult {
        let body = format.body(self, &endpoint.secret()?);
        endpoint.request(Method::POST, |_| {}, Some(&body)).await.map(drop)
    }
}
