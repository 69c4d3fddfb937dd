//! A logged-in session.

use std::time::Duration;

use crate::{
    Authentication, DecodeError, Error, ObjectName, Options,
    link::{Endpoint, Link},
    login,
    wire::{ObjectId, Reply, call::Call},
};

const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// The JVM ends a session after 120 s without a call. After any [`Error`], connect anew.
///
/// A session outlives its socket: one that fell out of step is replaced without a new login.
/// No distributed-GC lease is taken, since a lapsed lease closes even a busy session.
pub struct Session {
    pub(crate) connector: Endpoint,
    pub(crate) object: ObjectId,
    /// Held only while it is in step, with no reply outstanding.
    pub(crate) link: Option<Link>,
    authentication: Authentication,
    server_certificate: Option<Vec<u8>>,
}

impl Session {
    pub fn connect(options: &Options) -> Result<Self, Error> {
        let (connector, link, object) = login::log_in(options)?;
        let mut session = Self {
            connector,
            object,
            authentication: Authentication {
                certificate: link.asked_for_certificate,
                password: false,
            },
            server_certificate: link.peer_certificate(),
            link: Some(link),
        };
        // The id reads "rmi://host user number", and its user is empty if none was checked.
        let id = session.call(&Call::get_connection_id(), Reply::value)?;
        session.authentication.password =
            id.as_text().and_then(|id| id.split(' ').nth(1)).is_some_and(|user| !user.is_empty());
        Ok(session)
    }

    pub fn authentication(&self) -> Authentication {
        self.authentication
    }

    /// The port that the registry named.
    pub fn connector_port(&self) -> u16 {
        self.connector.address.port()
    }

    /// The connector's certificate, in DER.
    pub fn server_certificate(&self) -> Option<&[u8]> {
        self.server_certificate.as_deref()
    }

    /// A pattern makes the JVM scan a whole domain. To follow one, use a [`crate::Directory`].
    pub fn query(&mut self, pattern: &ObjectName) -> Result<Vec<ObjectName>, Error> {
        self.call(&Call::query_names(pattern), Reply::names)
    }

    pub(crate) fn call<T>(
        &mut self,
        call: &Call,
        interpret: fn(&Reply) -> Result<T, DecodeError>,
    ) -> Result<T, Error> {
        let mut link = self.take_link()?;
        let reply = link.allow(self.connector.timeout).call(&self.object, call);
        let reply = reply.map_err(|failure| self.connector.error(failure))?;
        self.link = Some(link);
        interpret(&reply).map_err(|error| self.connector.error(error))
    }

    pub(crate) fn take_link(&mut self) -> Result<Link, Error> {
        self.link.take().map_or_else(|| self.connector.dial(), Ok)
    }
}

impl Drop for Session {
    /// An abandoned session would hold a thread in the JVM for two minutes.
    fn drop(&mut self) {
        self.connector.timeout = CLOSE_TIMEOUT;
        if let Ok(mut link) = self.take_link() {
            let sent = link.allow(CLOSE_TIMEOUT).send_call(&self.object, &Call::close());
            let _ = sent.and_then(|()| link.skip_byte());
        }
    }
}
