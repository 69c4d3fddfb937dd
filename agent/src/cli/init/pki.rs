//! An authority for one host, what it signs, and the stores that Java reads.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use base64::prelude::*;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;

use crate::{series::Timestamp, tls::Secret};

const DAY: Duration = Duration::from_secs(86_400);
/// A renewal costs a restart of the broker, and these keys never leave the host.
const VALID_DAYS: u32 = 3650;

/// The authority's key is not kept, so it can never sign a third certificate.
pub(super) struct IssuedCertificates {
    pub authority: CertificateDer<'static>,
    pub authority_pem: String,
    pub agent_pem: String,
    pub agent_key_pem: String,
    pub broker_keystore: Vec<u8>,
}

pub(super) fn issue(store_password: &Secret, now: Timestamp) -> anyhow::Result<IssuedCertificates> {
    let params = |name: &str, hosts: &[&str]| -> anyhow::Result<CertificateParams> {
        let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&it| it.into())))?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = SystemTime::from(now - DAY).into();
        params.not_after = SystemTime::from(now + DAY * VALID_DAYS).into();
        Ok(params)
    };
    let mut own = params("brokerguard JMX authority", &[])?;
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
    let sign = |name, hosts, purpose| -> anyhow::Result<_> {
        let mut params = params(name, hosts)?;
        let key = KeyPair::generate()?;
        params.extended_key_usages = vec![purpose];
        Ok((params.signed_by(&key, &authority)?, key))
    };
    let (agent, agent_key) =
        sign("brokerguard", &["localhost"][..], ExtendedKeyUsagePurpose::ClientAuth)?;
    let (broker, broker_key) =
        sign("broker", &["localhost", "127.0.0.1"], ExtendedKeyUsagePurpose::ServerAuth)?;

    let chain = [Certificate::from_der(broker.der())?, Certificate::from_der(authority.der())?];
    let key = PrivateKey::from_der(&broker_key.serialize_der())?;
    let entry = PrivateKeyChain::new(b"broker".to_vec(), key, chain);
    Ok(IssuedCertificates {
        authority: authority.der().clone(),
        authority_pem: authority.pem(),
        agent_pem: agent.pem(),
        agent_key_pem: agent_key.serialize_pem(),
        broker_keystore: pkcs12(vec![KeyStoreEntry::PrivateKeyChain(entry)], store_password)?,
    })
}

pub(super) fn truststore(trusted: &[CertificateDer], password: &Secret) -> anyhow::Result<Vec<u8>> {
    let entry = |der: &CertificateDer| Certificate::from_der(der).map(KeyStoreEntry::Certificate);
    pkcs12(trusted.iter().map(entry).collect::<Result<_, _>>()?, password)
}

/// Returns 192 random bits, in characters that have no special meaning in Java's files.
pub(super) fn password() -> anyhow::Result<Secret> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).context("cannot get random numbers")?;
    Ok(Secret::new(BASE64_URL_SAFE.encode(bytes)))
}

fn pkcs12(entries: Vec<KeyStoreEntry>, password: &Secret) -> anyhow::Result<Vec<u8>> {
    let mut store = KeyStore::new();
    for (number, entry) in (1..).zip(entries) {
        store.add_entry(&format!("jmx-{number}"), entry);
    }
    Ok(store.writer(password.reveal()).write()?)
}
