//! From the registry to a logged-in session.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rustls::ClientConfig;

use crate::{
    Error, Failure, Port,
    link::{Endpoint, Link},
    wire::{ObjectId, Stub, call, call::Call},
};

pub struct Options {
    /// The registry's address. Anything but loopback is refused.
    pub address: SocketAddr,
    /// Decides whether the connector must be TLS. What the JVM advertises never does.
    pub tls: Option<Arc<ClientConfig>>,
    /// Withheld unless `tls` is set.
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

pub(crate) fn log_in(options: &Options) -> Result<(Endpoint, Link, ObjectId), Error> {
    let registry = Endpoint {
        port: Port::Registry,
        address: options.address,
        tls: options.tls.clone(),
        timeout: options.timeout,
    };
    let server = look_up(&registry)?;
    let address = SocketAddr::new(options.address.ip(), server.port);
    let connector = Endpoint { port: Port::Connector, address, ..registry };
    match (server.tls, &connector.tls) {
        (true, None) => return Err(connector.error(Failure::WantsTls)),
        (false, Some(_)) => return Err(connector.error(Failure::NoTls)),
        _ => {}
    }
    let mut link = connector.dial()?;
    let credentials = options.credentials.as_ref().filter(|_| connector.tls.is_some());
    let call = Call::new_client(credentials.map(|login| [&*login.username, &*login.password]));
    match fetch_stub(link.allow(options.timeout), &server.object, &call) {
        Ok(session) => Ok((connector, link, session.object)),
        Err(Failure::Java(thrown)) if thrown.class == "java.lang.SecurityException" => {
            Err(connector.error(Failure::Login(thrown.message)))
        }
        Err(failure) => Err(connector.error(failure)),
    }
}

/// A TLS connector often has a plaintext registry, so that is tried second. The lookup holds no
/// secret, and the connector that it names is verified all the same.
fn look_up(registry: &Endpoint) -> Result<Stub, Error> {
    let mut link = match registry.dial() {
        Err(Error {
            failure: Failure::Closed | Failure::Tls(rustls::Error::InvalidMessage(_)),
            ..
        }) => match (Endpoint { tls: None, ..registry.clone() }).dial() {
            // A JVM that was just dying is gone by now. What hangs up twice, as Kafka's own
            // listeners do, is alive and is something else.
            Err(Error { failure: Failure::Closed | Failure::WantsTls, .. }) => {
                Err(registry.error(Failure::NotJmx))
            }
            plain => plain,
        },
        dialled => dialled,
    }?;
    fetch_stub(link.allow(registry.timeout), &call::REGISTRY, &Call::lookup_connector())
        .map_err(|failure| registry.error(failure))
}

fn fetch_stub(link: &mut Link, target: &ObjectId, call: &Call) -> Result<Stub, Failure> {
    let reply = link.call(target, call)?;
    link.send(&reply.acknowledgement())?;
    Ok(reply.stub()?)
}
