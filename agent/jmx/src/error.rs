//! Why a session could not be opened or was lost.

use std::{fmt, io, net::SocketAddr};

use crate::wire::DecodeError;

#[derive(Debug, thiserror::Error)]
#[error("{port} port {address}: {failure}")]
pub struct Error {
    pub port: Port,
    pub address: SocketAddr,
    pub failure: Failure,
}

/// A JVM serves JMX on two ports, which may be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// `com.sun.management.jmxremote.port`, which only tells where the connector is.
    Registry,
    /// `com.sun.management.jmxremote.rmi.port`; random unless that is set.
    Connector,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Registry => "registry",
            Self::Connector => "connector",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it is not a loopback address")]
    NotLoopback,
    #[error("connection refused")]
    Refused,
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(io::Error),
    #[error("it is not a JMX port")]
    NotJmx,
    #[error("it requires TLS")]
    WantsTls,
    #[error("it is plaintext, not TLS")]
    NoTls,
    /// Includes a server certificate that failed verification.
    #[error("TLS failed: {0}")]
    Tls(rustls::Error),
    /// The server asked for a client certificate, and then closed the connection.
    #[error("it did not accept the agent's client certificate")]
    ClientCertificate,
    #[error("login refused: {0}")]
    Login(String),
    #[error("the JVM threw {0}")]
    Java(JavaException),
    #[error("its reply cannot be read: {0}")]
    Decode(DecodeError),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            return Self::Tls(tls.clone());
        }
        match error.kind() {
            ConnectionRefused => Self::Refused,
            TimedOut | WouldBlock => Self::TimedOut,
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Io(error) => error.into(),
            malformed => Self::Decode(malformed),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{class}: {message}")]
pub struct JavaException {
    pub class: String,
    /// The message of the innermost cause that has one.
    pub message: String,
}
