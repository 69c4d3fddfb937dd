//! Why a `client.properties` cannot be used. No message quotes a secret.

use std::{io, path::PathBuf};

use super::jaas::JaasError;
use crate::{files::config_providers::ProviderError, kafka, model::text::printable, tls};

const MECHANISMS: &str = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";
const QUOTES: &str = " (in a properties file, put no quotes around a value)";

pub(super) type Result<T> = std::result::Result<T, PropertiesError>;

#[derive(Debug, thiserror::Error)]
pub(in crate::kafka) enum PropertiesError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// `origin` names the file and the key.
    #[error("{origin}: {reason}{}", if *is_quoted { QUOTES } else { "" })]
    Value { origin: String, reason: ValueError, is_quoted: bool },
    #[error(transparent)]
    Store(#[from] tls::Error),
}

#[derive(Debug, thiserror::Error)]
pub(in crate::kafka) enum ValueError {
    #[error(transparent)]
    Provider(ProviderError),
    #[error(transparent)]
    Jaas(JaasError),
    #[error(transparent)]
    Tls(rustls::Error),
    #[error("{0} is unknown; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no comment")]
    UnknownProtocol(String),
    #[error("set this key or {0}, not both")]
    Conflict(String),
    #[error(
        "it is not set, and Kafka's default, Kerberos (GSSAPI), is not supported; {MECHANISMS}"
    )]
    NoMechanism,
    #[error("Kerberos (GSSAPI) is not supported; {MECHANISMS}")]
    Kerberos,
    #[error("{0} is not supported; {MECHANISMS}")]
    UnknownMechanism(String),
    #[error("it is not set, and the agent reads no JAAS file; put the login module in this key")]
    NoJaas,
    #[error("it needs {0}=\"...\"")]
    MissingOption(&'static str),
    #[error("it needs {option}=\"...\", or set {key}; signed assertions are not supported")]
    MissingCredential { key: &'static str, option: &'static str },
    #[error(
        "OAUTHBEARER needs a token, and Java handlers are not supported; set this key to a URL"
    )]
    NoTokenUrl,
    #[error("it must be an https:, http: or absolute file: URL")]
    InvalidUrl,
    #[error("it must be true or false")]
    NotBoolean,
}

impl From<PropertiesError> for kafka::Error {
    fn from(error: PropertiesError) -> Self {
        Self::Config(printable(&error.to_string()).into())
    }
}
