use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::series::Gap;

/// Kafka hides what it knows to be a secret. These words catch what it might not know.
const SECRET_WORDS: [&str; 7] =
    ["password", "secret", "jaas", "credential", "token", "keystore.key", "private"];

/// The settings of this broker that policies have declared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerSettings {
    /// A setting may have no value.
    pub known: BTreeMap<String, Option<String>>,
    /// Why any other key is not known.
    pub gap: Gap,
}

impl BrokerSettings {
    pub fn lookup(&self, key: &str) -> Result<Option<&String>, Gap> {
        self.known.get(key).map(Option::as_ref).ok_or(self.gap)
    }
}

pub fn may_be_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word))
}
