//! One receiver and the task that serves it, so that a slow one delays no other and no round.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Mutex, Notify},
    task::JoinSet,
    time,
};

use super::{
    AlertRound,
    alertmanager::{Alertmanager, Api, Silence},
    endpoint::{DeliveryError, DeliveryResult, Endpoint},
    locked,
    messages::MessageSender,
    pagerduty::{self, PagerDuty},
    receivers::{Protocol, ReceiverKind},
    routing::{Receiver, ReceiverId, Routed, RoutedRound},
    selection::{self, OwnClaim, ReceiverState, Selector},
    stats::DeliveryStats,
    store::AlertStore,
};
use crate::{
    model::{AgentFault, AgentRule, Alert, Severity},
    outbound,
    series::{Labels, Timestamp},
};

/// How often alerts are posted again, and files read again, while nothing changes.
const REFRESH: Duration = Duration::from_secs(15);

pub(super) struct ReceiverWorker {
    pub endpoint: Endpoint,
    id: ReceiverId,
    kind: ReceiverKind,
    selector: std::sync::Mutex<Selector>,
    sender: Sender,
    store: AlertStore,
    stats: DeliveryStats,
    wake: Notify,
    /// Held while a request is under way.
    pub busy: Mutex<()>,
}

enum Sender {
    Messages(Box<MessageSender>),
    Alertmanager(Box<Alertmanager>),
    PagerDuty(Box<PagerDuty>),
}

/// Dropping it ends the task.
pub(super) struct WorkerTask {
    pub worker: Arc<ReceiverWorker>,
    _task: JoinSet<()>,
}

impl ReceiverWorker {
    pub(super) fn new(id: &ReceiverId, receiver: &Receiver, store: &AlertStore) -> Self {
        let turns = store.read(|saved| saved.turns.get(id).cloned()).unwrap_or_default();
        let worker = Self {
            endpoint: Endpoint::new(receiver.address.clone()),
            id: id.clone(),
            kind: receiver.kind,
            selector: Selector::resume(turns).into(),
            sender: match receiver.kind.protocol() {
                Protocol::Messages(format) => {
                    Sender::Messages(MessageSender::new(id, &receiver.team, format, store).into())
                }
                Protocol::Alertmanager => Sender::Alertmanager(Alertmanager::new(id, store).into()),
                Protocol::PagerDuty => {
                    Sender::PagerDuty(PagerDuty::new(id, &receiver.team, store).into())
                }
            },
            store: store.clone(),
            stats: DeliveryStats::default(),
            wake: Notify::new(),
            busy: Mutex::default(),
        };
        if store.read(|saved| saved.alerts.iter().any(|alert| worker.is_blamed_by(alert))) {
            worker.stats.was_failing();
        }
        worker
    }

    pub(super) fn start(self, runtime: &Handle) -> WorkerTask {
        let worker = Arc::new(self);
        let mut task = JoinSet::new();
        task.spawn_on(worker.clone().serve(), runtime);
        WorkerTask { worker, _task: task }
    }

    pub(super) fn observe(&self, routed: &RoutedRound) {
        let mut selector = locked(&self.selector);
        selector.turns.first_round.get_or_insert(routed.round.at);
        if routed.firing.is_empty() && selector.is_idle() {
            return self.hand_to_sender(routed);
        }
        let selected = selector.select(routed, &self.state());
        self.store.save_turns(&self.id, &selector.turns);
        for alert in &selected.adopted {
            match &self.sender {
                Sender::Messages(sender) => locked(&sender.log).adopt(alert),
                Sender::PagerDuty(sender) => sender.adopt(alert, routed),
                Sender::Alertmanager(_) => {}
            }
        }
        let firing =
            Vec::from_iter(selected.firing.iter().map(|(team, alert)| Routed { team, alert }));
        let round = &AlertRound { transitions: &selected.transitions, ..*routed.round };
        self.hand_to_sender(&RoutedRound { firing: &firing, round, reporter: routed.reporter });
    }

    pub(super) fn claims(&self) -> Vec<OwnClaim> {
        locked(&self.selector).claims.clone()
    }

    /// Whether the receiver holds something that only this agent will end.
    pub(super) fn has_open_incidents(&self) -> bool {
        matches!(&self.sender, Sender::PagerDuty(sender) if !locked(&sender.incidents).is_empty())
    }

