//! Encrypted PKCS#8 keys.
//!
//! Kafka on older JDKs reads only PKCS#12's own ciphers in a PEM key, and the `pkcs8` crate knows
//! none of them. So the key is wrapped as a PKCS#12 file, whose reader also bounds the work that
//! a file can demand.

use p12_keystore::{Pkcs12Archive, error::Error};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Fault;

const SEQUENCE: u8 = 0x30;
const OCTETS: u8 = 0x04;
const EXPLICIT: u8 = 0xA0;
const VERSION_3: &[u8] = b"\x02\x01\x03";
const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
const SHROUDED_KEY_BAG: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";

pub(super) fn find(pem: &str) -> Option<Vec<u8>> {
    // The PEM reader skips this label, so it is replaced by one that the reader knows.
    let (_, body) = pem.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----")?;
    let (body, _) = body.split_once("-----END")?;
    let relabelled = format!("-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----\n");
    CertificateDer::from_pem_slice(relabelled.as_bytes()).ok().map(|der| der.to_vec())
}

pub(super) fn decrypt(encrypted: &[u8], password: &str) -> Result<Vec<u8>, Fault> {
    let typed =
        |kind: &[u8], content: &[u8]| der(SEQUENCE, &[kind, &der(EXPLICIT, content)].concat());
    let data_of = |item: &[u8]| typed(DATA, &der(OCTETS, &der(SEQUENCE, item)));
    let contents = data_of(&data_of(&typed(SHROUDED_KEY_BAG, encrypted)));
    match Pkcs12Archive::from_pkcs12(&der(SEQUENCE, &[VERSION_3, &contents].concat()), password) {
        Ok(archive) => Ok(archive.keys.first().ok_or(Fault::WrongPassword)?.key.as_der().into()),
        Err(Error::UnsupportedEncryptionScheme) => Err(Fault::TraditionalEncryption),
        Err(Error::InvalidParameters) => Err(Fault::Malformed),
        // With no checksum, a wrong password shows only as bad padding or as noise.
        Err(_) => Err(Fault::WrongPassword),
    }
}

pub(super) fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    let significant = &length[content.len().leading_zeros() as usize / 8..];
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | significant.len() as u8], significant, content].concat(),
    }
}
