//! Requests that any broker can serve, and those that only the controller can.

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Broker, Client, Dependency, Error, Result, pool::Attempt, requests::Request};
use crate::locked;

/// How many other brokers one call tries.
const MAX_PEERS_TRIED: usize = 3;

/// If the local broker makes a call wait and then fails, it is skipped for this many times that
/// wait. So a broker that refuses at once is always asked, and a frozen one slows few calls.
const SKIP_FACTOR: u32 = 3;

/// Brokers differ in how fresh their metadata is, so the client keeps using the same peer.
#[derive(Clone, Copy, Default)]
pub(super) struct Failover {
    preferred_peer: Option<i32>,
    skip_local_until: Option<Instant>,
    avoids_local: bool,
}

impl Client {
    /// While this is set, the local broker is the last to be asked what any broker can answer.
    pub fn avoid_local_broker(&self, avoids: bool) {
        if let Some(failover) = &self.0.failover {
            locked(failover).avoids_local = avoids;
        }
    }

    /// A KRaft broker forwards the request. Under ZooKeeper, every broker but the controller
    /// refuses it, and `code` finds that refusal in the reply.
    pub(super) async fn call_controller<R: Request>(
        &self,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let reply = self.call_any(request).await?;
        if code(&reply) != ResponseError::NotController.code() {
            return Ok(reply);
        }
        let controller = self.metadata(Some(&[])).await?.controller_id;
        self.call(Broker::Id(controller.0), request).await
    }

    /// If no broker answers, the error is that of the first one tried.
    pub(super) async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        let Some(failover) = &self.0.failover else {
            return self.call(Broker::Local, request).await;
        };
        let mut next = *locked(failover);
        let mut first_error = None;
        for broker in self.brokers_to_try(next) {
            let started = Instant::now();
            match classify::<R>(self.attempt(broker, request, R::MIN_VERSION).await) {
                Ok(reply) => {
                    match broker {
                        Broker::Local => next.skip_local_until = None,
                        Broker::Id(id) => next.preferred_peer = Some(id),
                    }
                    *locked(failover) = next;
                    return reply;
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
            if broker == Broker::Local {
                next.skip_local_until = Some(Instant::now() + started.elapsed() * SKIP_FACTOR);
            }
        }
        Err(first_error.unwrap_or(Error::failed(ResponseError::BrokerNotAvailable)))
    }

    fn brokers_to_try(&self, failover: Failover) -> Vec<Broker> {
        let mut others = Vec::from_iter(self.peers().into_keys());
        others.retain(|&id| Some(id) != self.known_local_id());
        fastrand::shuffle(&mut others);
        others.sort_by_key(|&id| Some(id) != failover.preferred_peer);
        let mut brokers = Vec::from_iter(others.into_iter().take(MAX_PEERS_TRIED).map(Broker::Id));
        let skips_local = failover.skip_local_until.is_some_and(|until| Instant::now() < until);
        let place = if failover.avoids_local { brokers.len() } else { usize::from(skips_local) };
        brokers.insert(place.min(brokers.len()), Broker::Local);
        brokers
    }
}

/// In the result, the outer error means that another broker may be asked.
fn classify<R: Request>(attempt: Attempt<R::Response>) -> Attempt<R::Response> {
    match attempt {
        Err(error @ Error::Config(_)) => Ok(Err(error)),
        // ZooKeeper would block the next broker too.
        Err(error @ Error::Blocked { dependency: Dependency::ZooKeeper, .. })
        | Ok(Err(error @ Error::Blocked { dependency: Dependency::ZooKeeper, .. })) => {
            Ok(Err(error))
        }
        Ok(Err(error @ (Error::Unreachable { .. } | Error::Blocked { .. }))) if !R::WRITES => {
            Err(error)
        }
        other => other,
    }
}
