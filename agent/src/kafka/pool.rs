//! One client's connections to one broker, and the backoff after a failure to connect.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    runtime::Handle,
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    Address, Dependency, Error, Result,
    connection::Connection,
    outstanding::{DEADLINE, Pending, Permit},
    registry::{self, BrokerState},
    requests::{MinVersion, Request},
};
use crate::{backoff::Backoff, locked, runtime};

/// How long a broker may work on a write, so that its answer comes before the deadline.
pub(super) const WRITE_TIMEOUT_MS: i32 = DEADLINE.as_millis() as i32 * 4 / 5;

const FIRST_DELAY: Duration = Duration::from_millis(250);

/// After `connections.max.idle.ms` a broker closes a connection even if a handler is still at work
/// on its request. So a connection that closes after this long a wait does not end the request.
const MAY_BE_IDLE_CLOSE: Duration = Duration::from_secs(30);
const RESTART_CHECK: Duration = Duration::from_secs(5);
/// This host cannot see when another broker finishes a request whose connection it has closed.
const PEER_RETRY: Duration = Duration::from_secs(60 * 60);

/// Drives every connection, so that a request outlives the runtime of its caller.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(runtime::in_background);

pub(super) struct Pool {
    pub(super) address: Address,
    pub(super) is_local: bool,
    pub(super) broker: Arc<BrokerState>,
    /// A connection is opened only when none is idle, so the limit on requests bounds these too.
    idle: Mutex<Vec<Connection>>,
    failure: Mutex<Option<ConnectFailure>>,
    /// How long the latest answer took, without the waits for a turn and for a connection.
    round_trips: Mutex<BTreeMap<Dependency, Duration>>,
}

struct ConnectFailure {
    error: Error,
    retry_at: Instant,
    backoff: Backoff,
}

/// The outer error means that the request was certainly not sent.
pub(super) type Attempt<T> = Result<Result<T>>;

impl Pool {
    pub(super) fn new(address: Address, is_local: bool) -> Arc<Self> {
        let broker = registry::broker_at(&address);
        let pool = Self {
            address,
            is_local,
            broker,
            idle: Mutex::default(),
            failure: Mutex::default(),
            round_trips: Mutex::default(),
        };
        Arc::new(pool)
    }

    /// `open` is awaited only if no idle connection will do. A request that has not been sent by
    /// the time that this future ends, or is dropped, is never sent.
    pub(super) async fn call<R: Request>(
        self: &Arc<Self>,
        request: &R,
        since: MinVersion,
        dependency: Dependency,
        open: impl Future<Output = Result<Connection>> + Send + 'static,
    ) -> Attempt<R::Response> {
        let runtime = RUNTIME.as_ref().map_err(|error| {
            Error::Config(format!("the agent cannot start a thread ({error}); raise its TasksMax"))
        })?;
        let permit = self.broker.outstanding.acquire(dependency).await;
        let permit = permit.map_err(|blocker| self.unanswered(blocker))?;
        self.close_stale();
        let idle = locked(&self.idle).pop();
        let (permit, connection) = match idle {
            Some(connection) => (permit, connection),
            None => {
                self.check_backoff()?;
                let (sender, opened) = oneshot::channel();
                runtime.spawn(self.clone().connect(permit, Box::pin(open), sender));
                match timeout(DEADLINE, opened).await {
                    Ok(Ok(opened)) => opened?,
                    _ => return Err(self.address.unreachable("timed out")),
                }
            }
        };
        let (sender, reply) = oneshot::channel();
        let pending = permit.mark_sent(R::KEY);
        let request = request.clone();
        runtime.spawn(self.clone().exchange(permit, connection, request, since, sender));
        match timeout(DEADLINE, reply).await {
            Ok(Ok(reply)) => Ok(reply),
            _ => Ok(Err(self.unanswered(pending))),
        }
    }

    /// It has no deadline, since a connection's first requests wait for a handler like any other.
    async fn connect(
        self: Arc<Self>,
        permit: Permit,
        open: impl Future<Output = Result<Connection>>,
        caller: oneshot::Sender<Result<(Permit, Connection)>>,
    ) {
        let opened = open.await;
        self.record_attempt(opened.as_ref().err());
        if let Ok(connection) = &opened {
            *locked(&self.broker.uses_zookeeper) = Some(connection.uses_zookeeper());
        }
        let handed_over = caller.send(opened.map(|connection| (permit, connection)));
        if let Err(Ok((_permit, connection))) = handed_over {
            locked(&self.idle).push(connection);
        }
    }

    /// Keeps `permit` until the broker is done with the request.
    async fn exchange<R: Request>(
        self: Arc<Self>,
        permit: Permit,
        mut connection: Connection,
        request: R,
        since: MinVersion,
        caller: oneshot::Sender<Result<R::Response>>,
    ) {
        let reply = connection.call_since(&request, since).await;
        locked(&self.round_trips).insert(permit.dependency, permit.waited());
        let may_still_run = matches!(reply, Err(Error::Unreachable { .. }))
            && permit.dependency.can_hold_a_handler()
            && permit.waited() >= MAY_BE_IDLE_CLOSE;
        if matches!(reply, Ok(_) | Err(Error::Unsupported { .. })) {
            locked(&self.idle).push(connection);
        } else {
            drop(connection);
        }
        let _ = caller.send(reply);
        if may_still_run {
            tokio::select! {
                biased;
                () = permit.ended() => {}
                () = self.stops_listening() => {}
                () = sleep(PEER_RETRY), if !self.is_local => {}
            }
        }
    }

    /// A process that has ended holds no request.
    async fn stops_listening(&self) {
        loop {
            let dial = TcpStream::connect((&*self.address.host, self.address.port));
            if matches!(timeout(DEADLINE, dial).await, Ok(Err(_))) {
                return;
            }
            sleep(RESTART_CHECK).await;
        }
    }

    fn unanswered(&self, pending: Pending) -> Error {
        match pending.request {
            Some(request) if pending.dependency != Dependency::Memory => Error::Blocked {
                broker: self.address.clone(),
                request: format!("{request:?}"),
                dependency: pending.dependency,
            },
            _ => self.address.unreachable("timed out"),
        }
    }

    pub(super) fn round_trip(&self, dependency: Dependency) -> Option<Duration> {
        locked(&self.round_trips).get(&dependency).copied()
    }

    pub(super) fn close_stale(&self) {
        locked(&self.idle).retain_mut(Connection::is_usable);
    }

    /// Until the next attempt is due, calls fail at once with the last attempt's error.
    fn check_backoff(&self) -> Result<()> {
        match &*locked(&self.failure) {
            Some(failure) if Instant::now() < failure.retry_at => Err(failure.error.clone()),
            _ => Ok(()),
        }
    }

    fn record_attempt(&self, error: Option<&Error>) {
        let mut failure = locked(&self.failure);
        *failure = error.map(|error| {
            // A refused login costs the broker work and a log line. A refused connection is free.
            let longest = if matches!(error, Error::Rejected { .. }) { 30 } else { 4 };
            let fresh = Backoff::new(FIRST_DELAY, Duration::from_secs(longest));
            let repeated = failure.as_ref().filter(|last| last.error == *error);
            let mut backoff = repeated.map_or(fresh, |last| last.backoff);
            let retry_at = Instant::now() + backoff.next_delay();
            ConnectFailure { error: error.clone(), retry_at, backoff }
        });
    }
}
