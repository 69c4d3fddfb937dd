//! A Java properties file, read as Kafka's tools read it.

use std::{
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
};

use crate::{
    files,
    kafka::{Error, Result, error::quote},
    model::text::printable,
    tls::Secret,
};

/// It holds secrets, so it has no `Debug`.
pub(super) struct Properties {
    path: PathBuf,
    values: HashMap<String, String>,
}

impl Properties {
    /// Also fills in the `${alias:...}` references of Kafka's own config providers.
    pub(super) fn load(path: &Path) -> Result<Self> {
        let raw = Self::read(path)?;
        let used =
            |key: &&String| ["security.", "ssl.", "sasl."].iter().any(|p| key.starts_with(p));
        let values = raw.values.keys().filter(used).map(|key| Ok((key.clone(), raw.expand(key)?)));
        Ok(raw.with(values.collect::<Result<_>>()?))
    }

    /// Other values from the same file.
    pub(super) fn with(&self, values: HashMap<String, String>) -> Self {
        Self { path: self.path.clone(), values }
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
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
        format!("{}: {}", printable(&self.path.to_string_lossy()), quote(key))
    }

    pub(super) fn error(&self, key: &str, problem: impl Display) -> Error {
        let is_quoted = self.get(key).is_some_and(|value| value.starts_with(['"', '\'']));
        let hint =
            if is_quoted { " (in a properties file, put no quotes around a value)" } else { "" };
        Error::Config(format!("{}: {problem}{hint}", self.origin(key)))
    }

    fn read(path: &Path) -> Result<Self> {
        let values = files::read_properties(path).map_err(|error| {
            Error::Config(format!("{}: {error}", printable(&path.to_string_lossy())))
        })?;
        Ok(Self { path: path.to_owned(), values })
    }

    fn expand(&self, key: &str) -> Result<String> {
        let (mut rest, mut expanded) = (self.values[key].as_str(), String::new());
        while let Some((before, after)) = rest.split_once("${")
            && let Some((reference, after)) = after.split_once('}')
        {
            expanded += before;
            expanded += &self.look_up(key, reference)?.unwrap_or(format!("${{{reference}}}"));
            if expanded.len() as u64 > files::SMALL {
                return Err(self.error(key, "larger than the limit of 4 MiB"));
            }
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// `None` if `reference` names no provider, and so is plain text.
    fn look_up(&self, key: &str, reference: &str) -> Result<Option<String>> {
        let Some((alias, rest)) = reference.split_once(':') else { return Ok(None) };
        let class_key = format!("config.providers.{alias}.class");
        let Some(class) = self.get(&class_key) else { return Ok(None) };
        let (path, name) = rest.split_once(':').unwrap_or(("", rest));
        let value = match class.strip_prefix("org.apache.kafka.common.config.provider.") {
            Some("FileConfigProvider") => Self::read(&self.resolve(path))?.values.remove(name),
            Some("DirectoryConfigProvider") => {
                files::read_text(&self.resolve(path).join(name)).ok()
            }
            Some("EnvVarConfigProvider") => std::env::var(name).ok(),
            _ => {
                let fix = "use Kafka's file, directory or environment provider";
                return Err(self.error(&class_key, format!("the agent runs no Java; {fix}")));
            }
        };
        let missing = || format!("${{{}}} cannot be read; check that it exists", quote(reference));
        value.map(Some).ok_or_else(|| self.error(key, missing()))
    }
}
