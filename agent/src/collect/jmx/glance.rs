//! A short session of its own, for a command that needs a few values as they are now.

use std::collections::BTreeSet;

use brokerguard_jmx::{Error, ObjectName, Session, Value};

use super::{
    Access, NO_CREDENTIALS, access,
    identity::{self, Jvm},
};
use crate::{
    config,
    model::{Certificate, Node, Sight},
    series::Timestamp,
};

pub struct Glance<'a> {
    pub node: Node,
    pub certificates: Vec<Certificate>,
    pub session: Session,
    config: &'a config::Jmx,
}

impl<'a> Glance<'a> {
    pub fn open(config: &'a config::Jmx, now: Timestamp) -> Result<Self, Sight> {
        let access = Access::load(config).map_err(|invalid| Sight::Blind {
            cause: NO_CREDENTIALS.into(),
            reason: invalid.to_string(),
        })?;
        let (mut session, certificates) = access.open(config, now)?;
        let node =
            identify(&mut session).map_err(|error| access::explain(&error, config, false))?;
        Ok(Self { node, certificates, session, config })
    }

    /// `pattern` must be well formed.
    pub fn beans(&mut self, pattern: &str) -> Result<BTreeSet<ObjectName>, Sight> {
        let found = self.session.query(&identity::name(pattern)).map(BTreeSet::from_iter);
        found.map_err(|error| access::explain(&error, self.config, false))
    }

    /// Null for whatever cannot be had. `bean` must be a well-formed name.
    pub fn value(&mut self, bean: &str, attribute: &str) -> Result<Value, Sight> {
        identity::read(&mut self.session, &identity::name(bean), attribute)
            .map_err(|error| access::explain(&error, self.config, false))
    }
}

fn identify(session: &mut Session) -> Result<Node, Error> {
    let (mut beans, mut node) = (BTreeSet::<ObjectName>::new(), Node::default());
    for pattern in identity::patterns() {
        beans.extend(session.query(&pattern)?);
    }
    Jvm::meet(session)?.identify(session, &beans, &mut node)?;
    Ok(node)
}
