//! Certificate authorities and what they sign, as PEM, PKCS#12 and JKS.

use std::{
    path::{Path, PathBuf},
    sync::{LazyLock, OnceLock},
    time::{Duration, SystemTime},
};

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

use crate::{Scratch, java, run};

/// The password of every store, and of the keys in them.
pub const STORE_PASSWORD: &str = "lab-store-secret";
const LOOPBACK: &[&str] = &["localhost", "127.0.0.1"];

/// An authority. What a second one signs is untrusted by whoever trusts the first.
pub struct Pki {
    pub ca_pem: PathBuf,
    pub truststore_p12: PathBuf,
    /// Holds [`STORE_PASSWORD`].
    pub password_file: PathBuf,
    authority: CertifiedIssuer<'static, KeyPair>,
    folder: Scratch,
}

/// A certificate and its key. The files last as long as the [`Pki`] that issued them.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert_pem: PathBuf,
    pub key_pem: PathBuf,
    pub keystore_p12: PathBuf,
}

impl Pki {
    /// The authority that the lab's servers trust.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pki> = LazyLock::new(|| Pki::new("lab-ca"));
        &SHARED
    }

    /// `CN=broker`, which the lab's servers present.
    pub fn broker() -> &'static Identity {
        static BROKER: OnceLock<Identity> = OnceLock::new();
        BROKER.get_or_init(|| Self::shared().issue("broker"))
    }

    /// `CN=agent`, which the lab's servers accept.
    pub fn agent() -> &'static Identity {
        static AGENT: OnceLock<Identity> = OnceLock::new();
        AGENT.get_or_init(|| Self::shared().issue("agent"))
    }

    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, new_key()).expect("an authority");
        let folder = Scratch::new("pki");
        let trusted = KeyStoreEntry::Certificate(certificate(authority.der()));
        Self {
            ca_pem: folder.write("ca.pem", authority.pem()),
            truststore_p12: folder.write("truststore.p12", pkcs12(name, trusted)),
            password_file: folder.write("store-password", STORE_PASSWORD),
            authority,
            folder,
        }
    }

    /// A certificate for `localhost` and 127.0.0.1.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_for(name, LOOPBACK)
    }

    pub fn issue_for(&self, name: &str, hosts: &[&str]) -> Identity {
        self.sign(name, &params(name, hosts))
    }

    pub fn issue_for_days(&self, name: &str, days: u64) -> Identity {
        let mut params = params(name, LOOPBACK);
        params.not_after = (SystemTime::now() + Duration::from_secs(days * 86_400)).into();
        self.sign(name, &params)
    }

    pub fn issue_expired(&self, name: &str) -> Identity {
        let mut params = params(name, LOOPBACK);
        params.not_after = date_time_ymd(2020, 1, 1);
        self.sign(name, &params)
    }

    /// Runs keytool.
    pub fn truststore_jks(&self) -> PathBuf {
        to_jks(&self.truststore_p12)
    }

    fn sign(&self, name: &str, params: &CertificateParams) -> Identity {
        let key = new_key();
        let signed = params.signed_by(&key, &self.authority).expect("a certificate");
        let chain = PrivateKeyChain::new(
            name.as_bytes().to_vec(),
            PrivateKey::from_der(&key.serialize_der()).expect("a PKCS#8 key"),
            [certificate(signed.der()), certificate(self.authority.der())],
        );
        let stem = format!("{name}-{:08x}", fastrand::u32(..));
        let store = pkcs12(name, KeyStoreEntry::PrivateKeyChain(chain));
        Identity {
            cert_pem: self.folder.write(&format!("{stem}.pem"), signed.pem()),
            key_pem: self.folder.write(&format!("{stem}.key"), key.serialize_pem()),
            keystore_p12: self.folder.write(&format!("{stem}.p12"), store),
        }
    }
}

impl Identity {
    /// Runs keytool.
    pub fn keystore_jks(&self) -> PathBuf {
        to_jks(&self.keystore_p12)
    }

    /// Makes a JVM present this certificate, and trust the shared authority.
    pub(crate) fn jvm_flags(&self) -> Vec<String> {
        [("keyStore", &self.keystore_p12), ("trustStore", &Pki::shared().truststore_p12)]
            .iter()
            .flat_map(|(store, path)| {
                [
                    format!("-Djavax.net.ssl.{store}={}", path.display()),
                    format!("-Djavax.net.ssl.{store}Password={STORE_PASSWORD}"),
                ]
            })
            .collect()
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).expect("host names");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("a P-256 key")
}

fn certificate(der: &[u8]) -> Certificate {
    Certificate::from_der(der).expect("an X.509 certificate")
}

/// Few iterations, since every JVM would spend its start on the usual 10,000.
fn pkcs12(alias: &str, entry: KeyStoreEntry) -> Vec<u8> {
    let mut store = KeyStore::new();
    store.add_entry(alias, entry);
    let writer = store.writer(STORE_PASSWORD).encryption_iterations(2).mac_iterations(2);
    writer.write().expect("a PKCS#12 store")
}

fn to_jks(pkcs12: &Path) -> PathBuf {
    let jks = pkcs12.with_extension(format!("{:08x}.jks", fastrand::u32(..)));
    run(java::tool("keytool")
        .args(["-importkeystore", "-noprompt", "-deststoretype", "JKS"])
        .args(["-srcstorepass", STORE_PASSWORD, "-deststorepass", STORE_PASSWORD])
        .arg("-srckeystore")
        .arg(pkcs12)
        .arg("-destkeystore")
        .arg(&jks));
    jks
}
