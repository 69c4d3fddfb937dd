//! The JMX source: one connection, and a binding for each wanted series.

mod access;
mod batch_reader;
mod bean_reader;
mod binding;
mod connection;
mod conversion;
mod exporter;
mod identity;
mod idle_topics;
mod narrowing;
mod one_shot;
mod pending;
mod scrape;
mod series_read;

use std::{
    io::ErrorKind,
    net::TcpStream,
    time::{Duration, Instant},
};

pub use access::JmxAccess;
use batch_reader::BatchReader;
pub(super) use batch_reader::DropReason;
use binding::{Bindings, SeriesBinding};
use brokerguard_jmx::{Error, Failure, Port};
use connection::Connection;
use exporter::{ExporterBeans, Names};
pub(crate) use identity::RUNNING;
pub use one_shot::OneShotSession;
use pending::PendingConnection;
use scrape::Scrape;

use super::{Round, catalog::Catalog, host::AnswerTimer, source_health::UnreadableCause};
use crate::{
    backoff::Backoff,
    config,
    model::{Certificate, SourceHealth},
    series::Timestamp,
};

/// A refused login costs the broker a handshake and may lock an account, so it is tried less often.
const LOGIN_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// Opening a key store costs as much as a round.
const RENEWAL_CHECK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct JmxSource {
    config: config::Jmx,
    connection: Option<Connection>,
    pending: Option<PendingConnection>,
    failed_login: Option<FailedLogin>,
    jvm_started_at: Option<f64>,
    bindings: Bindings,
    reader: BatchReader,
    /// Present while `/metrics` has jmx_exporter's names.
    exporter: Option<config::Prometheus>,
    /// The series of beans that policies read by jmx_exporter's names.
    named: Names,
    /// These are from the last session. They stay known while the broker is down.
    pub certificates: Vec<Certificate>,
    next_renewal_check: Timestamp,
}

/// The totals of all requests of one type that the broker has completed.
#[derive(Clone, Copy)]
pub(super) struct RequestTotals {
    pub count: f64,
    pub seconds: f64,
}

struct FailedLogin {
    health: SourceHealth,
    backoff: Backoff,
    retry_at: Instant,
}

impl JmxSource {
    pub(super) fn new(config: config::Jmx) -> Self {
        Self { config, ..Self::default() }
    }

    pub(super) fn reconfigure(&mut self, config: &config::Jmx) {
        if self.config != *config {
            self.config = config.clone();
            self.connection = None;
            self.pending = None;
        }
        self.failed_login = None;
        self.next_renewal_check = Timestamp::default();
    }

    /// Counters go on across a change of settings, unless their own definition changed.
    pub(super) fn keep_bindings_of(&mut self, catalog: &Catalog) {
        self.bindings.retain(|name, binding| catalog.get(name) == Some(&binding.entry));
    }

    /// What was read before a failure stays in `round`.
    pub(super) fn scrape(&mut self, round: &mut Round) -> Result<(), SourceHealth> {
        self.bindings.retain(|name, _| round.wanted.contains(name));
        for entry in scrape::regular_entries(round) {
            let name = entry.metric.name.clone();
            self.bindings.entry(name).or_insert_with(|| SeriesBinding::new(entry, round.wanted));
        }
        for binding in self.bindings.values_mut().filter(|binding| binding.entry.on_request) {
            binding.follow_requests(round.wanted);
        }
        self.reader.start_round(round.deadlines.allowance);
        let timer = self.connection.is_some().then(AnswerTimer::start);
        let connection = self.reuse_or_connect(round);
        if let Some(timer) = timer {
            timer.stop(round);
        }
        self.run(connection?, round, |scrape| scrape.read_wanted())
    }

