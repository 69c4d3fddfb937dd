//! Opens a connection on its own thread. Logging in and listing the beans take many calls, which
//! need more than one round on a large or overloaded JVM.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::Instant,
};

use brokerguard_jmx::{Error, Failure, ObjectName, Port};

use super::{ExporterBeans, JmxAccess, UnreadableCause, access, connection::Connection};
use crate::{
    config,
    model::{Certificate, SourceHealth},
    series::Timestamp,
};

type OpenResult = Result<(Connection, Vec<Certificate>), SourceHealth>;

pub(super) struct PendingConnection {
    opened: Receiver<OpenResult>,
    logged_in: Arc<AtomicBool>,
}

impl PendingConnection {
    pub(super) fn start(
        access: JmxAccess,
        patterns: Vec<ObjectName>,
        exporter: Option<ExporterBeans>,
        now: Timestamp,
    ) -> Self {
        let (sender, opened) = mpsc::sync_channel(1);
        let logged_in = Arc::new(AtomicBool::new(false));
        let progress = logged_in.clone();
        let open = move || -> OpenResult {
            let (session, certificates) = access.open(now)?;
            progress.store(true, Ordering::Relaxed);
            let explain = |error| access::explain(&error, &access.config, false);
            Ok((Connection::open(session, patterns, exporter).map_err(explain)?, certificates))
        };
        // If the thread cannot start, `wait` finds the channel closed.
        let thread = thread::Builder::new().name("jmx-open".into());
        let _ = thread.spawn(move || sender.send(open()).is_ok());
        Self { opened, logged_in }
    }

    /// Returns `None` if the connection is still opening at `deadline`.
    pub(super) fn wait(&self, deadline: Instant) -> Option<OpenResult> {
        match self.opened.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(opened) => Some(opened),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(UnreadableCause::Threads
                .with_reason("JMX: the agent cannot start a thread; raise its TasksMax"))),
        }
    }

    /// Returns what is known about the JVM while the connection is opening.
    pub(super) fn health(&self, config: &config::Jmx) -> SourceHealth {
        if self.logged_in.load(Ordering::Relaxed) {
            return UnreadableCause::Slow.with_reason(format!(
                "JMX at {} is slow to list its beans; if this continues, check the JVM's garbage collection and CPU",
                config.address
            ));
        }
        let late =
            Error { port: Port::Registry, address: config.address, failure: Failure::TimedOut };
        access::explain(&late, config, false)
    }
}

/// Closing a session is a remote call too, and no round should wait for it.
pub(super) fn close(connection: Connection) {
    let _ = thread::Builder::new().name("jmx-close".into()).spawn(move || drop(connection));
}
