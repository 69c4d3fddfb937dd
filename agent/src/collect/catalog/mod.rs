//! Every series that the agent collects, as data. The `.toml` files here are the one place that
//! knows Kafka's beans and their quirks, and the metrics reference is generated from them.

mod bean;
mod file;

use std::{collections::BTreeMap, sync::Arc};

pub use bean::{BeanSource, Conversion, Label, Role};
use serde::Deserialize;

use crate::{
    config::toml_file::Invalid,
    model,
    series::{Labels, Metric, Scope},
};

const FILES: &[&str] = &[
    include_str!("throughput.toml"),
    include_str!("health.toml"),
    include_str!("probe.toml"),
    include_str!("requests.toml"),
    include_str!("clients.toml"),
    include_str!("logs.toml"),
    include_str!("partitions.toml"),
    include_str!("tiered.toml"),
    include_str!("capacity.toml"),
    include_str!("host.toml"),
    include_str!("system.toml"),
    include_str!("slowness.toml"),
    include_str!("groups.toml"),
    include_str!("jvm.toml"),
    include_str!("resources.toml"),
    include_str!("peers.toml"),
    include_str!("agent.toml"),
];

#[derive(Debug, thiserror::Error)]
enum CatalogError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    #[error("{0}: {1}")]
    Pattern(String, <brokerguard_jmx::ObjectName as std::str::FromStr>::Err),
    #[error(
        "{key} = {text:?} mixes text and braces; write plain text, or one key of the bean's name such as \"{{topic}}\""
    )]
    MixedLabel { key: String, text: String },
    #[error("names that start with brokerguard. are reserved for the agent; choose another name")]
    ReservedName,
    #[error("a built-in series has this name; choose another name")]
    BuiltInName,
    #[error("an earlier [[bean]] has this name; give both the same kind, unit and label keys")]
    Conflict,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    entries: Vec<Arc<CatalogEntry>>,
    by_name: BTreeMap<Arc<str>, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CatalogEntry {
    pub metric: Arc<Metric>,
    /// This is its heading in the metrics reference. An operator's own series has none.
    pub section: Arc<str>,
    pub source: Source,
    pub labels: Vec<String>,
    /// It is computed from these series, so they are read whenever it is wanted.
    pub needs: Vec<String>,
    /// It is only an input to other series.
    pub internal: bool,
    pub beans: Vec<BeanSource>,
    /// It is read, and exists, only while this broker-wide series is above 0.
    pub only_if: Option<String>,
    /// It has a bean for each replica but rarely changes, so a large broker is read less often.
    pub slow: bool,
    /// The Kafka listener gives it more cheaply, so its beans are read only where that fails.
    pub fallback: bool,
    /// It is costly, so it is read only for the labels that a policy asked for in the round before.
    pub on_request: bool,
    pub skip_zero: bool,
    /// Only this many of the highest values exist.
    pub top: Option<usize>,
    pub combine: Combine,
    pub shares: Option<SharedFigure>,
}

/// How an agent takes a figure for its summary from a series of its own, which a policy may emit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SharedFigure {
    pub series: String,
    /// Only the series with these labels count.
    pub only: Labels,
    /// The figure is the counter's increase per second.
    pub rate: bool,
    /// The figure is a moving average over about a minute.
    pub averaged: bool,
    /// A change is published at once, as one of the findings is.
    pub at_once: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[default]
    Jmx,
    /// It is absent without `[kafka]`, and on a node that is not a broker.
    Kafka,
    /// The agent computes it, from the host or from other series.
    Agent,
    /// The other agents share it. It is absent without `[cluster]`, and it is never exported.
    Cluster,
}

/// How the values of several beans with the same labels are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Combine {
    Sum,
    Mean,
    Max,
}

impl CatalogEntry {
    pub fn is_built_in(&self) -> bool {
        !self.section.is_empty()
    }
}

impl Catalog {
    pub fn built_in() -> Self {
        let mut catalog = Self { entries: Vec::new(), by_name: BTreeMap::new() };
        for text in FILES {
            for entry in file::parse(text).expect("a test parses the built-in catalog") {
                catalog.add(entry);
            }
        }
        catalog
    }

    /// Adds the operator's series to the built-in ones. Several `[[bean]]` tables may share a name.
    pub fn with_beans(beans: &[model::Bean]) -> Result<Self, Invalid> {
        let mut catalog = Self::built_in();
        for (index, bean) in beans.iter().enumerate() {
            let invalid = |key, error| Invalid::new(format!("bean[{index}].{key}"), error);
            let entry = file::custom_entry(bean).map_err(|error| invalid("labels", error))?;
            catalog.add_custom(entry).map_err(|error| invalid("name", error))?;
        }
        Ok(catalog)
    }

