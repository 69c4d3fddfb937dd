//! Signatures, kept at the end of the plugin's own file.
//!
//! Each is a WebAssembly custom section of a fixed size. In format 1 it holds the byte 1, an Ed25519
//! public key, and that key's signature of [`CONTEXT`] and the SHA-256 of the file before the first
//! signature. So any number of keys can sign one plugin, in any order.

use aws_lc_rs::{
    digest::{SHA256, digest},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use itertools::Itertools;

use crate::model::SigningKey;

/// The id of a custom section, its length, and its name with that name's length.
const HEADER: &[u8] = b"\x00\x77\x15brokerguard-signature";
const FORMAT: u8 = 1;
const SECTION_BYTES: usize = HEADER.len() + 1 + 32 + 64;
/// It keeps a signature of anything else from passing for one of a plugin.
const CONTEXT: &[u8] = b"brokerguard plugin 1\0";
const MAX_SIGNATURES: usize = 16;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "it is not signed, and plugin_keys asks for that; sign it with `brokerguard plugin sign`"
    )]
    Unsigned,
    #[error("it has changed since {0} signed it; copy or pull it again")]
    Changed(SigningKey),
    #[error("it is signed by {}, which is not in plugin_keys; add the key if you trust it", .0.iter().join(" and "))]
    UnknownKeys(Vec<SigningKey>),
    #[error("it has more than {MAX_SIGNATURES} signatures; sign a new build")]
    TooMany,
}

/// Returns the keys that have signed it. Any signature that does not hold is an error.
pub fn signers(file: &[u8]) -> Result<Vec<SigningKey>, Error> {
    let (plugin, signatures) = split(file)?;
    let message = message(plugin);
    let verify = |(key, signature): (SigningKey, &[u8])| {
        let verified = UnparsedPublicKey::new(&ED25519, key.0).verify(&message, signature);
        verified.map(|()| key).map_err(|_| Error::Changed(key))
    };
    signatures.into_iter().rev().map(verify).collect()
}

/// With no trusted keys, every plugin passes.
pub fn check_trust(signers: &[SigningKey], trusted: &[SigningKey]) -> Result<(), Error> {
    if trusted.is_empty() || signers.iter().any(|key| trusted.contains(key)) {
        Ok(())
    } else if signers.is_empty() {
        Err(Error::Unsigned)
    } else {
        Err(Error::UnknownKeys(signers.into()))
    }
}

/// Returns the file with this key's signature added, unless it has that already.
pub fn sign(file: &[u8], pair: &Ed25519KeyPair) -> Result<Vec<u8>, Error> {
    let (key, earlier) = (public_key(pair), signers(file)?);
    if earlier.contains(&key) {
        return Ok(file.into());
    } else if earlier.len() == MAX_SIGNATURES {
        return Err(Error::TooMany);
    }
    let signature = pair.sign(&message(split(file)?.0));
    Ok([file, HEADER, &[FORMAT], &key.0, signature.as_ref()].concat())
}

pub fn public_key(pair: &Ed25519KeyPair) -> SigningKey {
    SigningKey(pair.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes"))
}

type Signature<'a> = (SigningKey, &'a [u8]);

/// Returns the plugin itself, and its signatures from the last to the first.
fn split(mut file: &[u8]) -> Result<(&[u8], Vec<Signature<'_>>), Error> {
    let mut signatures = Vec::new();
    while let Some((before, section)) = file.split_last_chunk::<SECTION_BYTES>()
        && let Some([FORMAT, body @ ..]) = section.strip_prefix(HEADER)
        && let Some((key, signature)) = body.split_first_chunk()
    {
        if signatures.len() == MAX_SIGNATURES {
            return Err(Error::TooMany);
        }
        signatures.push((SigningKey(*key), signature));
        file = before;
    }
    Ok((file, signatures))
}

fn message(plugin: &[u8]) -> Vec<u8> {
    [CONTEXT, digest(&SHA256, plugin).as_ref()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLUGIN: &[u8] = b"\0asm\x0d\0\x01\0";

    fn pair(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn check(file: &[u8], trusted: u8) -> Result<(), Error> {
        check_trust(&signers(file)?, &[public_key(&pair(trusted))])
    }

    #[test]
    fn no_changed_added_or_removed_byte_passes() {
        let signed = sign(PLUGIN, &pair(1)).unwrap();
        assert_eq!(check(&signed, 1), Ok(()));
        for place in 0..signed.len() {
            let [mut changed, mut longer, mut shorter] = [(); 3].map(|()| signed.clone());
            changed[place] ^= 1;
            longer.insert(place, 7);
            shorter.remove(place);
            assert!(
                [changed, longer, shorter].iter().all(|file| check(file, 1).is_err()),
                "{place}"
            );
        }
        assert_eq!(check(&[&signed[..], b"\0\x02\x01x"].concat(), 1), Err(Error::Unsigned));
    }

    #[test]
    fn one_trusted_key_among_the_signers_is_enough() {
        let once = sign(PLUGIN, &pair(1)).unwrap();
        let twice = sign(&once, &pair(2)).unwrap();
        assert_eq!([check(&twice, 1), check(&twice, 2)], [Ok(()), Ok(())]);
        assert_eq!(check(&once, 2), Err(Error::UnknownKeys(vec![public_key(&pair(1))])));
        assert_eq!(sign(&twice, &pair(1)).as_ref(), Ok(&twice));
        wasmparser::Validator::new().validate_all(&twice).unwrap();
    }

    #[test]
    fn a_signature_of_format_1_stays_valid() {
        let signed = sign(PLUGIN, &pair(1)).unwrap();
        assert_eq!(
            crate::files::digest(&signed),
            "sha256:da87e956e0a56412a81f918f05bf76ac3649a1f48707ea83dac7b4c6f830590c"
        );
    }
}
