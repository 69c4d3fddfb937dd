//! One receiver and the task that serves it, so that a slow one delays no other and no round.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Mutex, Notify},
    task::AbortHandle,
    time,
};

use super::{
    Round,
    alertmanager::{Alertmanager, Silence},
    endpoint::Endpoint,
    file::Keeper,
    receivers::{Id, Kind, Receiver, Routed},
    tally::Tally,
    webhook::Webhook,
};
use crate::{
    outbound::{self, Backoff},
    series::{Labels, Timestamp},
};

/// How often alerts are posted again, and files read again, while nothing changes.
const REFRESH: Duration = Duration::from_secs(15);

pub(super) struct Outlet {
    pub endpoint: Endpoint,
    kind: Kind,
    protocol: Protocol,
    tally: Tally,
    wake: Notify,
    /// Held while a request is under way.
    pub busy: Mutex<()>,
}

enum Protocol {
    Webhook(Box<Webhook>),
    Alertmanager(Box<Alertmanager>),
}

/// Its task ends with it.
pub(super) struct Running {
    pub outlet: Arc<Outlet>,
    task: AbortHandle,
}

impl Running {
    pub(super) fn start(id: &Id, receiver: &Receiver, keeper: &Keeper, runtime: &Handle) -> Self {
        let outlet = Arc::new(Outlet {
            endpoint: Endpoint::new(receiver.address.clone()),
            kind: receiver.kind,
            protocol: match receiver.kind {
                Kind::Webhook => Protocol::Webhook(Webhook::new(id, &receiver.team, keeper).into()),
                Kind::Alertmanager => Protocol::Alertmanager(Box::default()),
            },
            tally: Tally::default(),
            wake: Notify::new(),
            busy: Mutex::default(),
        });
        Self { task: runtime.spawn(outlet.clone().serve()).abort_handle(), outlet }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Outlet {
    pub(super) fn observe(&self, firing: &[Routed], round: &Round) {
        let has_news = match &self.protocol {
            Protocol::Webhook(webhook) => webhook.observe(firing, round, &self.tally),
            Protocol::Alertmanager(manager) => manager.observe(firing, round, &self.tally),
        };
        if has_news {
            self.wake.notify_one();
        }
    }

    pub(super) fn want(&self, silence: &Silence, now: Timestamp) {
        if self.alertmanager().is_some_and(|manager| manager.want(silence, now)) {
            self.wake.notify_one();
        }
    }

    pub(super) fn alertmanager(&self) -> Option<&Alertmanager> {
        match &self.protocol {
            Protocol::Webhook(_) => None,
            Protocol::Alertmanager(manager) => Some(manager),
        }
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = String> {
        let (kind, name) = (self.kind, self.endpoint.name());
        let trouble = self.tally.trouble().map(|why| format!("the {kind} at {name} {why}"));
        trouble.into_iter().chain(self.endpoint.problem())
    }

    pub(super) fn take_counts(&self) -> (Labels, [usize; 4]) {
        let labels = [("notifier", self.kind.to_string()), ("receiver", self.endpoint.name())];
        let owed = match &self.protocol {
            Protocol::Webhook(webhook) => webhook.owed(),
            Protocol::Alertmanager(manager) => manager.owed(),
        };
        (Labels::new(labels), self.tally.take(owed))
    }

    async fn serve(self: Arc<Self>) {
        let (endpoint, tally) = (&self.endpoint, &self.tally);
        let mut backoff = Backoff::default();
        loop {
            endpoint.reload_credentials().await;
            let busy = self.busy.lock().await;
            let outcome = match &self.protocol {
                Protocol::Webhook(webhook) => webhook.flush(endpoint, tally).await,
                Protocol::Alertmanager(manager) => manager.flush(endpoint, tally).await,
            };
            drop(busy);
            if let Err(failure) = outcome {
                outbound::heed(failure.asked_pause).await;
                time::sleep(backoff.pause()).await;
            } else {
                backoff = Backoff::default();
                let _ = time::timeout(REFRESH, self.wake.notified()).await;
            }
        }
    }
}