    /// Adds the series that policies declare. The policies were refused if any of them is invalid.
    pub fn with_declared(&self, beans: &[model::Bean]) -> Self {
        let mut catalog = self.clone();
        for bean in beans.iter().filter(|bean| self.get(&bean.name).is_none()) {
            let added = file::custom_entry(bean).and_then(|mut entry| {
                let metric = Arc::make_mut(&mut entry.metric);
                // A pattern may match any number of beans, and only the limits of this scope bound them.
                (metric.is_private, metric.scope) = (true, metric.scope.max(Scope::Topic));
                catalog.add_custom(entry)
            });
            if let Err(error) = added {
                tracing::warn!("cannot read {}: {error}", bean.name);
            }
        }
        catalog
    }

    fn add_custom(&mut self, entry: CatalogEntry) -> Result<(), CatalogError> {
        let shape = |it: &CatalogEntry| (it.metric.kind, it.metric.unit.clone(), it.labels.clone());
        match self.by_name.get(&entry.metric.name).map(|&index| &mut self.entries[index]) {
            None if entry.metric.name.starts_with("brokerguard.") => {
                return Err(CatalogError::ReservedName);
            }
            None => self.add(entry),
            Some(earlier) if earlier.is_built_in() => return Err(CatalogError::BuiltInName),
            Some(earlier) if shape(earlier) != shape(&entry) => return Err(CatalogError::Conflict),
            Some(earlier) => Arc::make_mut(earlier).beans.extend(entry.beans),
        }
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.entries.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        self.by_name.get(name).map(|&place| &self.entries[place])
    }

    /// Panics on an unknown name, so use it only for names that are written in the agent's code.
    pub fn metric(&self, name: &str) -> &Arc<Metric> {
        &self.get(name).unwrap_or_else(|| panic!("{name} is not in the catalog")).metric
    }

    /// Returns the names that a policy may read.
    pub fn names(&self) -> impl Iterator<Item = Arc<str>> {
        self.entries().filter(|entry| !entry.internal).map(|entry| entry.metric.name.clone())
    }

    fn add(&mut self, entry: CatalogEntry) {
        self.by_name.insert(entry.metric.name.clone(), self.entries.len());
        self.entries.push(Arc::new(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::is_series_name;

    fn bean(text: &str) -> model::Bean {
        toml::from_str(&format!("pattern = 'a:type=B,*'\nattribute = 'C'\n{text}")).unwrap()
    }

    #[test]
    fn the_built_in_catalog_is_consistent() {
        let catalog = Catalog::built_in();
        assert_eq!(catalog.by_name.len(), catalog.entries.len(), "a name is used twice");
        for entry in catalog.entries() {
            let name = &entry.metric.name;
            assert!(is_series_name(name) && entry.metric.help.ends_with('.'), "{name}");
            assert_eq!(entry.beans.is_empty(), entry.source != Source::Jmx, "{name}");
            assert!(entry.needs.iter().all(|need| catalog.get(need).is_some()), "{name}");
            if let Some(gate) = &entry.only_if {
                let gate = catalog.get(gate).unwrap();
                assert!(gate.labels.is_empty() && gate.only_if.is_none(), "{name}");
                assert_eq!(gate.source, Source::Jmx, "{name}");
            }
        }
    }

    #[test]
    fn an_operators_bean_cannot_take_a_name_that_is_in_use() {
        let add = |name| {
            let entry = file::custom_entry(&bean(&format!("name = '{name}'")));
            Catalog::built_in().add_custom(entry.unwrap())
        };
        assert!(matches!(add("kafka.network.io"), Err(CatalogError::BuiltInName)));
        assert!(matches!(add("brokerguard.mine"), Err(CatalogError::ReservedName)));
    }

    #[test]
    fn beans_share_a_name_only_if_they_agree() {
        let side = |value: &str| bean(&format!("name = 'mine'\nlabels.side = '{value}'"));
        let catalog = Catalog::with_beans(&[side("left"), side("right")]).unwrap();
        assert_eq!(catalog.get("mine").unwrap().beans.len(), 2);

        let refused = Catalog::with_beans(&[side("left"), bean("name = 'mine'")]).unwrap_err();
        assert_eq!(refused.key, "bean[1].name");
    }

    #[test]
    fn a_label_taken_from_a_beans_name_makes_the_series_detail() {
        let catalog = Catalog::with_beans(&[bean("name = 'mine'\nlabels.api = '{request}'")]);
        assert_eq!(catalog.unwrap().metric("mine").scope, Scope::Topic);
    }
}
