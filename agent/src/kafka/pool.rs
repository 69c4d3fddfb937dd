//! The connections to one broker, and the pause between failed attempts to open one.

use std::{sync::Mutex, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    Address, Error, Result,
    connection::Connection,
    requests::{Request, Since},
};
use crate::locked;

/// For each of: waiting for a free connection, opening one, and the reply.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// How long a broker may work on a write, so that its answer comes before the deadline.
pub(super) const WRITE_TIMEOUT_MS: i32 = DEADLINE.as_millis() as i32 * 4 / 5;

const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Pool {
    pub(super) address: Address,
    /// A connection is opened only when none is idle, so this bounds the idle ones too.
    slots: Semaphore,
    idle: Mutex<Vec<Connection>>,
    failure: Mutex<Option<Failure>>,
}

struct Failure {
    error: Error,
    at: Instant,
    pause: Duration,
}

/// The outer error means that the request was certainly not sent.
pub(super) type Attempt<T> = Result<Result<T>>;

impl Pool {
    pub(super) fn new(address: Address, size: usize) -> Self {
        let slots = Semaphore::new(size);
        Self { address, slots, idle: Mutex::default(), failure: Mutex::default() }
    }

    /// `open` is awaited only if no idle connection will do.
    pub(super) async fn call<R: Request>(
        &self,
        request: &R,
        since: Since,
        open: impl Future<Output = Result<Connection>>,
    ) -> Attempt<R::Response> {
        let silent = |_| self.address.unreachable("timed out");
        let _slot = timeout(DEADLINE, self.slots.acquire()).await.map_err(silent)?;
        // Lets the runtime notice the connections that the broker has closed.
        tokio::task::yield_now().await;
        self.close_stale();
        let idle = locked(&self.idle).pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                self.check_pause()?;
                let opened = timeout(DEADLINE, Box::pin(open)).await.map_err(silent).flatten();
                self.record(opened.as_ref().err());
                opened?
            }
        };
        let reply = timeout(DEADLINE, connection.call_since(request, since)).await;
        let reply = reply.map_err(silent).flatten();
        if matches!(reply, Ok(_) | Err(Error::Unsupported { .. })) {
            locked(&self.idle).push(connection);
        }
        Ok(reply)
    }

    pub(super) fn close_stale(&self) {
        locked(&self.idle).retain_mut(Connection::is_usable);
    }

    /// During a pause, calls fail at once as the last attempt did.
    fn check_pause(&self) -> Result<()> {
        match &*locked(&self.failure) {
            Some(failure) if failure.at.elapsed() < failure.pause => Err(failure.error.clone()),
            _ => Ok(()),
        }
    }

    fn record(&self, error: Option<&Error>) {
        let mut failure = locked(&self.failure);
        *failure = error.map(|error| {
            // A refused login costs the broker work and a log line. A refused connection is free.
            let longest = if matches!(error, Error::Rejected { .. }) { 30 } else { 4 };
            let repeated = failure.as_ref().filter(|last| last.error == *error);
            let pause = repeated.map_or(FIRST_PAUSE, |last| last.pause * 2);
            let pause = pause.min(Duration::from_secs(longest));
            Failure { error: error.clone(), at: Instant::now(), pause }
        });
    }
}
