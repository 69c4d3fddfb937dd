//! The client's side of SCRAM (RFC 5802). Like Kafka, it does not normalise the password.

use std::{num::NonZeroU32, ops::RangeInclusive};

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};

use crate::{kafka::Rejection, tls::Secret};

/// What Kafka itself allows. Fewer would weaken the proof, and more would stall the agent.
const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

/// Each converts to the name of its mechanism.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub(in crate::kafka) enum Hash {
    #[strum(serialize = "SCRAM-SHA-256")]
    Sha256,
    #[strum(serialize = "SCRAM-SHA-512")]
    Sha512,
}

pub(super) fn nonce() -> String {
    let mut bytes = [0; 24];
    rand::fill(&mut bytes).expect("aws-lc aborts rather than fail to give random bytes");
    BASE64.encode(bytes)
}

pub(super) struct ClientFirst {
    hash: Hash,
    nonce: String,
    bare: String,
}

pub(super) struct Proof {
    pub(super) message: String,
    server_key: hmac::Key,
    transcript: String,
}

impl ClientFirst {
    pub(super) fn new(hash: Hash, user: &str, delegated: bool, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        let extension = if delegated { ",tokenauth=true" } else { "" };
        Self { hash, bare: format!("n={user},r={nonce}{extension}"), nonce }
    }

    pub(super) fn message(&self) -> String {
        format!("n,,{}", self.bare)
    }

    pub(super) fn prove(self, password: &Secret, challenge: &[u8]) -> Result<Proof, Rejection> {
        const INVALID: Rejection = Rejection::ScramChallenge;
        let challenge = str::from_utf8(challenge).map_err(|_| INVALID)?;
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce)).ok_or(INVALID)?;
        let salt = field("s=").and_then(|salt| BASE64.decode(salt).ok()).ok_or(INVALID)?;
        let iterations = field("i=").and_then(|count| count.parse::<NonZeroU32>().ok());
        let iterations = iterations.filter(|count| ITERATIONS.contains(&count.get()));
        let iterations = iterations.ok_or(Rejection::ScramIterations)?;

        let (kdf, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(kdf, iterations, &salt, password.reveal().as_bytes(), &mut salted);

        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.bare);
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(mac.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b);
        Ok(Proof {
            message: format!("{unproven},p={}", BASE64.encode(Vec::from_iter(proof))),
            server_key: hmac::Key::new(mac, sign(&salted, "Server Key").as_ref()),
            transcript,
        })
    }
}

impl Proof {
    pub(super) fn verify(&self, last: &[u8]) -> Result<(), Rejection> {
        let field = last.split(|&byte| byte == b',').find_map(|field| field.strip_prefix(b"v="));
        let signature = field.and_then(|text| BASE64.decode(text).ok()).unwrap_or_default();
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature)
            .map_err(|_| Rejection::ScramProof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prove(challenge: &str) -> Result<Proof, Rejection> {
        let first = ClientFirst::new(Hash::Sha512, "a,b=c", false, "ours".into());
        assert_eq!(first.message(), "n,,n=a=2Cb=3Dc,r=ours");
        first.prove(&Secret::new("password"), challenge.as_bytes())
    }

    #[test]
    fn a_challenge_that_is_replayed_weak_or_endless_gets_no_proof() {
        assert!(prove("r=ours+theirs,s=c2FsdA==,i=4096").is_ok());
        for (challenge, reason) in [
            ("r=theirs,s=c2FsdA==,i=4096", Rejection::ScramChallenge),
            ("r=ours+theirs,s=c2FsdA==,i=4095", Rejection::ScramIterations),
            ("r=ours+theirs,s=c2FsdA==,i=4000000000", Rejection::ScramIterations),
            ("r=ours+theirs,s=?,i=4096", Rejection::ScramChallenge),
            ("", Rejection::ScramChallenge),
        ] {
            assert_eq!(prove(challenge).err(), Some(reason), "{challenge}");
        }
    }

    #[test]
    fn a_server_that_does_not_know_the_password_is_refused() {
        let proof = prove("r=ours+theirs,s=c2FsdA==,i=4096").unwrap();
        for last in [format!("v={}", BASE64.encode([0; 64])), "v=".into(), String::new()] {
            assert_eq!(proof.verify(last.as_bytes()), Err(Rejection::ScramProof));
        }
    }
}
