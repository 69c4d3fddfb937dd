//! The `${alias:path:name}` references in Kafka's properties, which its config providers fill in.

use std::{collections::HashMap, io, path::PathBuf};

use super::{SMALL, properties, read_text, trim_like_java};

const KAFKA: &str = "org.apache.kafka.common.config.provider.";

type Values = HashMap<String, String>;

/// The providers that one properties file declares.
pub struct Providers<'a> {
    pub properties: &'a Values,
    /// Resolves a path as the program that the file is meant for would.
    pub locate: &'a dyn Fn(&str) -> PathBuf,
    /// Looks up an environment variable of that program.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("{reference} cannot be read: {cause}")]
    Unreadable { reference: String, cause: io::Error },
    #[error(
        "{reference} needs the Java class {class}; use Kafka's file, directory or environment provider"
    )]
    NeedsJava { reference: String, class: String },
    #[error("the value is larger than the limit of 4 MiB")]
    TooLarge,
}

struct Reference<'a> {
    /// The whole reference, with its braces.
    text: &'a str,
    class: &'a str,
    path: &'a str,
    name: &'a str,
}

impl<'a> Providers<'a> {
    pub fn in_this_process(properties: &'a Values, locate: &'a dyn Fn(&str) -> PathBuf) -> Self {
        Self { properties, locate, variable: &|name| std::env::var(name).ok() }
    }

    pub fn expand(&self, value: &str) -> Result<String, ProviderError> {
        let mut expanded = String::new();
        let mut rest = value;
        while let Some((before, reference, after)) = self.next_reference(rest) {
            expanded += before;
            expanded += &self.look_up(&reference)?;
            if expanded.len() as u64 > SMALL {
                return Err(ProviderError::TooLarge);
            }
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// The files that `expand` reads for this value.
    pub fn files(&self, value: &str) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut rest = value;
        while let Some((_, reference, after)) = self.next_reference(rest) {
            match reference.class.strip_prefix(KAFKA) {
                Some("FileConfigProvider") => files.push((self.locate)(reference.path)),
                Some("DirectoryConfigProvider") => {
                    files.push((self.locate)(reference.path).join(reference.name));
                }
                _ => {}
            }
            rest = after;
        }
        files
    }

    /// Also returns the text before and after it. Braces that name no provider are plain text.
    fn next_reference<'t>(&'t self, text: &'t str) -> Option<(&'t str, Reference<'t>, &'t str)> {
        let mut from = 0;
        loop {
            let start = from + text[from..].find("${")?;
            let end = start + text[start..].find('}')? + 1;
            from = end;
            let Some((alias, rest)) = text[start + 2..end - 1].split_once(':') else { continue };
            let class = self.properties.get(&format!("config.providers.{alias}.class"));
            let Some(class) = class.map(|class| trim_like_java(class)) else { continue };
            let (path, name) = rest.split_once(':').unwrap_or(("", rest));
            let reference = Reference { text: &text[start..end], class, path, name };
            return Some((&text[..start], reference, &text[end..]));
        }
    }

    fn look_up(&self, reference: &Reference) -> Result<String, ProviderError> {
        let Reference { text, class, path, name } = *reference;
        let reference = text.to_owned();
        let missing = |why: &str| io::Error::other(why);
        let value = match class.strip_prefix(KAFKA) {
            // Kafka reads this file as UTF-8, unlike the file that refers to it.
            Some("FileConfigProvider") => read_text(&(self.locate)(path))
                .and_then(|text| properties::parse(&text))
                .and_then(|mut all| all.remove(name).ok_or(missing("the file has no such key"))),
            Some("DirectoryConfigProvider") => read_text(&(self.locate)(path).join(name)),
            Some("EnvVarConfigProvider") => {
                (self.variable)(name).ok_or(missing("the variable is not set"))
            }
            _ => return Err(ProviderError::NeedsJava { reference, class: class.into() }),
        };
        value.map_err(|cause| ProviderError::Unreadable { reference, cause })
    }
}
