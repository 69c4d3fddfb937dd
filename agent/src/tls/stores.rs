//! A file of certificates or keys, recognised by its contents: keytool writes PKCS#12 even
//! into a file named `.jks`.

use std::path::{Path, PathBuf};

use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};

use super::{Error, Fault, Secret, encrypted_key, jks};
use crate::files;

type Chain = Vec<CertificateDer<'static>>;

pub struct Store {
    path: PathBuf,
    bytes: Vec<u8>,
    password: Option<Secret>,
    key_password: Option<Secret>,
}

enum Format {
    Pem(String),
    Der,
    Jks,
    Pkcs12,
}

impl Store {
    pub fn read(path: &Path, password: Option<Secret>) -> Result<Self, Error> {
        let bytes = files::read(path, files::SMALL).map_err(|error| Error::new(path, error))?;
        Ok(Self::from_bytes(path, bytes, password))
    }

    /// `origin` is the name that messages give the file.
    pub fn from_bytes(origin: &Path, bytes: Vec<u8>, password: Option<Secret>) -> Self {
        Self { path: origin.to_owned(), bytes, password, key_password: None }
    }

    /// Sets the key's password, where it differs from the store's.
    pub fn with_key_password(self, key_password: Option<Secret>) -> Self {
        Self { key_password, ..self }
    }

    pub fn certificates(&self) -> Result<Chain, Error> {
        let found = match self.format() {
            Format::Pem(text) => pem_certificates(&text),
            Format::Der => Ok(vec![self.bytes.clone().into()]),
            Format::Jks => jks::entries(&self.bytes, self.password.as_ref()).map(|entries| {
                entries.into_iter().flat_map(|entry| entry.chain.into_iter().take(1)).collect()
            }),
            Format::Pkcs12 => self.pkcs12(Pkcs12Archive::from_pkcs12).map(|archive| {
                // As in Java, the rest of a key's chain is not trusted. OpenSSL marks nothing as
                // trusted, so every certificate counts in a store with no key.
                let found = archive.certs.iter().filter(|bag| {
                    bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty()
                });
                found.map(|bag| bag.cert.as_der().to_vec().into()).collect()
            }),
        };
        let found: Chain = found.map_err(|fault| self.error(fault))?;
        if found.is_empty() {
            return Err(self.error(Fault::NoCertificate));
        }
        Ok(found)
    }

    /// Whether a JVM can open it as a key store.
    pub fn is_for_java(&self) -> bool {
        matches!(self.format(), Format::Jks | Format::Pkcs12)
    }

    /// The first private key, with its chain if the store ties one to it.
    pub(super) fn key(&self) -> Result<(PrivateKeyDer<'static>, Chain), Error> {
        let key_password = self.key_password.as_ref().or(self.password.as_ref());
        let key_password = key_password.map_or("", Secret::reveal);
        let pkcs8 = |der: Vec<u8>| PrivateKeyDer::from(PrivatePkcs8KeyDer::from(der));
        match self.format() {
            Format::Pem(text) if text.contains("Proc-Type: 4,ENCRYPTED") => {
                Err(Fault::TraditionalEncryption)
            }
            Format::Pem(text) => match encrypted_key::find(&text) {
                Some(encrypted) => encrypted_key::decrypt(&encrypted, key_password).map(pkcs8),
                None => PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| Fault::NoKey),
            }
            .map(|key| (key, Vec::new())),
            Format::Der => Err(Fault::NoKey),
            Format::Jks if self.bytes.starts_with(jks::JCEKS_MAGIC) => Err(Fault::OnlyForJava),
            Format::Jks => jks::entries(&self.bytes, self.password.as_ref()).and_then(|entries| {
                let key = entries.into_iter().find_map(|it| Some((it.protected_key?, it.chain)));
                let (protected, chain) = key.ok_or(Fault::NoKey)?;
                Ok((pkcs8(jks::recover_key(protected, key_password)?), chain))
            }),
            Format::Pkcs12 => self.pkcs12(open_with_chains).and_then(|store| {
                let (_, entry) = store.private_key_chain().ok_or(Fault::NoKey)?;
                let chain = entry.certs().iter().map(|each| each.as_der().to_vec().into());
                Ok((pkcs8(entry.key().as_der().to_vec()), chain.collect()))
            }),
        }
        .map_err(|fault| self.error(fault))
    }

    pub(super) fn error(&self, fault: Fault) -> Error {
        Error::new(&self.path, fault)
    }

    fn format(&self) -> Format {
        if self.bytes.starts_with(jks::MAGIC) || self.bytes.starts_with(jks::JCEKS_MAGIC) {
            return Format::Jks;
        }
        let text = encoding_rs::UTF_8.decode(&self.bytes).0;
        if text.contains("-----BEGIN ") {
            // PEM pasted into YAML or a properties file comes indented, or on a single line.
            let marks_apart =
                text.replace("-----BEGIN ", "\n\0BEGIN ").replace("-----END ", "\n\0END ");
            let marks_apart = marks_apart.replace("-----", "-----\n").replace('\0', "-----");
            let lines = marks_apart.lines().map(|line| format!("{}\n", line.trim()));
            return Format::Pem(lines.collect());
        }
        if super::parse(&self.bytes).is_some() { Format::Der } else { Format::Pkcs12 }
    }

    fn pkcs12<T>(&self, open: fn(&[u8], &str) -> p12_keystore::Result<T>) -> Result<T, Fault> {
        let password = self.password.as_ref().map_or("", Secret::reveal);
        open(&self.bytes, password).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => Fault::WrongPassword,
            p12_keystore::error::Error::UnsupportedEncryptionScheme => Fault::OnlyForJava,
            _ => Fault::Malformed,
        })
    }
}

/// Kafka takes any label that ends in CERTIFICATE, and ignores the trust settings that OpenSSL
/// appends under one of them.
fn pem_certificates(text: &str) -> Result<Chain, Fault> {
    let text = text.replace(" TRUSTED CERTIFICATE-", " CERTIFICATE-");
    let text = text.replace(" X509 CERTIFICATE-", " CERTIFICATE-");
    let mut found = Vec::new();
    for block in CertificateDer::pem_slice_iter(text.as_bytes()) {
        let block = block.map_err(|_| Fault::Malformed)?;
        let appended =
            x509_parser::parse_x509_certificate(&block).map_or(0, |(rest, _)| rest.len());
        found.push(block[..block.len() - appended].to_vec().into());
    }
    Ok(found)
}

fn open_with_chains(bytes: &[u8], password: &str) -> p12_keystore::Result<KeyStore> {
    KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)
}
