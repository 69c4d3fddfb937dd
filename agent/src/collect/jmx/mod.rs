//! The JMX source: one session, and a feed for each wanted series.

mod access;
mod feed;
mod glance;
mod identity;
mod link;
mod reader;
mod take;
mod tap;

use std::{
    collections::BTreeSet,
    io::ErrorKind,
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

pub use access::Access;
use brokerguard_jmx::{Error, Failure, ObjectName, Port, Session};
use feed::{Feed, Feeds};
pub use glance::Glance;
pub(crate) use identity::RUNNING;
use link::Link;
pub(super) use reader::Loss;
use reader::{Reader, Troubled};

use super::{
    Readings, Wanted,
    budget::Cuts,
    catalog::{Catalog, Entry, Source},
    sight::NO_CREDENTIALS,
};
use crate::{
    config,
    model::{Certificate, Node, Sight},
    series::{Reading, Scope, Timestamp},
};

/// A refused login costs the broker a handshake and may lock an account, so it is tried less often.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Jmx {
    config: config::Jmx,
    link: Option<Link>,
    rejection: Option<Rejection>,
    jvm_started_at: Option<f64>,
    feeds: Feeds,
    troubled: Troubled,
    /// Those of the last session. They stay known while the broker is away.
    pub certificates: Vec<Certificate>,
}

struct Rejection {
    sight: Sight,
    backoff: Duration,
    until: Instant,
}

pub(super) struct Request<'a> {
    pub at: Timestamp,
    pub catalog: &'a Catalog,
    pub wanted: &'a Wanted,
    pub allowance: Duration,
}

#[derive(Default)]
pub(super) struct Harvest {
    pub readings: Readings,
    pub cuts: Cuts,
    pub reads: usize,
    pub losses: Vec<Loss>,
    pub warnings: Vec<String>,
}

impl Jmx {
    pub(super) fn new(config: config::Jmx) -> Self {
        Self {
            config,
            link: None,
            rejection: None,
            jvm_started_at: None,
            feeds: Feeds::new(),
            troubled: Troubled::default(),
            certificates: Vec::new(),
        }
    }

    /// Counters go on across a change of settings, unless their own definition changed.
    pub(super) fn reconfigure(&mut self, config: &config::Jmx, catalog: &Catalog) {
        if self.config != *config {
            (self.config, self.link) = (config.clone(), None);
        }
        self.rejection = None;
        self.feeds.retain(|name, feed| catalog.get(name) == Some(&feed.entry));
    }

    /// What was read before a failure is still this round's, and is returned beside it.
    pub(super) fn read(&mut self, request: &Request, node: &mut Node) -> (Harvest, Sight) {
        self.feeds.retain(|name, _| request.wanted.contains(name));
        self.watch(beans_wanted(request).filter(|entry| entry.only_if.is_none()));
        let mut harvest = Harvest::default();
        let outcome = self.link(request.at).and_then(|mut link| {
            let read = self.harvest(&mut link, request, node, &mut harvest);
            self.link = read.is_ok().then_some(link);
            read.map_err(|error| self.explain(&error))
        });
        (harvest, outcome.err().unwrap_or_default())
    }

