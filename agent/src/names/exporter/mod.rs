//! How jmx_exporter's usual rules name the beans. This file gives the format of `rules.toml`.
//!
//! A name, a label or a followed bean may have these placeholders: `{domain}`, `{attribute}`,
//! `{member}`, `{digits}` for the number with which the attribute begins, `{stem}` for the bean's
//! `name` up to `if_name_has`, and `{KEY}` for any key of the bean.

mod lookup;

use std::{collections::BTreeMap, sync::LazyLock};

use brokerguard_jmx::ObjectName;
use itertools::Itertools;
pub(crate) use lookup::patterns_giving;
pub use lookup::{ExporterName, find, metric};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    config::{PartitionDetail, Prometheus},
    model::{Glob, PrometheusType},
};

/// It is parsed only if the config or a policy asks for these names.
pub(crate) static RULES: LazyLock<Rules> =
    LazyLock::new(|| toml::from_str(include_str!("rules.toml")).expect("a test parses the rules"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rules {
    /// The beans could have these names, but no rule gives them.
    pub never: Vec<Glob>,
    pub beans: Vec<BeanRule>,
    pub copy: Vec<CopyRule>,
    pub values: BTreeMap<String, Vec<ValueRule>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BeanRule {
    #[serde(deserialize_with = "patterns")]
    pub patterns: Vec<ObjectName>,
    /// The keys that a pattern which ends in `*` may have besides its own.
    #[serde(default)]
    pub more_keys: Vec<String>,
    /// The key of its value rules.
    pub values: String,
    /// The least `prometheus.partitions` with which it applies.
    pub partitions: Option<PartitionDetail>,
    /// Pairs of a bean and an attribute. While none of them changes, these beans seldom do.
    #[serde(default)]
    pub follows: Vec<(String, String)>,
    /// What is known without a read while all that it follows is 0.
    pub at_zero: Option<AtZero>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AtZero {
    Zero,
    Absent,
}

/// Each combination of an attribute, a member and a name is a series. Every key of the bean but
/// `type` and `name` is a label.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ValueRule {
    pub attributes: Vec<String>,
    /// For an attribute that is composite data.
    pub members: Vec<String>,
    pub names: Vec<String>,
    #[serde(rename = "type")]
    pub kind: PrometheusType,
    pub if_name_has: Option<String>,
    pub unless_name_has: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// From a key of the bean to its label.
    pub rename: BTreeMap<String, String>,
    /// For an attribute that is text: the value is 1, and this label has the text.
    pub text_label: Option<String>,
    pub divisor: Option<f64>,
}

/// A gauge that repeats a series of the catalog, or one that the bean rules give.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CopyRule {
    pub from: String,
    pub name: String,
    /// The keys of its labels, after `rename`.
    pub labels: Vec<String>,
    pub rename: BTreeMap<String, String>,
    /// It has only the labels for which this series is above 0.
    pub only_where: Option<String>,
    pub partitions: Option<PartitionDetail>,
    pub kafka_exporter: bool,
}

impl Rules {
    /// Each comes with its position, which is the order of reading.
    pub(crate) fn bean_rules(
        &self,
        detail: PartitionDetail,
    ) -> impl Iterator<Item = (usize, &BeanRule)> {
        self.beans.iter().enumerate().filter(move |(_, rule)| rule.partitions <= Some(detail))
    }

    pub(crate) fn copy_rules(&self, config: &Prometheus) -> impl Iterator<Item = &CopyRule> {
        self.copy.iter().filter(|rule| {
            rule.partitions <= Some(config.partitions)
                && (config.kafka_exporter || !rule.kafka_exporter)
        })
    }
}

impl BeanRule {
    pub(crate) fn value_rules(
        &self,
        bean: &ObjectName,
    ) -> impl Iterator<Item = &'static ValueRule> {
        let name = bean.property("name").unwrap_or_default();
        RULES.values[&self.values].iter().filter(move |rule| {
            rule.if_name_has.as_ref().is_none_or(|word| name.contains(word) || name == "*")
                && rule.unless_name_has.as_ref().is_none_or(|word| !name.contains(word))
        })
    }

    /// Each name that this bean may give. For a pattern, a name keeps its wildcards.
    pub(crate) fn spellings(&self, bean: &ObjectName) -> Vec<Spelling> {
        let mut all = Vec::new();
        for rule in self.value_rules(bean) {
            let members = rule.members.iter().map(|member| Some(member.as_str()));
            let members = members.chain(rule.members.is_empty().then_some(None));
            for (attribute, member) in rule.attributes.iter().cartesian_product(members) {
                let stem_ends_at = rule.if_name_has.as_deref();
                let place = Place { bean, attribute, member: member.unwrap_or(""), stem_ends_at };
                for template in &rule.names {
                    let name = place.fill(template).split('*').map(safe_name).join("*");
                    all.push(Spelling { name: name.to_ascii_lowercase(), rule, attribute, member });
                }
            }
        }
        all
    }
}

pub(crate) struct Spelling {
    pub name: String,
    pub rule: &'static ValueRule,
    pub attribute: &'static str,
    pub member: Option<&'static str>,
}

impl ValueRule {
    /// The key of the label that a key of the bean becomes.
    pub(crate) fn label_of(&self, key: &str) -> Option<String> {
        let is_in_name = matches!(key, "type" | "name");
        (!is_in_name).then(|| safe_name(self.rename.get(key).map_or(key, String::as_str)))
    }
}

/// What the placeholders stand for.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub bean: &'a ObjectName,
    pub attribute: &'a str,
    pub member: &'a str,
    pub stem_ends_at: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub(crate) fn of(bean: &'a ObjectName) -> Self {
        Self { bean, attribute: "", member: "", stem_ends_at: None }
    }

    pub(crate) fn fill(&self, template: &str) -> String {
        let mut parts = template.split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for (placeholder, rest) in parts.filter_map(|part| part.split_once('}')) {
            text.push_str(self.value(placeholder));
            text.push_str(rest);
        }
        text
    }

    /// Like jmx_exporter, it leaves the quotes of a quoted key in place.
    fn value(&self, placeholder: &str) -> &'a str {
        let bean: &'a ObjectName = self.bean;
        let key = |key| bean.properties().find(|(own, _)| *own == key).map_or("", |(_, text)| text);
        match placeholder {
            "domain" => bean.domain(),
            "attribute" => self.attribute,
            "member" => self.member,
            "digits" => self.attribute.split(|c: char| !c.is_ascii_digit()).next().unwrap_or(""),
            "stem" => {
                let name = key("name");
                let stem = self.stem_ends_at.and_then(|word| name.rsplit_once(word));
                stem.map_or(name, |(stem, _)| stem)
            }
            other => key(other),
        }
    }
}

/// Each run of characters that Prometheus does not allow becomes one underscore.
pub(crate) fn safe_name(text: &str) -> String {
    let mut name = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_alphanumeric() {
            name.push(character);
        } else if !name.ends_with('_') {
            name.push('_');
        }
    }
    name
}

fn patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ObjectName>, D::Error> {
    let texts = Vec::<String>::deserialize(deserializer)?;
    texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
}
