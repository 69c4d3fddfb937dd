//! Certificates, keys and secrets, in the forms that Kafka operators already have them.

mod encrypted_key;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod jks;
mod stores;
mod verify;

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::{CertifiedKey, SingleCertAndKey},
};
pub use stores::Store;
pub use verify::NameCheck;
use x509_parser::{
    certificate::X509Certificate,
    objects::{oid_registry, oid2abbrev},
    x509::AttributeTypeAndValue,
};

use crate::{files, series::Timestamp};

/// A password or a token. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The file's text without the blanks and line ends after it, which Kafka drops from a password too.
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
    #[error("not a readable PEM, DER, PKCS#12 or JKS file")]
    Malformed,
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no private key")]
    NoKey,
    #[error(
        "its key is of an unsupported kind; use RSA of 2048 bits or more, P-256, P-384 or Ed25519"
    )]
    UnsupportedKey,
    #[error("its key does not belong to the certificate")]
    KeyMismatch,
    #[error("its key uses an outdated encryption; convert it with `openssl pkcs8 -topk8`")]
    TraditionalEncryption,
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
        if let (Some(ours), Some(certified)) =
            (signer.public_key(), chain.first().and_then(|leaf| public_key(leaf)))
            && *ours != *certified
        {
            return Err(key.error(Fault::KeyMismatch));
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, signer))))
    }

    pub fn expires(&self) -> Option<Timestamp> {
        expiry(self.0.cert.first()?)
    }

    /// As Java spells it (RFC 2253): the last part first, with no spaces between parts.
    pub fn subject(&self) -> Option<String> {
        let certificate = parse(self.0.cert.first()?)?;
        let parts = certificate.subject().iter().map(|part| {
            Some(part.iter().map(name_attribute).collect::<Option<Vec<_>>>()?.join("+"))
        });
        let mut parts: Vec<String> = parts.collect::<Option<_>>()?;
        parts.reverse();
        Some(parts.join(","))
    }
}

fn name_attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let mut text = format!("{}=", oid2abbrev(attribute.attr_type(), oid_registry()).ok()?);
    for letter in attribute.as_str().ok()?.chars() {
        text.extend(r#",=+<>#;"\"#.contains(letter).then_some('\\'));
        text.push(letter);
    }
    Some(text)
}

/// A client that trusts exactly `trusted`: each as an authority, and each as itself.
pub fn client(
    trusted: Vec<CertificateDer<'static>>,
    name: NameCheck,
    identity: Option<Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let provider = provider();
    let verifier = verify::Verifier::new(trusted, name, provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(Identity(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    })
}

/// The authorities that the operating system trusts.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

pub fn expiry(certificate: &[u8]) -> Option<Timestamp> {
    validity(certificate).map(|(_, until)| until)
}

fn validity(certificate: &[u8]) -> Option<(Timestamp, Timestamp)> {
    let parsed = parse(certificate)?;
    let [from, until] = [parsed.validity().not_before, parsed.validity().not_after].map(|time| {
        Timestamp::from_millis(u64::try_from(time.timestamp()).unwrap_or(0).saturating_mul(1000))
    });
    Some((from, until))
}

fn public_key(certificate: &[u8]) -> Option<&[u8]> {
    Some(parse(certificate)?.tbs_certificate.subject_pki.raw)
}

fn parse(certificate: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(certificate).ok().map(|(_, parsed)| parsed)
}

/// aws-lc-rs, because ring refuses the EC keys that keytool writes.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