    /// Call it after the listener's readings have been added to `round`.
    pub(super) fn scrape_fallbacks(&mut self, round: &mut Round) -> Result<(), SourceHealth> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        connection.session.set_deadline(round.deadlines.end);
        self.run(connection, round, |scrape| scrape.read_fallbacks())
    }

    /// `request` is a type of request, as Kafka names it.
    pub(super) fn request_totals(&mut self, request: &str) -> Option<RequestTotals> {
        let session = &mut self.connection.as_mut()?.session;
        let bean = format!("kafka.network:type=RequestMetrics,name=TotalTimeMs,request={request}");
        let bean = bean.parse().ok()?;
        let mut number = |attribute| identity::read(session, &bean, attribute).ok()?.as_number();
        let count = number("Count")?;
        let mean_millis = number("Mean")?;
        Some(RequestTotals { count, seconds: count * mean_millis / 1e3 })
    }

    /// The connection is kept only if nothing fails.
    fn run(
        &mut self,
        mut connection: Connection,
        round: &mut Round,
        step: fn(Scrape) -> Result<(), Error>,
    ) -> Result<(), SourceHealth> {
        let Self { bindings, reader, .. } = self;
        let missing = Default::default();
        let scrape = Scrape { connection: &mut connection, bindings, reader, round, missing };
        if let Err(error) = step(scrape) {
            return Err(self.give_up(connection, &error));
        }
        self.connection = Some(connection);
        Ok(())
    }

    fn give_up(&self, connection: Connection, error: &Error) -> SourceHealth {
        pending::close(connection);
        access::explain(error, &self.config, false)
    }

    /// Returns a working connection, with the bindings up to date.
    fn reuse_or_connect(&mut self, round: &Round) -> Result<Connection, SourceHealth> {
        let deadline = round.deadlines.jmx;
        if self.certificate_was_renewed(round.at) {
            self.connection = None;
        }
        if let Some(mut connection) = self.connection.take() {
            connection.session.set_deadline(deadline);
            connection.select_named(&self.named);
            match connection.refresh(&mut self.bindings) {
                Ok(()) => return Ok(connection),
                Err(error) if matches!(error.failure, Failure::TimedOut) => {
                    return Err(self.give_up(connection, &error));
                }
                // The JVM may only have restarted, so a new connection decides its health.
                Err(_) => pending::close(connection),
            }
        }
        let mut connection = self.connect(round.at, deadline)?;
        connection.session.set_deadline(deadline);
        if self.jvm_started_at != connection.jvm.started_at {
            self.jvm_started_at = connection.jvm.started_at;
            for binding in self.bindings.values_mut() {
                binding.reset();
            }
        }
        // Other series may be wanted now than when the connection began to open.
        connection.select_named(&self.named);
        match connection.list_beans(&mut self.bindings) {
            Ok(()) => Ok(connection),
            Err(error) => Err(self.give_up(connection, &error)),
        }
    }

    /// A session outlives the certificate that opened it, so only a new one proves the renewal.
    fn certificate_was_renewed(&mut self, now: Timestamp) -> bool {
        let expiring = self.certificates.iter().any(|each| each.needs_renewal(now));
        if !expiring || now < self.next_renewal_check {
            return false;
        }
        self.next_renewal_check = now + RENEWAL_CHECK;
        JmxAccess::load(&self.config)
            .is_ok_and(|access| self.certificates.iter().any(|used| access.replaces(used)))
    }

    fn load_access(&self) -> Result<JmxAccess, SourceHealth> {
        if let Some(failed) = self.failed_login.as_ref().filter(|it| Instant::now() < it.retry_at) {
            return Err(failed.health.clone());
        }
        JmxAccess::load(&self.config)
            .map_err(|error| UnreadableCause::Credentials.with_reason(error))
    }

    /// A connection that is not open by `deadline` goes on opening, and a later round takes it.
    fn connect(&mut self, now: Timestamp, deadline: Instant) -> Result<Connection, SourceHealth> {
        let pending = match self.pending.take() {
            Some(pending) => pending,
            None => {
                let access =
                    self.load_access().map_err(|health| self.check_port(health, deadline))?;
                let exporter = self.exporter.as_ref().map(|it| ExporterBeans::new(it.partitions));
                let patterns = connection::patterns(
                    &self.bindings,
                    exporter.as_ref(),
                    &ExporterBeans::named(&self.named),
                );
                PendingConnection::start(access, patterns, exporter, now)
            }
        };
        let Some(opened) = pending.wait(deadline) else {
            return Err(self.pending.insert(pending).health(&self.config));
        };
        let mut backoff = self.failed_login.take().map_or(LOGIN_BACKOFF, |last| last.backoff);
        if let Err(health @ SourceHealth::Unreadable { .. }) = &opened {
            let retry_at = Instant::now() + backoff.next_delay();
            self.failed_login = Some(FailedLogin { health: health.clone(), backoff, retry_at });
        }
        let (connection, certificates) = opened?;
        self.certificates = certificates;
        Ok(connection)
    }

    /// While the agent cannot log in, a closed port still shows that the broker is down.
    fn check_port(&mut self, health: SourceHealth, deadline: Instant) -> SourceHealth {
        let address = self.config.address;
        let timeout = self.config.timeout.min(deadline.saturating_duration_since(Instant::now()));
        match TcpStream::connect_timeout(&address, timeout) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                self.failed_login = None;
                let error = Error { port: Port::Registry, address, failure: error.into() };
                access::explain(&error, &self.config, false)
            }
            _ => health,
        }
    }
}
