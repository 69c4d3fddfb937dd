//! A target for `scripts/fuzz`. An input is a JKS store without its magic number and its checksum.

use std::path::Path;

use super::{Secret, Store, jks};

const PASSWORD: &str = "fuzzing";

/// A key with a chain, alone and after a trusted certificate.
pub fn seeds() -> Vec<Vec<u8>> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let entry = |kind: u8, rest: &[u8]| [&[0, 0, 0, kind, 0, 1, b'a'][..], &[0; 8], rest].concat();
    let certificate = [&b"\0\x05X.509"[..], &sized(b"certificate")].concat();

    let salt = [7; 20];
    let key = b"private key";
    let masked = Vec::from_iter(key.iter().zip(jks::sha1(PASSWORD, &[&salt])).map(|(a, b)| a ^ b));
    let data = [&salt[..], &masked, &jks::sha1(PASSWORD, &[key])].concat();
    let length = data.len() as u8;
    let protected = [&[0x30, length + 4, 0x30, 0, 0x04, length][..], &data].concat();

    let trusted = entry(2, &certificate);
    let keyed = entry(1, &[sized(&protected), vec![0, 0, 0, 2], certificate.repeat(2)].concat());
    let store =
        |entries: &[&[u8]]| [vec![0, 0, 0, 2, 0, 0, 0, entries.len() as u8], entries.concat()];
    vec![store(&[&keyed]).concat(), store(&[&trusted, &keyed]).concat()]
}

pub fn check(input: &[u8]) -> bool {
    let body = [jks::MAGIC, input].concat();
    let checksum = jks::sha1(PASSWORD, &[jks::WHITENER, &body]);
    let bytes = [body, checksum].concat();
    let open = |password| Store::from_bytes(Path::new("store"), bytes.clone(), password);
    let store = open(Some(Secret::new(PASSWORD)));
    let certificates = store.certificates().ok();
    assert_eq!(certificates, open(None).certificates().ok());
    assert!(certificates.iter().flatten().map(|each| each.len()).sum::<usize>() <= input.len());
    store.key().is_ok()
}

#[test]
fn every_seed_is_taken() {
    assert!(seeds().iter().all(|seed| check(seed)));
}
