//! Java's old key store format.
//!
//! The `jks` crate allocates whatever a damaged length field says, cannot open a trust store
//! without its password, and mis-encodes passwords beyond ASCII, so the format is read here.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::Buf;
use rustls::pki_types::CertificateDer;
use x509_parser::der_parser::parse_der;

use super::{Fault, Secret};

pub(super) const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
/// JCEKS has the same layout, and another protection for its keys.
pub(super) const JCEKS_MAGIC: &[u8] = b"\xce\xce\xce\xce";
pub(super) const WHITENER: &[u8] = b"Mighty Aphrodite";
const SHA1_LENGTH: usize = 20;
const KEY_ENTRY: u32 = 1;

pub(super) struct StoreEntry<'a> {
    pub protected_key: Option<&'a [u8]>,
    pub chain: Vec<CertificateDer<'static>>,
}

/// As in Java, the store's integrity is checked only if a password is given.
pub(super) fn entries<'a>(
    bytes: &'a [u8],
    password: Option<&Secret>,
) -> Result<Vec<StoreEntry<'a>>, Fault> {
    let (body, checksum) = bytes.split_last_chunk::<SHA1_LENGTH>().ok_or(Fault::Malformed)?;
    if password.is_some_and(|password| sha1(password.reveal(), &[WHITENER, body]) != checksum) {
        return Err(Fault::WrongPassword);
    }
    read_entries(body).ok_or(Fault::Malformed)
}

/// The key is XORed with a chain of SHA-1 digests, between a salt and a checksum.
pub(super) fn recover_key(protected: &[u8], password: &str) -> Result<Vec<u8>, Fault> {
    let (_, info) = parse_der(protected).map_err(|_| Fault::Malformed)?;
    let data = info.as_sequence().ok().and_then(|parts| parts.get(1)?.as_slice().ok());
    let (salt, rest) =
        data.and_then(<[u8]>::split_first_chunk::<SHA1_LENGTH>).ok_or(Fault::Malformed)?;
    let (masked, checksum) = rest.split_last_chunk::<SHA1_LENGTH>().ok_or(Fault::Malformed)?;
    let masks = std::iter::successors(Some(salt.to_vec()), |last| Some(sha1(password, &[last])));
    let key: Vec<u8> =
        masked.iter().zip(masks.skip(1).flatten()).map(|(byte, mask)| byte ^ mask).collect();
    if sha1(password, &[&key]) == checksum { Ok(key) } else { Err(Fault::WrongPassword) }
}

pub(super) fn sha1(password: &str, parts: &[&[u8]]) -> Vec<u8> {
    let input: Vec<u8> =
        password.encode_utf16().flat_map(u16::to_be_bytes).chain(parts.concat()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}

fn read_entries(mut body: &[u8]) -> Option<Vec<StoreEntry<'_>>> {
    let _magic_and_version = body.try_get_u64().ok()?;
    (0..body.try_get_u32().ok()?).map(|_| read_entry(&mut body)).collect()
}

fn read_entry<'a>(body: &mut &'a [u8]) -> Option<StoreEntry<'a>> {
    let kind = body.try_get_u32().ok()?;
    let _alias = sized(body, 2)?;
    let _date = body.try_get_u64().ok()?;
    let (protected_key, certificates) = match kind {
        KEY_ENTRY => (Some(sized(body, 4)?), body.try_get_u32().ok()?),
        _ => (None, 1),
    };
    let chain = (0..certificates).map(|_| {
        let _certificate_type = sized(body, 2)?;
        Some(sized(body, 4)?.to_vec().into())
    });
    Some(StoreEntry { protected_key, chain: chain.collect::<Option<_>>()? })
}

/// Bytes that follow their own length, which is `width` bytes wide.
fn sized<'a>(body: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = body.try_get_uint(width).ok()?;
    body.split_off(..length as usize)
}