    fn watch<'a>(&mut self, entries: impl Iterator<Item = &'a Arc<Entry>>) {
        for entry in entries {
            let name = entry.metric.name.clone();
            self.feeds.entry(name).or_insert_with(|| Feed::new(entry.clone()));
        }
    }

    /// A working link whose feeds are up to date.
    fn link(&mut self, now: Timestamp) -> Result<Link, Sight> {
        if let Some(mut link) = self.link.take() {
            match link.follow(&mut self.feeds) {
                Ok(()) => return Ok(link),
                Err(error) if matches!(error.failure, Failure::TimedOut) => {
                    Err(self.explain(&error))?
                }
                // The session may merely have outlived its JVM, so a new one has the last word.
                Err(_) => {}
            }
        }
        let session = self.connect(now)?;
        let link = Link::open(session, &mut self.jvm_started_at, &mut self.feeds);
        link.map_err(|error| self.explain(&error))
    }

    fn connect(&mut self, now: Timestamp) -> Result<Session, Sight> {
        let waiting = self.rejection.as_ref().filter(|rejection| Instant::now() < rejection.until);
        let access = match waiting {
            Some(rejection) => Err(rejection.sight.clone()),
            None => Access::load(&self.config).map_err(|invalid| Sight::Blind {
                cause: NO_CREDENTIALS.into(),
                reason: format!("{}: {}", invalid.key, invalid.message),
            }),
        };
        let opened = access.map_err(|sight| self.unless_closed(sight))?.open(&self.config, now);
        let backoff = self.rejection.take().map_or(Duration::from_secs(1), |last| last.backoff * 2);
        let (session, certificates) = opened.inspect_err(|sight| {
            if matches!(sight, Sight::Blind { .. }) {
                let (sight, backoff) = (sight.clone(), backoff.min(LONGEST_BACKOFF));
                self.rejection =
                    Some(Rejection { sight, backoff, until: Instant::now() + backoff });
            }
        })?;
        self.certificates = certificates;
        Ok(session)
    }

    /// While the agent cannot log in, it can still see the broker die.
    fn unless_closed(&mut self, sight: Sight) -> Sight {
        let address = self.config.address;
        match TcpStream::connect_timeout(&address, self.config.timeout) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                self.rejection = None;
                self.explain(&Error { port: Port::Registry, address, failure: error.into() })
            }
            _ => sight,
        }
    }

    fn explain(&self, error: &Error) -> Sight {
        access::explain(error, &self.config, false)
    }

    fn harvest(
        &mut self,
        link: &mut Link,
        request: &Request,
        node: &mut Node,
        harvest: &mut Harvest,
    ) -> Result<(), Error> {
        harvest.warnings.extend(link.identify(node)?.map(String::from));
        let (gated, mut plain): (Vec<_>, Vec<_>) =
            beans_wanted(request).partition(|entry| entry.only_if.is_some());
        // Health comes first, in case time runs out.
        plain.sort_by_key(|entry| entry.metric.scope);
        let (health, detail) =
            plain.split_at(plain.partition_point(|entry| entry.metric.scope == Scope::Broker));

        let mut reader = Reader::new(request.allowance);
        let mut missing = BTreeSet::new();
        for &entry in health.iter().chain(&gated).chain(detail) {
            if let Some(reading) = closed_gate(entry, &harvest.readings) {
                harvest.readings.extend([reading]);
                continue;
            }
            // A gated series costs nothing, not even a listing, until its gate first opens.
            let name = &entry.metric.name;
            if !self.feeds.contains_key(name) {
                self.watch([entry].into_iter());
                link.follow(&mut self.feeds)?;
            }
            let Some(feed) = self.feeds.get_mut(name) else { continue };
            let counts = harvest.readings.replica_counts();
            if let Some(reading) = feed.kept(request.at, counts) {
                harvest.readings.extend([reading]);
                continue;
            }
            let done = feed.read(node, request.wanted, |requests| {
                reader.read(&mut link.session, &mut self.troubled, name, requests)
            })?;
            feed.keep(&done.reading, request.at, counts);
            harvest.cuts.extend((done.cut > 0).then(|| (name.clone(), done.cut)));
            harvest.readings.extend([done.reading]);
            harvest.losses.extend(done.losses);
            harvest.warnings.extend(done.warning);
            harvest.reads = reader.reads;
            missing.extend(done.missing);
        }
        harvest.warnings.extend(self.troubled.warnings());
        let stopping = node.broker && harvest.readings.value("kafka.broker.state") != Some(RUNNING);
        harvest.warnings.extend(lacks(&missing).filter(|_| link.jvm.settled && !stopping));
        Ok(())
    }
}

fn beans_wanted<'a>(request: &'a Request) -> impl Iterator<Item = &'a Arc<Entry>> {
    let wanted = |entry: &&Arc<Entry>| request.wanted.contains(&entry.metric.name);
    request.catalog.entries().filter(|entry| entry.source == Source::Jmx).filter(wanted)
}

/// The reading of a series whose gate is not open: absent, or unreadable if the gate is.
fn closed_gate(entry: &Entry, readings: &Readings) -> Option<Reading> {
    match readings.all(entry.only_if.as_ref()?) {
        None => Some(Reading::unreadable(&entry.metric)),
        Some(gate) if gate.iter().any(|&(_, value)| value > 0.0) => None,
        Some(_) => Some(Reading::complete(&entry.metric, [])),
    }
}

fn lacks(missing: &BTreeSet<ObjectName>) -> Option<String> {
    let others = match missing.len() {
        1 => String::new(),
        count => format!(" and {} more", count.saturating_sub(1)),
    };
    Some(format!(
        "the node lacks the bean {}{others}, so some series are unreadable; check its metrics.jmx.exclude and metric.reporters",
        missing.first()?.as_str()
    ))
}
