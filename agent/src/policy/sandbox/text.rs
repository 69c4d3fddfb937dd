//! A guest's strings, checked at the door.

use serde::de::{DeserializeOwned, IntoDeserializer, value};
use wasmtime::{Result, ensure, format_err};

use crate::{config::toml_file::reword, model::text::printable, policy::limits, series::Labels};

pub(super) type Pairs = Vec<(String, String)>;

/// Safe to show, and cut to the limit.
pub(in crate::policy) fn bounded(text: &str) -> String {
    const CUT: &str = "…";
    let head = &text[..text.floor_char_boundary(limits::TEXT_BYTES)];
    let mut shown = printable(head).into_owned();
    if head.len() < text.len() || shown.len() > limits::TEXT_BYTES {
        shown.truncate(shown.floor_char_boundary(limits::TEXT_BYTES - CUT.len()));
        shown.push_str(CUT);
    }
    shown
}

/// The name of a policy, a rule or a cause.
pub(super) fn name(text: &str) -> Result<&str> {
    word(text, '-')
}

pub(super) fn label_key(text: &str) -> Result<&str> {
    word(text, '_')
}

fn word(text: &str, joiner: char) -> Result<&str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == joiner;
    ensure!(
        text.len() <= limits::NAME_BYTES
            && text.starts_with(|first: char| first.is_ascii_lowercase())
            && text.chars().all(allowed),
        "a name is a letter and up to {} more lower-case letters, digits and {joiner:?}, not {text:?}",
        limits::NAME_BYTES - 1
    );
    Ok(text)
}

/// The values stay as they are, since an action must name its very target.
pub(super) fn labels(pairs: Pairs) -> Result<Labels> {
    ensure!(pairs.len() <= limits::LABELS, "it gave more than {} labels", limits::LABELS);
    pairs.iter().try_for_each(|(key, _)| label_key(key).map(drop))?;
    Ok(Labels::new(pairs))
}

pub(super) fn pairs(labels: &Labels) -> Pairs {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(super) fn strings(pairs: &Pairs) -> impl Iterator<Item = &str> {
    pairs.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()])
}

/// One of a set of words, spelled as the config spells them.
pub(super) fn choice<T: DeserializeOwned>(text: &str) -> Result<T> {
    T::deserialize(text.into_deserializer())
        .map_err(|error: value::Error| format_err!("{}", reword(&error.to_string())))
}
