//! Where in JMX a series comes from, and on which nodes.

use std::sync::Arc;

use brokerguard_jmx::ObjectName;
use serde::Deserialize;

use crate::{
    config,
    model::{Node, Version},
};

#[derive(Clone, Debug, PartialEq)]
pub struct BeanSource {
    pub pattern: ObjectName,
    pub attribute: String,
    /// Within composite data.
    pub member: Option<String>,
    pub labels: Vec<(Arc<str>, Label)>,
    pub take: Take,
    /// The node has all of these.
    pub on: Vec<Role>,
    pub since: Option<Version>,
    /// The last release that has it.
    pub until: Option<Version>,
    /// Its beans come and go, so having none is no fault.
    pub lazy: bool,
    /// Null, NaN or a negative number is how it says that it has no value.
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
pub enum Take {
    /// As it is; for a counter, its increase.
    #[default]
    Value,
    /// The mean since the last round, from a histogram's lifetime mean and its `Count`.
    IntervalMean,
    /// Only while the histogram's `Count` rises, since its percentiles freeze without traffic.
    WhileActive,
    /// The recent increase, a second.
    PerSecond,
    /// 1 for each bean, which is not read at all.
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
    fn fits(self, node: &Node) -> bool {
        let combined = node.kraft && node.broker && node.controller;
        match self {
            Self::Kafka => true,
            Self::Broker => node.broker,
            Self::Controller => node.controller,
            Self::ControllerOnly => node.controller && !node.broker,
            Self::Combined => combined,
            Self::NotCombined => !combined,
            Self::Kraft => node.kraft,
            Self::Zookeeper => !node.kraft,
            Self::Tiered => node.tiered,
        }
    }
}

impl BeanSource {
    /// An attribute as it is, on any JVM.
    pub(super) fn new(pattern: &str, attribute: &str) -> Result<Self, String> {
        Ok(Self {
            pattern: pattern.parse().map_err(|error| format!("{pattern}: {error}"))?,
            attribute: attribute.into(),
            member: None,
            labels: Vec::new(),
            take: Take::Value,
            on: Vec::new(),
            since: None,
            until: None,
            lazy: true,
            blank: false,
            scale: 1.0,
            offset: 0.0,
            min: f64::MIN,
            max: f64::MAX,
        })
    }

    pub(super) fn own(bean: &config::Bean) -> Result<Self, String> {
        let labels = bean.labels.iter().map(|(key, text)| Label::pair(key, text));
        Ok(Self {
            member: bean.member.clone(),
            labels: labels.collect::<Result<_, _>>()?,
            scale: bean.scale.unwrap_or(1.0),
            ..Self::new(&bean.pattern, &bean.attribute)?
        })
    }

    /// `None` while too little is known of the node to say.
    pub fn applies_to(&self, node: &Node) -> Option<bool> {
        if !self.on.is_empty() && !node.broker && !node.controller {
            return None;
        }
        if !self.on.iter().all(|role| role.fits(node)) {
            return Some(false);
        }
        if self.since.is_none() && self.until.is_none() {
            return Some(true);
        }
        let release = node.release()?;
        Some(
            self.since.is_none_or(|since| release >= since)
                && self.until.is_none_or(|until| release <= until),
        )
    }
}

impl Label {
    pub(super) fn pair(key: &str, text: &str) -> Result<(Arc<str>, Self), String> {
        let label = match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if !name.is_empty() && !name.contains(['{', '}']) => {
                match name.split_at_checked(1) {
                    Some(("%", key)) => Self::EncodedKey(key.into()),
                    Some(("@", attribute)) => Self::Attribute(attribute.into()),
                    _ => Self::Key(name.into()),
                }
            }
            _ if text.contains(['{', '}']) => {
                return Err(format!(
                    "{key} = {text:?} mixes text and braces; write plain text, or one key of the bean's name such as \"{{topic}}\""
                ));
            }
            _ => Self::Fixed(text.into()),
        };
        Ok((key.into(), label))
    }
}
