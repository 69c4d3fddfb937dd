//! The requests that one broker has not answered yet, and the limits on them.
//!
//! A broker continues with a request after its sender has disconnected. So a request counts from
//! before it is sent until the broker is done with it, even if its caller is gone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kafka_protocol::messages::ApiKey;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};

use super::Dependency;
use crate::locked;

/// How long a caller waits for each of: its turn, a new connection, and the reply.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// The most request handlers of one broker that this process may occupy, besides a probe's.
/// A broker has 8 by default.
const MAX_HANDLERS: usize = 2;

/// Holds at most one request for each dependency, so one that is blocked stops only its own kind.
#[derive(Default)]
pub(super) struct Outstanding {
    pub(super) requests: Mutex<BTreeMap<Dependency, Pending>>,
    released: Notify,
    /// Dropping a sender wakes the [`Permit::ended`] that waits for it.
    waiting_for_end: Mutex<BTreeMap<Dependency, oneshot::Sender<()>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pending {
    pub(super) dependency: Dependency,
    /// `None` while its connection is being opened.
    pub(super) request: Option<ApiKey>,
    pub(super) since: Instant,
}

/// The right to have one request outstanding. Dropping it gives the right back.
pub(super) struct Permit {
    outstanding: Arc<Outstanding>,
    pub(super) dependency: Dependency,
}

impl Pending {
    fn is_overdue(&self) -> bool {
        self.since.elapsed() >= DEADLINE
    }
}

impl Outstanding {
    /// The error is the request that blocks this one. No caller waits for one that is overdue.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        dependency: Dependency,
    ) -> Result<Permit, Pending> {
        let started = Instant::now();
        loop {
            let released = self.released.notified();
            let blocker = match self.try_acquire(dependency) {
                Ok(permit) => return Ok(permit),
                Err(blocker) => blocker,
            };
            if timeout_at(blocker.since.min(started) + DEADLINE, released).await.is_err() {
                return Err(blocker);
            }
        }
    }

    fn try_acquire(self: &Arc<Self>, dependency: Dependency) -> Result<Permit, Pending> {
        let mut requests = locked(&self.requests);
        // A broker that does not answer even from memory would only queue anything else.
        let unserved = requests.get(&Dependency::Memory).filter(|each| each.is_overdue());
        if let Some(blocker) = unserved.or(requests.get(&dependency)) {
            return Err(*blocker);
        }
        let holders =
            requests.values().filter(|each| each.dependency.shares_the_limit_on_handlers());
        if dependency.shares_the_limit_on_handlers()
            && holders.clone().count() >= MAX_HANDLERS
            && let Some(newest) = holders.max_by_key(|each| each.since)
        {
            return Err(*newest);
        }
        requests.insert(dependency, Pending { dependency, request: None, since: Instant::now() });
        Ok(Permit { outstanding: self.clone(), dependency })
    }

    pub(super) fn overdue(&self) -> Vec<Pending> {
        locked(&self.requests).values().copied().filter(Pending::is_overdue).collect()
    }

    pub(super) fn mark_ended(&self, dependency: Dependency) {
        locked(&self.waiting_for_end).remove(&dependency);
    }
}

impl Permit {
    pub(super) fn mark_sent(&self, request: ApiKey) -> Pending {
        let pending =
            Pending { dependency: self.dependency, request: Some(request), since: Instant::now() };
        locked(&self.outstanding.requests).insert(self.dependency, pending);
        pending
    }

    pub(super) fn waited(&self) -> Duration {
        locked(&self.outstanding.requests)[&self.dependency].since.elapsed()
    }

    /// Returns at the next [`Outstanding::mark_ended`]. An earlier one does not count, since the
    /// reply would have come if it had been about this request.
    pub(super) async fn ended(&self) {
        let (sender, dropped) = oneshot::channel();
        locked(&self.outstanding.waiting_for_end).insert(self.dependency, sender);
        let _ = dropped.await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        locked(&self.outstanding.requests).remove(&self.dependency);
        self.outstanding.released.notify_waiters();
    }
}
