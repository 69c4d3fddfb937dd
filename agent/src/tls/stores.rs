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

    /// `origin` stands for the file in messages.
    pub fn from_bytes(origin: &Path, bytes: Vec<u8>, password: Option<Secret>) -> Self {
        Self { path: origin.to_owned(), bytes, password, key_password: None }
    }

    /// For a key whose password is not the store's.
    pub fn with_key_password(self, key_password: Option<Secret>) -> Self {
        Self { key_password, ..self }
    }

    pub fn certificates(&self) -> Result<Chain, Error> {
        let found = match self.format() {
            Format::Pem(text) => CertificateDer::pem_slice_iter(text.as_bytes())
                .collect::<Result<_, _>>()
                .map_err(|_| Fault::Malformed),
            Format::Der => Ok(vec![self.bytes.clone().into()]),
            Format::Jks => jks::entries(&self.bytes, self.password.as_ref()).map(|entries| {
                entries.into_iter().flat_map(|entry| entry.chain.into_iter().take(1)).collect()
            }),
            Format::Pkcs12 => self.pkcs12(Pkcs12Archive::from_pkcs12).map(|archive| {
                // As in Java, the rest of a key's chain is not trusted. OpenSSL marks nothing as
                // trusted, so a store with no key counts whole.
                let found = archive.certs.iter().filter(|bag| {
                    bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty()
                });
                found.map(|bag| bag.cert.as_der().to_vec().into()).collect()
            }),
        };
        found
            .and_then(
                |found: Chain| if found.is_empty() { Err(Fault::NoCertificate) } else { Ok(found) },
            )
            .map_err(|fault| self.error(fault))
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
            Format::Jks => jks::entries(&self.bytes, self.password.as_ref()).and_then(|entries| {
                let (protected, chain) = entries
                    .into_iter()
                    .find_map(|entry| Some((entry.protected_key?, entry.chain)))
                    .ok_or(Fault::NoKey)?;
                Ok((pkcs8(jks::recover_key(protected, key_password)?), chain))
            }),
            Format::Pkcs12 => self.pkcs12(link_chains).and_then(|store| {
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
        if self.bytes.starts_with(jks::MAGIC) {
            return Format::Jks;
        }
        let text = files::decode_text(&self.bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&self.bytes).into());
        if text.contains("-----BEGIN ") {
            // PEM pasted into YAML or a properties file comes indented, or on a single line.
            let marks_apart =
                text.replace("-----BEGIN ", "\n\0BEGIN ").replace("-----END ", "\n\0END ");
            let marks_apart = marks_apart.replace("-----", "-----\n").replace('\0', "-----");
            return Format::Pem(
                marks_apart.lines().map(|line| format!("{}\n", line.trim())).collect(),
            );
        }
        match x509_parser::parse_x509_certificate(&self.bytes) {
            Ok(_) => Format::Der,
            Err(_) => Format::Pkcs12,
        }
    }

    fn pkcs12<T>(&self, open: fn(&[u8], &str) -> p12_keystore::Result<T>) -> Result<T, Fault> {
        let password = self.password.as_ref().map_or("", Secret::reveal);
        open(&self.bytes, password).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => Fault::WrongPassword,
            _ => Fault::Malformed,
        })
    }
}

fn link_chains(bytes: &[u8], password: &str) -> p12_keystore::Result<KeyStore> {
    KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)
}
