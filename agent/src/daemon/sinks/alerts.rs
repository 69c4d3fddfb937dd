use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::watch;

use super::{Round, Sink};
use crate::{
    alert::{self, Notifier},
    config,
    daemon::Setup,
    locked,
    model::{Maintenance, NoticeClaim, SelfReport},
};

const STOP_WITHIN: Duration = Duration::from_secs(3);

/// The control socket has a clone, since a maintenance must start at once, not at the next round.
#[derive(Clone)]
pub(in crate::daemon) struct AlertSink {
    notifier: Arc<Mutex<Notifier>>,
    /// A copy, so that `status` never waits for the notifier.
    maintenance: watch::Sender<Option<Maintenance>>,
}

impl AlertSink {
    pub(in crate::daemon) fn new(notifier: Notifier) -> Self {
        let maintenance = watch::Sender::new(notifier.maintenance());
        Self { notifier: Arc::new(Mutex::new(notifier)), maintenance }
    }

    /// The latest one, even if it has ended.
    pub(in crate::daemon) fn maintenance(&self) -> Option<Maintenance> {
        *self.maintenance.borrow()
    }

    /// For this agent's summary.
    pub(in crate::daemon) fn claims(&self) -> Vec<NoticeClaim> {
        locked(&self.notifier).claims()
    }

    /// `call` must not wait for the network or the disk.
    pub(in crate::daemon) fn with_notifier<T>(&self, call: impl FnOnce(&mut Notifier) -> T) -> T {
        let mut notifier = locked(&self.notifier);
        let result = call(&mut notifier);
        self.maintenance.send_replace(notifier.maintenance());
        result
    }
}

impl Sink for AlertSink {
    fn accept(&mut self, round: &Round) {
        let round = alert::AlertRound {
            at: round.snapshot.at,
            interval: round.config.interval,
            node: &round.snapshot.node,
            alerts: &round.outcome.alerts,
            transitions: &round.outcome.transitions,
            cluster: round.snapshot.cluster.as_deref(),
            stop_leases: &round.snapshot.stop_leases,
        };
        self.with_notifier(|notifier| notifier.notify(&round));
    }

    fn self_report(&mut self) -> SelfReport {
        self.with_notifier(|notifier| notifier.self_report())
    }

    fn reconfigure(&mut self, setup: &Setup) -> Result<(), config::Error> {
        self.with_notifier(|notifier| notifier.reconfigure(setup.receivers.clone()));
        Ok(())
    }

    fn stop(&mut self) {
        let wait_for_deliveries = self.with_notifier(|notifier| notifier.finish(STOP_WITHIN));
        wait_for_deliveries();
    }
}
