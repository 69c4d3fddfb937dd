//! Why a listener that answers cannot be used. Each message gives the cause and then the fix.

use std::io;

use rustls::{AlertDescription, CertificateError};

use super::{
    error::quote,
    sasl::{KerberosError, TokenError},
};
use crate::tls;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("this is a controller's listener; set kafka.bootstrap to a listener of a broker")]
    ControllerListener,
    #[error(
        "it does not answer in plaintext Kafka; if the listener uses TLS, set security.protocol to SSL or SASL_SSL in kafka.properties_file"
    )]
    NotPlaintext,
    #[error(
        "it closes the connection during TLS; if it is plaintext, set security.protocol to PLAINTEXT or SASL_PLAINTEXT, and if not, check ssl.keystore.location"
    )]
    ClosedDuringTls,
    #[error(
        "its certificate has another name; for this host's broker, set kafka.server_name to that name; to skip the check, leave ssl.endpoint.identification.algorithm empty"
    )]
    WrongName,
    #[error("its certificate has expired; renew it")]
    Expired,
    #[error("its certificate is not trusted; add its authority to ssl.truststore.location")]
    Untrusted,
    #[error("it requires a client certificate that it trusts; set ssl.keystore.location to one")]
    ClientCertificate,
    /// Any other failure of TLS, with its explanation.
    #[error("{0}")]
    Tls(String),
    #[error(
        "it requires a login; set security.protocol to SASL_PLAINTEXT or SASL_SSL in kafka.properties_file"
    )]
    LoginRequired,
    #[error("the listener takes no login; set security.protocol to PLAINTEXT or SSL")]
    LoginNotOffered,
    #[error("it does not offer {mechanism}; set sasl.mechanism to {offered}")]
    Mechanism { mechanism: &'static str, offered: String },
    #[error("it refuses the login ({0}); check sasl.jaas.config")]
    Login(String),
    #[error("its SCRAM challenge is invalid; check that it is your broker")]
    ScramChallenge,
    #[error("it asks for SCRAM iterations outside 4096 to 16384; check that it is your broker")]
    ScramIterations,
    #[error("it cannot prove that it knows the password; check that it is your broker")]
    ScramProof,
    #[error(
        "it needs a token, and {host} gave none ({cause}); check sasl.oauthbearer.token.endpoint.url and the client credentials"
    )]
    NoToken { host: String, cause: TokenError },
    #[error("it refuses the token ({0}); check the token's expiry, scope and audience")]
    Token(String),
    #[error("it needs a Kerberos ticket, but {0}")]
    NoTicket(KerberosError),
    /// Kafka gives no reason. This holds the service principal.
    #[error(
        "it refuses the Kerberos ticket for {0}; check that this is the principal in its keytab (kafka.server_name sets the host), that its key is current, and its clock for skew"
    )]
    Ticket(String),
    #[error(
        "it closes the connection on the Kerberos ticket; check the clock skew between it and the KDC"
    )]
    ClosedOnTicket,
    #[error("the Kerberos exchange with it fails ({0}); see the broker's log")]
    Gssapi(String),
}

impl Rejection {
    pub(super) fn from_tls(error: &io::Error) -> Self {
        use {AlertDescription::*, CertificateError::*, rustls::Error::*};
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(NotValidForName)) => Self::WrongName,
            Some(InvalidCertificate(Expired | ExpiredContext { .. })) => Self::Expired,
            Some(InvalidCertificate(UnknownIssuer | BadSignature)) => Self::Untrusted,
            Some(AlertReceived(
                BadCertificate | CertificateRequired | CertificateUnknown | CertificateExpired
                | UnknownCA,
            )) => Self::ClientCertificate,
            Some(other) => Self::Tls(tls::explain_unsupported(other).unwrap_or_else(|| {
                format!("TLS failed ({}); check the ssl.* settings", quote(&other.to_string()))
            })),
            None => Self::ClosedDuringTls,
        }
    }
}
