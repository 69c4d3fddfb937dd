//! Opens and resolves incidents in one PagerDuty service, through its Events API v2.

mod event;
mod incidents;

use std::{sync::Mutex, time::Duration};

pub(super) use event::{Action, Event};
use http::Method;
pub(super) use incidents::Incidents;

use super::{
    endpoint::{DeliveryError, DeliveryResult, Endpoint, FailureKind},
    locked,
    receivers::{ReceiverKind, RouteKeys, Target},
    reporter::Reporter,
    routing::{ReceiverId, RoutedRound},
    stats::DeliveryStats,
    store::AlertStore,
};
use crate::{model::Alert, outbound, tls::Secret};

const URL: &str = "https://events.pagerduty.com/v2/enqueue";
/// PagerDuty adds a second trigger to the open incident, so another agent's word need not last long.
pub(super) const TRUST: Duration = Duration::from_secs(2 * 60);
const DRILL_END_ATTEMPTS: usize = 6;

pub(super) struct PagerDuty {
    id: ReceiverId,
    team: String,
    pub incidents: Mutex<Incidents>,
    reporter: Mutex<Reporter>,
    /// The key that the open incidents were sent with. Only that key can resolve them.
    routing_key: Mutex<Option<Secret>>,
    store: AlertStore,
}

pub(super) fn targets(keys: &RouteKeys) -> Vec<Target> {
    let route = keys.route;
    let secret_file = keys.file("pagerduty_key_file", &route.pagerduty_key_file);
    if secret_file.is_none() {
        return Vec::new();
    }
    let url = keys.url("pagerduty_url", route.pagerduty_url.as_deref().unwrap_or(URL));
    vec![Target { kind: ReceiverKind::PagerDuty, url, headers_file: None, secret_file }]
}

impl PagerDuty {
    pub(super) fn new(id: &ReceiverId, team: &str, store: &AlertStore) -> Self {
        let saved = store.read(|saved| saved.incidents.get(id).cloned()).unwrap_or_default();
        Self {
            id: id.clone(),
            team: team.into(),
            incidents: saved.into(),
            reporter: Mutex::default(),
            routing_key: Mutex::default(),
            store: store.clone(),
        }
    }

    pub(super) fn adopt(&self, alert: &Alert, routed: &RoutedRound) {
        locked(&self.incidents).adopt(alert, routed, &self.id, &self.team);
    }

    /// Returns whether there is something to send.
    pub(super) fn observe(&self, routed: &RoutedRound, stats: &DeliveryStats) -> bool {
        locked(&self.reporter).clone_from(routed.reporter);
        let mut incidents = locked(&self.incidents);
        stats.dropped(incidents.observe(routed, &self.id));
        self.store.save_incidents(&self.id, &incidents);
        let is_due = incidents.is_due();
        if !is_due {
            stats.clear_failure();
        }
        is_due
    }

    pub(super) async fn flush(&self, endpoint: &Endpoint, stats: &DeliveryStats) -> DeliveryResult {
        if let Ok(key) = endpoint.secret() {
            self.follow_key(endpoint, key).await;
        }
        loop {
            let Some(event) = self.change(Incidents::take_due) else { return Ok(()) };
            let outcome = match endpoint.secret() {
                Ok(key) => self.post(endpoint, &event, &key).await,
                Err(error) => Err(error),
            };
            let Err(error) = &outcome else {
                stats.attempted(&outcome);
                self.change(|incidents| incidents.mark_delivered(&event));
                continue;
            };
            if event.action == Action::Repeat && error.is_rate_limit() {
                self.change(Incidents::repeat_less_often);
                return outcome;
            }
            stats.attempted(&outcome);
            if error.kind() != FailureKind::Unavailable {
                self.change(|incidents| incidents.mark_refused(&event));
            }
            return outcome;
        }
    }

    /// A new key may be another service's, so the open incidents move to it. The old key may be
    /// revoked, so it is tried only once.
    async fn follow_key(&self, endpoint: &Endpoint, key: Secret) {
        let earlier = locked(&self.routing_key).replace(key.clone());
        let Some(earlier) = earlier.filter(|earlier| *earlier != key) else { return };
        for event in self.change(Incidents::start_over) {
            if let Err(error) = self.post(endpoint, &event, &earlier).await {
                let name = endpoint.name();
                tracing::warn!(
                    "resolve by hand the incidents of the earlier key in {name}: PagerDuty {error}"
                );
                return;
            }
        }
    }

    async fn post(&self, endpoint: &Endpoint, event: &Event, key: &Secret) -> DeliveryResult {
        let body = event.body(key, &self.team, &locked(&self.reporter));
        endpoint.request(Method::POST, |_| {}, Some(&body)).await.map(drop)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Incidents) -> T) -> T {
        let mut incidents = locked(&self.incidents);
        let result = change(&mut incidents);
        self.store.save_incidents(&self.id, &incidents);
        result
    }
}

/// Opens an incident of its own, and resolves it after `open_for`.
pub(super) async fn drill(
    endpoint: &Endpoint,
    alert: &Alert,
    team: &str,
    reporter: &Reporter,
    open_for: Duration,
) -> DeliveryResult {
    let trigger = Event {
        action: Action::Trigger,
        key: format!("brokerguard-drill-{:016x}", fastrand::u64(..)),
        findings: vec![alert.clone()],
        count: 1,
    };
    let resolve = Event { action: Action::Resolve, ..trigger.clone() };
    let key = endpoint.secret()?;
    let [trigger, resolve] = [trigger, resolve].map(|event| event.body(&key, team, reporter));
    endpoint.request(Method::POST, |_| {}, Some(&trigger)).await?;
    tokio::time::sleep(open_for).await;
    let mut backoff = outbound::BACKOFF;
    let mut attempts = 1;
    while let Err(error) = endpoint.request(Method::POST, |_| {}, Some(&resolve)).await {
        if attempts == DRILL_END_ATTEMPTS {
            return Err(DeliveryError::DrillLeftOpen(error.into()));
        }
        attempts += 1;
        tokio::time::sleep(backoff.next_delay()).await;
    }
    Ok(())
}
