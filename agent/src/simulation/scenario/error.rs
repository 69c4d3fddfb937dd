//! Why a scenario file cannot be run.

use std::time::Duration;

use super::{MAX_ENTRIES, MAX_ROUNDS, format_time};
use crate::{config::toml_file::Invalid, model::text::suggestion};

#[derive(Debug)]
pub(super) struct Error {
    pub key: String,
    pub reason: Reason,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Reason {
    /// The agent would refuse this config or this plugin too.
    #[error("{0}")]
    Config(String),
    #[error("the scenario expects nothing; add an [[expect]]")]
    NoExpectations,
    #[error("there are more than {MAX_ENTRIES}; split the scenario")]
    TooManyEntries,
    #[error("the scenario would take more than {MAX_ROUNDS} rounds; set a longer interval")]
    TooManyRounds,
    #[error("the scenario ends at {}; set a longer duration", format_time(*.0))]
    TooShort(Duration),
    #[error("no round falls in this time, as there is one every {}; widen it", format_time(*.0))]
    NoRoundInSpan(Duration),
    #[error("the scenario tests [policy.{0}]; rename this section")]
    OtherPolicy(String),
    #[error("a policy that is off decides nothing; remove this key")]
    PolicyIsOff,
    #[error("there is no {what} {name:?}{hint}")]
    Unknown { what: &'static str, name: String, hint: String },
    #[error("an earlier series has this name and these labels; remove one")]
    DuplicateSeries,
    #[error("a key is missing; give {0}")]
    Missing(&'static str),
    #[error("these keys do not go together; give {0}")]
    Conflict(&'static str),
    #[error("this key does not go with {0}; remove it")]
    NotAllowedWith(&'static str),
    #[error("the value is not valid; write {0}")]
    BadValue(String),
    #[error("this series is a counter; give rate or add, not value")]
    ValueOfCounter,
    #[error("this series is a counter, which never falls; give a number of 0 or more")]
    FallingCounter,
    #[error("this series is not a counter; give value, not add")]
    AddToGauge,
}

impl Reason {
    pub(super) fn at(self, key: impl Into<String>) -> Error {
        Error { key: key.into(), reason: self }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Reason::Config(invalid.message).at(invalid.key)
    }
}

pub(super) fn require(holds: bool, key: &str, reason: Reason) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(reason.at(key)) }
}

pub(super) fn require_known<'a>(
    key: &str,
    what: &'static str,
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), Error> {
    let hint = suggestion(name, known.clone());
    let is_known = known.into_iter().any(|each| each == name);
    require(is_known, key, Reason::Unknown { what, name: name.into(), hint })
}
