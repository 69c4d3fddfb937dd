use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

const PREFIX: &str = "ed25519:";

/// The public half of a key that signs plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct SigningKey(pub [u8; 32]);

/// It does not quote the text, which may be a private key in the wrong place.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "this is not a public key; use the line that begins with {PREFIX}, which `brokerguard plugin keygen` and `plugin sign` print"
)]
pub struct NotAKey;

impl FromStr for SigningKey {
    type Err = NotAKey;

    fn from_str(text: &str) -> Result<Self, NotAKey> {
        let bytes = BASE64_STANDARD.decode(text.trim().strip_prefix(PREFIX).ok_or(NotAKey)?);
        bytes.ok().and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or(NotAKey)
    }
}

impl TryFrom<String> for SigningKey {
    type Error = NotAKey;

    fn try_from(text: String) -> Result<Self, NotAKey> {
        text.parse()
    }
}

impl fmt::Display for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64_STANDARD.encode(self.0))
    }
}
