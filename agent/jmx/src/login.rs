//! Looks up the connector in the registry, and logs in to it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rustls::ClientConfig;

use crate::{
    Error, Failure, Port,
    connection::{Connection, Endpoint},
    wire::{ObjectId, Stub, call, call::Call},
};

pub struct Options {
    /// The registry's address. Anything but loopback is refused.
    pub address: SocketAddr,
    /// Decides whether the connector must be TLS. What the JVM advertises never does.
    pub tls: Option<Arc<ClientConfig>>,
    /// They are sent only if `tls` is set.
    pub credentials: Option<Credentials>,
    /// The time allowed to open a socket, and for each reply.
    pub timeout: Duration,
}

pub struct Credentials {
    pub username: String,
    pub password: String,
}

/// What the JVM really checked, which may be less than the client offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Authentication {
    pub certificate: bool,
    pub password: bool,
}

pub(crate) fn log_in(options: &Options) -> Result<(Endpoint, Connection, ObjectId), Error> {
    let registry = Endpoint {
        port: Port::Registry,
        address: options.address,
        tls: options.tls.clone(),
        timeout: options.timeout,
        deadline: None,
    };
    let server = look_up(&registry)?;
    let address = SocketAddr::new(options.address.ip(), server.port);
    let connector = Endpoint { port: Port::Connector, address, ..registry };
    match (server.tls, &connector.tls) {
        (true, None) => return Err(connector.error(Failure::WantsTls)),
        (false, Some(_)) => return Err(connector.error(Failure::NoTls)),
        _ => {}
    }
    let mut connection = connector.dial()?;
    let credentials = if connector.tls.is_some() { options.credentials.as_ref() } else { None };
    let call = Call::new_client(credentials.map(|login| [&*login.username, &*login.password]));
    match connection.timeout(options.timeout).fetch_stub(&server.object, &call) {
        Ok(session) => Ok((connector, connection, session.object)),
        Err(Failure::Java(thrown)) if thrown.class == "java.lang.SecurityException" => {
            Err(connector.error(Failure::Login(thrown.message)))
        }
        Err(failure) => Err(connector.error(failure)),
    }
}

/// A TLS connector often has a plaintext registry, so that is tried second. The lookup holds no
/// secret, and the connector that it names is verified all the same.
fn look_up(registry: &Endpoint) -> Result<Stub, Error> {
    let mut dialled = registry.dial();
    if let Err(Error { failure, .. }) = &dialled
        && matches!(failure, Failure::Closed | Failure::Tls(rustls::Error::InvalidMessage(_)))
    {
        dialled = Endpoint { tls: None, ..registry.clone() }.dial();
        // A JVM that was stopping is gone by now. A server that closes the connection twice, as
        // Kafka's listeners do, is alive and is not JMX.
        if let Err(Error { failure: Failure::Closed | Failure::WantsTls, .. }) = dialled {
            return Err(registry.error(Failure::NotJmx));
        }
    }
    let lookup = Call::lookup_connector();
    let stub = dialled?.timeout(registry.timeout).fetch_stub(&call::REGISTRY, &lookup);
    stub.map_err(|failure| registry.error(failure))
}
