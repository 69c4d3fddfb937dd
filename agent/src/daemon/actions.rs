//! The steward's thread. A slow write delays no round, and a slow round delays no undo.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use crate::{
    locked,
    remedy::{Agenda, Cluster, Order, Overview, Report, Steward, Terms},
};

/// For the pass under way and the last undo together.
pub(super) const STOP_WITHIN: Duration = Duration::from_secs(20);
const LAST_PASS: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(1);
/// Leases run out even if no round comes.
const AT_LATEST: Duration = Duration::from_secs(15);

/// What becomes of the actions in force.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Undo,
    /// For the next run to adopt, as after a crash. Upgrades rely on it.
    Keep,
}

/// The other threads' end.
pub(super) struct Desk {
    latest: watch::Sender<Option<(Agenda, Terms)>>,
    orders: mpsc::Sender<(Order, oneshot::Sender<Overview>)>,
    stop: watch::Sender<Option<Stop>>,
    report: Mutex<Option<Report>>,
}

pub(super) struct Inbox {
    latest: watch::Receiver<Option<(Agenda, Terms)>>,
    orders: mpsc::Receiver<(Order, oneshot::Sender<Overview>)>,
}

impl Desk {
    pub(super) fn new() -> (Self, Inbox) {
        let ((latest, agendas), (orders, queue)) = (watch::channel(None), mpsc::channel(4));
        let desk =
            Self { latest, orders, stop: watch::Sender::new(None), report: Mutex::default() };
        (desk, Inbox { latest: agendas, orders: queue })
    }

    pub(super) fn hand_in(&self, agenda: Agenda, terms: Terms) {
        self.latest.send_replace(Some((agenda, terms)));
    }

    pub(super) fn report(&self) -> Option<Report> {
        locked(&self.report).clone()
    }

    pub(super) async fn ask(&self, order: Order) -> Result<Overview, &'static str> {
        let (answer, answered) = oneshot::channel();
        self.orders.send((order, answer)).await.map_err(|_| "it is stopping")?;
        answered.await.map_err(|_| "it is stopping")
    }

    pub(super) fn stop(&self, stop: Stop) {
        self.stop.send_replace(Some(stop));
    }

    pub(super) async fn serve(&self, mut steward: Steward<impl Cluster>, mut inbox: Inbox) {
        let mut stopped = None;
        let cut_short = async {
            let _ = self.stop.subscribe().wait_for(Option::is_some).await;
            stopped = Some(Instant::now());
            sleep(LAST_PASS).await;
        };
        // A pass may end at any step, as it does in a crash.
        tokio::select! {
            biased;
            () = cut_short => {}
            () = self.work(&mut steward, &mut inbox) => {}
        }
        drop(inbox);
        if *self.stop.borrow() == Some(Stop::Keep) {
            return;
        }
        let left = STOP_WITHIN.saturating_sub(stopped.map(|at| at.elapsed()).unwrap_or_default());
        if !timeout(left, steward.stop()).await.unwrap_or(false) {
            tracing::error!(
                "stopping with actions not undone; start the agent again, or run `brokerguard actions release --all`"
            );
        }
    }

    async fn work(&self, steward: &mut Steward<impl Cluster>, inbox: &mut Inbox) {
        let mut stop = self.stop.subscribe();
        loop {
            let rest = if steward.is_busy() { SOON } else { AT_LATEST };
            let mut agenda = None;
            tokio::select! {
                biased;
                _ = stop.wait_for(Option::is_some) => return,
                Some((order, answer)) = inbox.orders.recv() => {
                    // An order is not carried out long after its sender has given up.
                    if !answer.is_closed() {
                        let _ = answer.send(steward.obey(order).await);
                        *locked(&self.report) = Some(steward.report());
                    }
                    if !inbox.latest.has_changed().unwrap_or(false) {
                        continue;
                    }
                }
                _ = inbox.latest.changed() => inbox.latest.mark_changed(),
                () = sleep(rest) => {}
            }
            if inbox.latest.has_changed().unwrap_or(false)
                && let Some((latest, terms)) = inbox.latest.borrow_and_update().clone()
            {
                steward.reconfigure(terms);
                agenda = Some(latest);
            }
            let report = steward.pass(agenda).await;
            *locked(&self.report) = Some(report);
        }
    }
}
