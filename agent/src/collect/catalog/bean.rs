//! Where in JMX a series comes from, and on which nodes.

use std::sync::Arc;

use brokerguard_jmx::ObjectName;
use serde::Deserialize;

use super::CatalogError;
use crate::model::{Node, Version};

#[derive(Clone, Debug, PartialEq)]
pub struct BeanSource {
    pub pattern: ObjectName,
    pub attribute: String,
    /// This selects one member of an attribute that is composite data.
    pub member: Option<String>,
    /// For an attribute that is text: the value is 1 if it is this text, and else 0.
    pub equals: Option<String>,
    pub labels: Vec<(Arc<str>, Label)>,
    pub conversion: Conversion,
    /// The bean exists only on a node that has all of these roles.
    pub on: Vec<Role>,
    pub since: Option<Version>,
    /// This is the last release that has the bean.
    pub until: Option<Version>,
    /// Kafka creates these beans on demand, so having none is no fault.
    pub lazy: bool,
    /// The bean gives null, NaN or a negative number when it has no value.
    pub blank: bool,
    pub scale: f64,
    pub offset: f64,
    pub min: f64,
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Fixed(Arc<str>),
    /// `{key}`: a key of the bean's name.
    Key(String),
    /// `{%key}`: one that is percent-encoded, as Kafka writes principals.
    EncodedKey(String),
    /// `{@Attribute}`: a text attribute of the bean, in lower case.
    Attribute(String),
}

/// How the attribute becomes a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conversion {
    /// The attribute is used as it is. A counter gives its increase.
    #[default]
    Value,
    /// The mean since the last round is computed from a histogram's lifetime mean and `Count`.
    IntervalMean,
    /// There is a value only while `Count` rises, since percentiles freeze without traffic.
    WhileActive,
    /// The value is the recent increase per second.
    PerSecond,
    /// Each bean counts as 1, and is not read at all.
    One,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Any Kafka node.
    Kafka,
    Broker,
    Controller,
    ControllerOnly,
    Combined,
    NotCombined,
    Kraft,
    Zookeeper,
    Tiered,
}

impl Role {
    /// Returns `None` if the answer depends on the node's mode, and that is unknown.
    fn fits(self, node: &Node) -> Option<bool> {
        let combined = if node.broker && node.controller { node.kraft } else { Some(false) };
        match self {
            Self::Kafka => Some(true),
            Self::Broker => Some(node.broker),
            Self::Controller => Some(node.controller),
            Self::ControllerOnly => Some(node.controller && !node.broker),
            Self::Combined => combined,
            Self::NotCombined => combined.map(|combined| !combined),
            Self::Kraft => node.kraft,
            Self::Zookeeper => node.kraft.map(|kraft| !kraft),
            Self::Tiered => Some(node.tiered),
        }
    }
}

impl BeanSource {
    /// Returns `None` while too little is known about the node.
    pub fn applies_to(&self, node: &Node) -> Option<bool> {
        if !self.on.is_empty() && !node.broker && !node.controller {
            return None;
        }
        if self.on.iter().any(|role| role.fits(node) == Some(false)) {
            return Some(false);
        }
        if self.on.iter().any(|role| role.fits(node).is_none()) {
            return None;
        }
        if self.since.is_none() && self.until.is_none() {
            return Some(true);
        }
        let release = node.release()?;
        let is_too_old = self.since.is_some_and(|since| release < since);
        let is_too_new = self.until.is_some_and(|until| release > until);
        Some(!is_too_old && !is_too_new)
    }
}

impl Label {
    pub(super) fn parse(key: &str, text: &str) -> Result<(Arc<str>, Self), CatalogError> {
        let braced = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let name = braced.filter(|name| !name.is_empty());
        if name.unwrap_or(text).contains(['{', '}']) {
            return Err(CatalogError::MixedLabel { key: key.into(), text: text.into() });
        }
        let Some(name) = name else { return Ok((key.into(), Self::Fixed(text.into()))) };
        let label = match name.split_at_checked(1) {
            Some(("%", key)) => Self::EncodedKey(key.into()),
            Some(("@", attribute)) => Self::Attribute(attribute.into()),
            _ => Self::Key(name.into()),
        };
        Ok((key.into(), label))
    }
}