    fn state(&self) -> ReceiverState {
        let (sent, trust) = match &self.sender {
            Sender::Messages(sender) => (locked(&sender.log).sent(), Some(selection::TRUST)),
            Sender::PagerDuty(sender) => (locked(&sender.incidents).sent(), Some(pagerduty::TRUST)),
            Sender::Alertmanager(manager) => (locked(&manager.state).sent(), None),
        };
        let is_failing = self.stats.last_error().is_some();
        ReceiverState { fingerprint: self.endpoint.fingerprint(), sent, is_failing, trust }
    }

    fn hand_to_sender(&self, routed: &RoutedRound) {
        let has_changes = match &self.sender {
            Sender::Messages(sender) => sender.observe(routed, &self.stats),
            Sender::Alertmanager(manager) => manager.observe(routed, &self.stats),
            Sender::PagerDuty(sender) => sender.observe(routed, &self.stats),
        };
        if has_changes {
            self.wake.notify_one();
        }
    }

    pub(super) fn want(&self, silence: &Silence, now: Timestamp) {
        let Some(manager) = self.alertmanager() else { return };
        if manager.want(silence, now) {
            self.wake.notify_one();
        }
    }

    pub(super) async fn place_silence(&self) -> DeliveryResult {
        let Some(manager) = self.alertmanager() else { return Ok(()) };
        manager.place_silence(Api(&self.endpoint)).await
    }

    pub(super) fn alertmanager(&self) -> Option<&Alertmanager> {
        match &self.sender {
            Sender::Messages(_) | Sender::PagerDuty(_) => None,
            Sender::Alertmanager(manager) => Some(manager),
        }
    }

    /// Why the last attempt failed, while something is still queued.
    pub(super) fn failure(&self) -> Option<String> {
        let why = self.stats.last_error()?;
        Some(format!("the {} at {} {why}", self.kind, self.endpoint.name()))
    }

    /// `has_working_replica` says that another server delivers the same alerts.
    pub(super) fn fault(&self, has_working_replica: bool) -> Option<AgentFault> {
        let failure = self.failure()?;
        let has_queued_page = match &self.sender {
            Sender::Messages(sender) => locked(&sender.log).has_queued_page(),
            Sender::Alertmanager(manager) => locked(&manager.state).has_page(),
            Sender::PagerDuty(sender) => locked(&sender.incidents).has_queued_page(),
        };
        let (severity, summary) = if has_queued_page && !has_working_replica {
            (Severity::Critical, format!("A critical finding cannot be delivered: {failure}"))
        } else {
            (Severity::Warning, format!("Alerts cannot be delivered: {failure}"))
        };
        Some(AgentFault {
            rule: AgentRule::NotifyFailing,
            labels: self.labels(),
            severity,
            cause: None,
            summary,
            advice: "The agent keeps trying. `brokerguard status` shows the findings that wait, \
                     and `brokerguard alerts test` tries the routes."
                .into(),
        })
    }

    pub(super) fn take_counts(&self) -> (Labels, [usize; 4]) {
        let queued = match &self.sender {
            Sender::Messages(sender) => locked(&sender.log).queued(),
            Sender::Alertmanager(manager) => locked(&manager.state).queued(),
            Sender::PagerDuty(sender) => locked(&sender.incidents).queued(),
        };
        (self.labels(), self.stats.take(queued))
    }

    fn labels(&self) -> Labels {
        Labels::new([("notifier", self.kind.to_string()), ("receiver", self.endpoint.name())])
    }

    fn is_blamed_by(&self, alert: &Alert) -> bool {
        &*alert.rule == AgentRule::NotifyFailing.name() && alert.labels == self.labels()
    }

    async fn serve(self: Arc<Self>) {
        let Self { endpoint, stats, .. } = &*self;
        let mut backoff = outbound::BACKOFF;
        loop {
            endpoint.reload_credentials().await;
            let busy = self.busy.lock().await;
            let outcome = match &self.sender {
                Sender::Messages(sender) => sender.flush(endpoint, stats).await,
                Sender::Alertmanager(manager) => manager.flush(Api(endpoint), stats).await,
                Sender::PagerDuty(sender) => sender.flush(endpoint, stats).await,
            };
            drop(busy);
            if let Err(failure) = outcome {
                if let DeliveryError::Refused { retry_after, .. } = failure {
                    outbound::honour_retry_after(retry_after).await;
                }
                time::sleep(backoff.next_delay_with_jitter()).await;
            } else {
                backoff.reset();
                let _ = time::timeout(REFRESH, self.wake.notified()).await;
            }
        }
    }
}
