//! The JMX source: one session, and a feed for each wanted series.

mod access;
mod feed;
mod glance;
mod harvest;
mod identity;
mod link;
mod pass;
mod reader;
mod take;
mod tap;

use std::{
    io::ErrorKind,
    net::TcpStream,
    time::{Duration, Instant},
};

pub use access::Access;
use brokerguard_jmx::{Error, Failure, Port, Session};
use feed::Feeds;
pub use glance::Glance;
pub(super) use harvest::Request;
use harvest::{Field, Harvest};
pub(crate) use identity::RUNNING;
use link::Link;
pub(super) use reader::Loss;
use reader::Troubled;

use super::{catalog::Catalog, sight::NO_CREDENTIALS};
use crate::{
    config,
    model::{Certificate, Node, Sight},
    series::Timestamp,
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
        request.steady().for_each(|entry| feed::watch(&mut self.feeds, entry));
        let mut harvest = Harvest::new(request.allowance);
        let outcome = self.link(request.at).and_then(|mut link| {
            let warning = link.identify(node).map_err(|error| self.explain(&error))?;
            harvest.warnings.extend(warning.map(String::from));
            self.work(link, request, node, |field| harvest.gather(field))
        });
        (harvest, outcome.err().unwrap_or_default())
    }

    /// Ends the round's harvest, once the listener's readings have been added to it.
    pub(super) fn fill_in(
        &mut self,
        request: &Request,
        node: &Node,
        harvest: &mut Harvest,
    ) -> Result<(), Sight> {
        let link = self.link.take();
        link.map_or(Ok(()), |link| self.work(link, request, node, |field| harvest.fill_in(field)))
    }

    /// The link is kept only if nothing fails.
    fn work(
        &mut self,
        mut link: Link,
        request: &Request,
        node: &Node,
        work: impl FnOnce(Field) -> Result<(), Error>,
    ) -> Result<(), Sight> {
        let (feeds, troubled) = (&mut self.feeds, &mut self.troubled);
        let outcome = work(Field { link: &mut link, feeds, troubled, request, node });
        self.link = outcome.is_ok().then_some(link);
        outcome.map_err(|error| self.explain(&error))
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
}
