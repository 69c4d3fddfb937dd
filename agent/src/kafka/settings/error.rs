//! Why a `client.properties` cannot be used. No message quotes a secret.

use std::{io, path::PathBuf};

use super::jaas::JaasError;
use crate::{files::config_providers::ProviderError, kafka, model::text::printable, tls};

const MECHANISMS: &str = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI";
const QUOTES: &str = " (in a properties file, put no quotes around a value)";

pub(super) type Result<T> = std::result::Result<T, PropertiesError>;

#[derive(Debug, thiserror::Error)]
pub(in crate::kafka) enum PropertiesError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read the keytab {}: {cause}", path.display())]
    Keytab { path: PathBuf, cause: io::Error },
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
    #[error("it is not set, and Kafka's default, GSSAPI, needs a Krb5LoginModule; {MECHANISMS}")]
    NoMechanism,
    #[error(
        "the agent logs in with a keytab, not with a ticket cache or a password; add useKeyTab=true keyTab=\"...\" principal=\"...\""
    )]
    NoKeytab,
    #[error("{} is not a keytab; export one with kadmin or ktpass", .0.display())]
    NotAKeytab(PathBuf),
    #[error(
        "the keytab {} has no key for the principal {principal} (it has {held}); correct principal or keyTab",
        keytab.display()
    )]
    NotInKeytab { keytab: PathBuf, principal: String, held: String },
    #[error("it is not set; set it to the first part of the broker's principal, usually kafka")]
    NoServiceName,
    #[error("it must be only the first part of the broker's principal, usually kafka")]
    NotAServiceName,
    #[error("it differs from the JAAS option serviceName, which is {0}; remove one of them")]
    TwoServiceNames(String),
    #[error("{0} is not supported; {MECHANISMS}")]
    UnknownMechanism(String),
    #[error("it is not set; put the login module in this key, or set kafka.jaas_file")]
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
