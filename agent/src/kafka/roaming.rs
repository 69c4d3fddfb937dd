//! Requests that any broker can serve, and those that only the controller can.

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{
    Broker, Client, Error, Result,
    pool::Attempt,
    requests::{Request, Since},
};
use crate::locked;

/// How many other brokers one call tries.
const STAND_INS: usize = 3;

/// A local broker that kept a call waiting is passed over for this many times as long. One that
/// refuses at once is thus asked every time, and a frozen one does not slow every call.
const PATIENCE: u32 = 3;

/// Brokers differ in how fresh their metadata is, so the client keeps to one stand-in.
#[derive(Clone, Copy, Default)]
pub(super) struct Detour {
    stand_in: Option<i32>,
    until: Option<Instant>,
}

impl Client {
    pub(super) async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.call_any_since(request, R::SINCE).await
    }

    /// A KRaft broker forwards the request. Under ZooKeeper, any but the controller turns it away,
    /// which `code` finds in the reply.
    pub(super) async fn call_controller<R: Request>(
        &self,
        request: &R,
        since: Since,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let reply = self.call_any_since(request, since).await?;
        if code(&reply) != ResponseError::NotController.code() {
            return Ok(reply);
        }
        let controller = self.metadata(Some(&[])).await?.controller_id;
        self.call_since(Broker::Id(controller.0), request, since).await
    }

    /// If no broker answers, the error is that of the first one tried.
    async fn call_any_since<R: Request>(&self, request: &R, since: Since) -> Result<R::Response> {
        let Some(detour) = self.detour() else {
            return self.call_since(Broker::Local, request, since).await;
        };
        let mut next = *locked(detour);
        let mut first_error = None;
        for broker in self.itinerary(next) {
            let started = Instant::now();
            match settle::<R>(self.attempt(broker, request, since).await) {
                Ok(reply) => {
                    match broker {
                        Broker::Local => next.until = None,
                        Broker::Id(id) => next.stand_in = Some(id),
                    }
                    *locked(detour) = next;
                    return reply;
                }
                Err(error) => drop(first_error.get_or_insert(error)),
            }
            if broker == Broker::Local {
                next.until = Some(Instant::now() + started.elapsed() * PATIENCE);
            }
        }
        Err(first_error.unwrap_or(Error::failed(ResponseError::BrokerNotAvailable)))
    }

    fn itinerary(&self, detour: Detour) -> Vec<Broker> {
        let mut others = Vec::from_iter(self.peers().into_keys());
        others.retain(|&id| Some(id) != self.known_local_id());
        fastrand::shuffle(&mut others);
        others.sort_by_key(|&id| Some(id) != detour.stand_in);
        let mut brokers = Vec::from_iter(others.into_iter().take(STAND_INS).map(Broker::Id));
        let passed_over = detour.until.is_some_and(|until| Instant::now() < until);
        brokers.insert(usize::from(passed_over).min(brokers.len()), Broker::Local);
        brokers
    }
}

/// The outer error now means that another broker may be asked.
fn settle<R: Request>(attempt: Attempt<R::Response>) -> Attempt<R::Response> {
    match attempt {
        Err(error @ Error::Config(_)) => Ok(Err(error)),
        Ok(Err(error @ Error::Unreachable { .. })) if !R::WRITES => Err(error),
        other => other,
    }
}
