//! A short JMX session, for a command that needs a few current values.

use std::collections::BTreeSet;

use brokerguard_jmx::{Error, ObjectName, Session, Value};

use super::{
    JmxAccess, UnreadableCause, access,
    identity::{self, Jvm},
};
use crate::{
    config,
    kafka::ZooKeeperSession,
    model::{Certificate, Node, SourceHealth},
    series::Timestamp,
};

pub struct OneShotSession<'a> {
    pub node: Node,
    pub certificates: Vec<Certificate>,
    pub session: Session,
    config: &'a config::Jmx,
}

impl<'a> OneShotSession<'a> {
    pub fn open(config: &'a config::Jmx, now: Timestamp) -> Result<Self, SourceHealth> {
        let unreadable = |error| UnreadableCause::Credentials.with_reason(error);
        let (mut session, certificates) = JmxAccess::load(config).map_err(unreadable)?.open(now)?;
        let node =
            identify(&mut session).map_err(|error| access::explain(&error, config, false))?;
        Ok(Self { node, certificates, session, config })
    }

    /// `pattern` must be well formed.
    pub fn beans(&mut self, pattern: &str) -> Result<BTreeSet<ObjectName>, SourceHealth> {
        let output = self.session.query(&identity::name(pattern)).map(BTreeSet::from_iter);
        output.map_err(|error| access::explain(&error, self.config, false))
    }

    /// The state is unknown on a node that has no ZooKeeper session.
    pub fn zookeeper_session(&mut self) -> Result<ZooKeeperSession, SourceHealth> {
        let state = self.value(identity::ZOOKEEPER, "Value")?;
        Ok(match state.as_text() {
            Some("CONNECTED") => ZooKeeperSession::Connected,
            Some(_) => ZooKeeperSession::Lost,
            None => ZooKeeperSession::Unknown,
        })
    }

    /// Returns null if the attribute cannot be read. `bean` must be a well-formed name.
    pub fn value(&mut self, bean: &str, attribute: &str) -> Result<Value, SourceHealth> {
        identity::read(&mut self.session, &identity::name(bean), attribute)
            .map_err(|error| access::explain(&error, self.config, false))
    }
}

fn identify(session: &mut Session) -> Result<Node, Error> {
    let mut beans = BTreeSet::new();
    let mut node = Node::default();
    for pattern in identity::patterns() {
        beans.extend(session.query(&pattern)?);
    }
    Jvm::inspect(session)?.identify(session, &beans, &mut node)?;
    Ok(node)
}
