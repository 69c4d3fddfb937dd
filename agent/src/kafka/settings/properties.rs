//! A Java properties file, read as Kafka's tools read it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use super::error::{PropertiesError, Result, ValueError};
use crate::{
    files::{self, config_providers::Providers, trim_like_java},
    kafka::error::quote,
    tls::Secret,
};

/// It holds secrets, so it has no `Debug`.
pub(super) struct Properties {
    path: PathBuf,
    pub(super) values: HashMap<String, String>,
}

impl Properties {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause| PropertiesError::Unreadable { path: path.into(), cause };
        let values = files::read_properties(path).map_err(unreadable)?;
        Ok(Self { path: path.to_owned(), values })
    }

    /// Only `keys`, with the references of Kafka's config providers filled in. As in Kafka, a
    /// reference that leads nowhere does no harm in a key that is not used.
    pub(super) fn resolved(&self, keys: &[&str]) -> Result<Self> {
        let locate = |path: &str| self.resolve(path);
        let providers = Providers::in_this_process(&self.values, &locate);
        let mut values = HashMap::new();
        for &key in keys {
            let Some(value) = self.values.get(key) else { continue };
            let value = providers.expand(value);
            let value = value.map_err(|why| self.error(key, ValueError::Provider(why)))?;
            values.insert(key.to_owned(), value);
        }
        Ok(self.with(values))
    }

    pub(super) fn referenced_files(&self, value: &str) -> Vec<PathBuf> {
        Providers::in_this_process(&self.values, &|path| self.resolve(path)).files(value)
    }

    /// The value of `security.protocol`, in upper case.
    pub(super) fn protocol(&self) -> Result<String> {
        const KEY: &str = "security.protocol";
        let properties = self.resolved(&[KEY])?;
        let protocol = properties.get(KEY).unwrap_or("PLAINTEXT").to_uppercase();
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*protocol) {
            return Err(properties.error(KEY, ValueError::UnknownProtocol(quote(&protocol))));
        }
        Ok(protocol)
    }

    /// Other values from the same file.
    pub(super) fn with(&self, values: HashMap<String, String>) -> Self {
        Self { path: self.path.clone(), values }
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| trim_like_java(value)).filter(|value| !value.is_empty())
    }

    pub(super) fn is_blank(&self, key: &str) -> bool {
        self.values.contains_key(key) && self.get(key).is_none()
    }

    pub(super) fn secret(&self, key: &str) -> Option<Secret> {
        self.get(key).map(Secret::new)
    }

    /// A relative path starts at this file's folder.
    pub(super) fn resolve(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// How messages refer to `key`.
    pub(super) fn origin(&self, key: &str) -> String {
        format!("{}: {key}", self.path.display())
    }

    pub(super) fn error(&self, key: &str, reason: ValueError) -> PropertiesError {
        let is_quoted = self.get(key).is_some_and(|value| value.starts_with(['"', '\'']));
        PropertiesError::Value { origin: self.origin(key), reason, is_quoted }
    }
}
