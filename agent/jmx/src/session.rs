//! A logged-in session.

use std::time::{Duration, Instant};

use crate::{
    Authentication, DecodeError, Error, ObjectName, Options,
    connection::{Connection, Endpoint},
    login,
    wire::{ObjectId, Reply, call::Call},
};

const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// The JVM ends a session after 120 s without a call. After any [`Error`], connect again.
///
/// A session outlives its socket: a socket in an unknown state is replaced without a new login. No
/// distributed-GC lease is taken, since an expired lease closes even a busy session.
pub struct Session {
    pub(crate) connector: Endpoint,
    pub(crate) object: ObjectId,
    /// It is kept only while no reply is outstanding on it.
    pub(crate) connection: Option<Connection>,
    authentication: Authentication,
    server_certificate: Option<Vec<u8>>,
}

impl Session {
    pub fn connect(options: &Options) -> Result<Self, Error> {
        let (connector, connection, object) = login::log_in(options)?;
        let certificate = connection.asked_for_certificate;
        let authentication = Authentication { certificate, password: false };
        let server_certificate = connection.peer_certificate();
        let connection = Some(connection);
        let mut session =
            Self { connector, object, connection, authentication, server_certificate };
        // The id reads "rmi://host user number", and its user is empty if none was checked.
        let id = session.call(&Call::get_connection_id(), Reply::value)?;
        session.authentication.password =
            id.as_text().and_then(|id| id.split(' ').nth(1)).is_some_and(|user| !user.is_empty());
        Ok(session)
    }

    /// No later call waits past `deadline`, whatever the timeout allows.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.connector.deadline = Some(deadline);
    }

    pub fn is_out_of_time(&self) -> bool {
        self.connector.is_out_of_time()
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
        let mut connection = self.take_connection()?;
        let reply = connection.timeout(self.connector.time_left()).call(&self.object, call);
        let reply = reply.map_err(|failure| self.connector.error(failure))?;
        self.connection = Some(connection);
        interpret(&reply).map_err(|error| self.connector.error(error))
    }

    pub(crate) fn take_connection(&mut self) -> Result<Connection, Error> {
        self.connection.take().map_or_else(|| self.connector.dial(), Ok)
    }
}

impl Drop for Session {
    /// An abandoned session would hold a thread in the JVM for two minutes.
    fn drop(&mut self) {
        self.connector.timeout = CLOSE_TIMEOUT;
        self.connector.deadline = None;
        if let Ok(mut connection) = self.take_connection() {
            let sent = connection.timeout(CLOSE_TIMEOUT).send_call(&self.object, &Call::close());
            let _ = sent.and_then(|()| connection.skip_byte());
        }
    }
}
