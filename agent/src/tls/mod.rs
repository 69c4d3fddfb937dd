//! Certificates, keys and secrets, in the forms that Kafka operators already have them.

mod chain;
mod encrypted_key;
mod explain;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod jks;
mod names;
mod peek;
mod server;
mod stores;
mod verify;

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use explain::explain_unsupported;
pub use peek::{PeekError, SentChain, peek};
use rustls::{
    ClientConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::{CertifiedKey, SingleCertAndKey},
};
pub use server::server;
pub use stores::Store;
pub use verify::NameCheck;
use x509_parser::certificate::X509Certificate;

use crate::{files, model::Certificate, series::WallTime};

/// Messages use this name for the certificate of the Kafka listener that the agent uses.
pub const LISTENER_CERTIFICATE: &str = "the broker's listener certificate";

/// A password or a token. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Reads a secret. Like Kafka, it drops the spaces and line ends after it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = files::read_text(path).map_err(|error| Error::new(path, error))?;
        Ok(Self::new(text.trim_ascii_end()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub fault: Fault,
}

impl Error {
    fn new(path: &Path, fault: impl Into<Fault>) -> Self {
        Self { path: path.to_owned(), fault: fault.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the password is wrong, or the file is damaged")]
    WrongPassword,
    #[error("it is not a readable PEM, DER, PKCS#12 or JKS file")]
    Malformed,
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no private key")]
    NoKey,
    #[error("its key type is not supported; use RSA of 2048 bits or more, P-256, P-384 or Ed25519")]
    UnsupportedKey,
    #[error("its key does not belong to the certificate")]
    KeyMismatch,
    #[error("its key uses an outdated encryption; convert it with `openssl pkcs8 -topk8`")]
    TraditionalEncryption,
    #[error(
        "only Java can read its keys or its encryption; convert it with `keytool -importkeystore -deststoretype PKCS12`"
    )]
    OnlyForJava,
}

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// `certificates` and `key` may be the same store.
    pub fn new(certificates: &Store, key: &Store) -> Result<Self, Error> {
        let (private, own_chain): (PrivateKeyDer, _) = key.key()?;
        let chain = if own_chain.is_empty() { certificates.certificates()? } else { own_chain };
        let signer = provider().key_provider.load_private_key(private);
        let signer = signer.map_err(|_| key.error(Fault::UnsupportedKey))?;
        // rustls's own check would refuse an X.509 v1 certificate, which Java accepts.
        let certified = chain.first().and_then(|leaf| public_key(leaf));
        if signer.public_key().zip(certified).is_some_and(|(ours, theirs)| *ours != *theirs) {
            return Err(key.error(Fault::KeyMismatch));
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, signer))))
    }

    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        describe(name, self.0.cert.first()?)
    }

    /// The certificate's subject, in Java's notation.
    pub fn subject(&self) -> Option<String> {
        names::subject(&parse(self.0.cert.first()?)?)
    }
}

/// A client that accepts the `trusted` certificates, and those that they have signed.
pub fn client(
    trusted: Vec<CertificateDer<'static>>,
    name: NameCheck,
    identity: Option<Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verify::Verifier::new(trusted, name)));
    let Some(Identity(key)) = identity else { return Ok(builder.with_no_client_auth()) };
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))))
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Returns the dates of a certificate, under the `name` that messages will use.
pub fn describe(name: &str, certificate: &[u8]) -> Option<Certificate> {
    let validity = parse(certificate)?.tbs_certificate.validity;
    let [issued, expires] = [validity.not_before, validity.not_after].map(|time| {
        WallTime::from_millis(u64::try_from(time.timestamp()).unwrap_or(0).saturating_mul(1000))
    });
    Some(Certificate { name: name.into(), issued, expires })
}

fn public_key(certificate: &[u8]) -> Option<&[u8]> {
    Some(parse(certificate)?.tbs_certificate.subject_pki.raw)
}

fn parse(certificate: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(certificate).ok().map(|(_, parsed)| parsed)
}

/// The provider is aws-lc-rs, because ring refuses the EC keys that keytool writes.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

#[cfg(test)]
mod tests;
