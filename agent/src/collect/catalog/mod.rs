//! Every series that the agent collects, as data. The `.toml` files here are the one place that
//! knows Kafka's beans and their quirks, and the metrics reference is generated from them.

mod bean;
mod file;

use std::{collections::BTreeMap, sync::Arc};

pub use bean::{BeanSource, Label, Role, Take};
use serde::Deserialize;

use crate::{
    config::{self, toml_file::Invalid},
    series::{Kind, Metric, Scope},
};

const FILES: &[&str] = &[
    include_str!("throughput.toml"),
    include_str!("health.toml"),
    include_str!("requests.toml"),
    include_str!("logs.toml"),
    include_str!("tiered.toml"),
    include_str!("capacity.toml"),
    include_str!("host.toml"),
    include_str!("groups.toml"),
    include_str!("jvm.toml"),
    include_str!("agent.toml"),
];

#[derive(Clone, Debug)]
pub struct Catalog {
    entries: Vec<Arc<Entry>>,
    by_name: BTreeMap<Arc<str>, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub metric: Arc<Metric>,
    /// Of the reference. An operator's own series has none.
    pub section: Arc<str>,
    pub source: Source,
    pub labels: Vec<String>,
    /// What it is computed from. Those series are read whenever it is wanted.
    pub needs: Vec<String>,
    /// Only ever an input to other series.
    pub internal: bool,
    pub beans: Vec<BeanSource>,
    /// It is read, and exists, only while this broker-wide series is above 0.
    pub only_if: Option<String>,
    /// It has a bean for each replica but is a setting, not a measurement, so a large broker is
    /// spared most reads.
    pub slow: bool,
    /// The Kafka listener gives it more cheaply, so its beans are read only where that fails.
    pub fallback: bool,
    pub skip_zero: bool,
    /// Only this many of the highest values exist.
    pub top: Option<usize>,
    pub combine: Combine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[default]
    Jmx,
    /// Absent without `[kafka]`, and on a node that is not a broker.
    Kafka,
    /// Computed by the agent, from the host or from other series.
    Agent,
}

/// What becomes of several beans that give the same labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Combine {
    Sum,
    Mean,
    Max,
}

impl Entry {
    pub fn is_built_in(&self) -> bool {
        !self.section.is_empty()
    }
}

impl Combine {
    fn usual(kind: Kind) -> Self {
        if kind == Kind::Gauge { Self::Max } else { Self::Sum }
    }
}

impl Catalog {
    pub fn built_in() -> Self {
        let mut catalog = Self { entries: Vec::new(), by_name: BTreeMap::new() };
        for text in FILES {
            let entries = file::parse(text).expect("a test parses the built-in catalog");
            entries.into_iter().for_each(|entry| catalog.add(entry));
        }
        catalog
    }

    /// The built-in series and the operator's own. Several `[[bean]]` tables may feed one name.
    pub fn with_beans(beans: &[config::Bean]) -> Result<Self, Invalid> {
        let mut catalog = Self::built_in();
        let first_own = catalog.entries.len();
        for (index, bean) in beans.iter().enumerate() {
            let invalid = |message: &str| Invalid::new(format!("bean[{index}].name"), message);
            let entry = own_entry(bean)
                .map_err(|error| Invalid::new(format!("bean[{index}].labels"), error))?;
            match catalog.by_name.get(&*bean.name) {
                None if bean.name.starts_with("brokerguard.") => {
                    return Err(invalid("brokerguard.* is the agent's own; choose another name"));
                }
                None => catalog.add(entry),
                Some(&place) if place < first_own => {
                    return Err(invalid("a built-in series has this name; choose another"));
                }
                Some(&place) => {
                    let earlier = Arc::make_mut(&mut catalog.entries[place]);
                    let shape = |entry: &Entry| {
                        (entry.metric.kind, entry.metric.unit.clone(), entry.labels.clone())
                    };
                    if shape(earlier) != shape(&entry) {
                        return Err(invalid(
                            "an earlier [[bean]] has this name; give both the same kind, unit and label keys",
                        ));
                    }
                    earlier.beans.extend(entry.beans);
                }
            }
        }
        Ok(catalog)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name).map(|&place| &self.entries[place])
    }

    /// For the names that the agent's own code spells out.
    pub fn metric(&self, name: &str) -> &Arc<Metric> {
        &self.get(name).unwrap_or_else(|| panic!("{name} is not in the catalog")).metric
    }

    /// What a policy may read.
    pub fn names(&self) -> impl Iterator<Item = Arc<str>> {
        self.entries().filter(|entry| !entry.internal).map(|entry| entry.metric.name.clone())
    }

    fn add(&mut self, entry: Entry) {
        self.by_name.insert(entry.metric.name.clone(), self.entries.len());
        self.entries.push(Arc::new(entry));
    }
}

fn own_entry(bean: &config::Bean) -> Result<Entry, String> {
    let source = BeanSource::own(bean)?;
    // Nothing bounds what a label takes from a bean's name, so the budget must be free to cut it.
    let open_ended = source.labels.iter().any(|(_, label)| !matches!(label, Label::Fixed(_)));
    let scope = Scope::of_labels(bean.labels.keys().map(String::as_str));
    Ok(Entry {
        metric: Arc::new(Metric {
            name: bean.name.as_str().into(),
            kind: bean.kind,
            unit: bean.unit.as_str().into(),
            help: bean.help.as_str().into(),
            scope: scope.max(if open_ended { Scope::Topic } else { Scope::Broker }),
        }),
        section: Arc::default(),
        source: Source::Jmx,
        labels: bean.labels.keys().cloned().collect(),
        needs: Vec::new(),
        internal: false,
        beans: vec![source],
        only_if: None,
        slow: false,
        fallback: false,
        skip_zero: false,
        top: None,
        combine: Combine::usual(bean.kind),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::is_series_name;

    fn bean(text: &str) -> config::Bean {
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
        for name in ["kafka.network.io", "brokerguard.mine"] {
            let refused = Catalog::with_beans(&[bean(&format!("name = '{name}'"))]).unwrap_err();
            assert_eq!(refused.key, "bean[0].name");
        }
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
