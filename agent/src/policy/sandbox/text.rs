//! Checks the arguments that a plugin passes to the host.

use std::fmt::{Debug, Display};

use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::{
    config::toml_file::reword,
    model::text::{printable, suggestion},
    policy::{CallError, limits},
    series::{Labels, is_series_name},
};

pub(super) type Pairs = Vec<(String, String)>;

/// Makes the text safe to show, and cuts it to the limit.
pub(in crate::policy) fn safe_text(text: &str) -> String {
    const CUT: &str = "…";
    let head = &text[..text.floor_char_boundary(limits::TEXT_BYTES)];
    let mut shown = printable(head).into_owned();
    if head.len() < text.len() || shown.len() > limits::TEXT_BYTES {
        shown.truncate(shown.floor_char_boundary(limits::TEXT_BYTES - CUT.len()));
        shown.push_str(CUT);
    }
    shown
}

/// Checks the name of a policy or a cause.
pub(super) fn name(text: &str) -> Result<&str, CallError> {
    let max = limits::NAME_BYTES;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let starts_with_letter = text.starts_with(|first: char| first.is_ascii_lowercase());
    let is_valid = starts_with_letter && text.len() <= max && text.chars().all(allowed);
    let expected = format_args!("a letter and up to {} more of a-z, 0-9 and '-'", max - 1);
    check(is_valid, "name", expected, text)?;
    Ok(text)
}

pub(super) fn rule_name(text: &str) -> Result<&str, CallError> {
    let is_valid = name(&text.to_ascii_lowercase().replace('_', "-")).is_ok();
    let expected = format_args!(
        "a letter and up to {} more letters, digits, '-' and '_'",
        limits::NAME_BYTES - 1
    );
    check(is_valid, "name", expected, text)?;
    Ok(text)
}

/// Some of jmx_exporter's keys have capitals, and a finding may pass those on.
pub(super) fn label_key(text: &str) -> Result<(), CallError> {
    let is_valid = is_series_name(text) || is_series_name(&text.to_ascii_lowercase());
    check(is_valid, "label key", "a letter and up to 127 more letters, digits, '.' and '_'", text)
}

/// Checks the name of a series or the key of a label.
pub(super) fn series_name<'a>(what: &'static str, text: &'a str) -> Result<&'a str, CallError> {
    let expected = "a letter and up to 127 more of a-z, 0-9, '.' and '_'";
    check(is_series_name(text), what, expected, text)?;
    Ok(text)
}

pub(super) fn ascii_word(what: &'static str, text: &str, limit: usize) -> Result<(), CallError> {
    let is_valid = text.len() <= limit && text.chars().all(|c| c.is_ascii_graphic());
    check(is_valid, what, format_args!("up to {limit} ASCII characters with no spaces"), text)
}

pub(super) fn check(
    is_valid: bool,
    what: &'static str,
    expected: impl Display,
    given: impl Debug,
) -> Result<(), CallError> {
    if is_valid {
        return Ok(());
    }
    let given = format!("{given:?}");
    Err(CallError::InvalidArgument { what, expected: expected.to_string(), given })
}

pub(super) fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), CallError> {
    if count <= limit { Ok(()) } else { Err(CallError::TooMany { what, limit }) }
}

/// Returns the index of `name` among the names that the plugin declared.
pub(super) fn find_declared<'a>(
    what: &'static str,
    name: &str,
    declared: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, CallError> {
    declared.clone().position(|each| each == name).ok_or_else(|| {
        let near_miss = suggestion(name, declared);
        let hint = if near_miss.is_empty() { "; declare it in describe".into() } else { near_miss };
        CallError::Undeclared { what, name: name.into(), hint }
    })
}

pub(super) fn pairs(labels: &Labels) -> Pairs {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Returns the memory that the host needs to keep them.
pub(super) fn label_bytes(labels: &Labels) -> usize {
    labels.iter().map(|(key, value)| 64 + key.len() + value.len()).sum()
}

/// Parses one of a set of words, spelled as the config spells them.
pub(super) fn choice<T: DeserializeOwned>(text: &str) -> Result<T, CallError> {
    T::deserialize(text.into_deserializer())
        .map_err(|error: value::Error| CallError::UnknownValue(reword(&error.to_string())))
}
