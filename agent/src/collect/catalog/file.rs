//! The format of the catalog's files. [`CatalogEntry`] and [`BeanSource`] explain the fields.
//!
//! `each` repeats a table and fills in `<placeholders>`. On a series it lists plain words. On a
//! bean it is a label, and maps each of the label's values to the text that it has in JMX.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use serde::Deserialize;

use super::{
    BeanSource, CatalogEntry, CatalogError, Combine, Conversion, Label, Role, SharedFigure, Source,
};
use crate::{
    model::{self, Version},
    series::{Kind, Metric, Scope},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    title: Arc<str>,
    series: Vec<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Series {
    name: String,
    each: BTreeMap<String, Vec<String>>,
    kind: Kind,
    unit: String,
    help: String,
    source: Source,
    /// A series that has beans takes its labels from them instead.
    labels: Vec<String>,
    needs: Vec<String>,
    internal: bool,
    bean: Vec<Bean>,
    only_if: Option<String>,
    slow: bool,
    fallback: bool,
    on_request: bool,
    skip_zero: bool,
    top: Option<usize>,
    combine: Option<Combine>,
    shares: Option<SharedFigure>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Bean {
    pattern: String,
    attribute: Option<String>,
    member: Option<String>,
    equals: Option<String>,
    each: BTreeMap<String, BTreeMap<String, String>>,
    labels: BTreeMap<String, String>,
    conversion: Conversion,
    on: Option<Vec<Role>>,
    since: Option<Version>,
    until: Option<Version>,
    lazy: bool,
    blank: bool,
    scale: Option<f64>,
    offset: f64,
    min: Option<f64>,
    max: Option<f64>,
}

/// One choice for a placeholder.
#[derive(Clone, Copy)]
struct Choice<'a> {
    key: &'a str,
    value: &'a str,
    text: &'a str,
}

pub(super) fn parse(text: &str) -> Result<Vec<CatalogEntry>, CatalogError> {
    let file: File = toml::from_str(text)?;
    let mut entries = Vec::new();
    for series in &file.series {
        let axes = series.each.iter().map(|(key, words)| {
            words.iter().map(move |word| Choice { key, value: word, text: word })
        });
        for words in axes.multi_cartesian_product() {
            entries.push(series.entry(&file.title, &words)?);
        }
    }
    Ok(entries)
}

/// Makes the entry for a `[[bean]]` table of the operator's config.
pub(super) fn custom_entry(config: &model::Bean) -> Result<CatalogEntry, CatalogError> {
    let bean = Bean {
        pattern: config.pattern.clone(),
        attribute: Some(config.attribute.clone()),
        member: config.member.clone(),
        labels: config.labels.clone(),
        on: Some(Vec::new()),
        lazy: config.optional,
        scale: config.scale,
        ..Bean::default()
    };
    let series = Series {
        name: config.name.clone(),
        kind: config.kind,
        unit: config.unit.clone(),
        help: config.help.clone(),
        bean: vec![bean],
        ..Series::default()
    };
    let mut entry = series.entry(&Arc::default(), &[])?;
    // Nothing bounds what a label takes from a bean's name, so the budget must be free to cut it.
    if entry.beans[0].labels.iter().any(|(_, label)| !matches!(label, Label::Fixed(_))) {
        Arc::make_mut(&mut entry.metric).scope = entry.metric.scope.max(Scope::Topic);
    }
    Ok(entry)
}

impl Series {
    fn entry(&self, section: &Arc<str>, words: &[Choice]) -> Result<CatalogEntry, CatalogError> {
        let mut beans = Vec::new();
        for bean in &self.bean {
            let axes = bean.each.iter().map(|(key, texts)| {
                texts.iter().map(move |(value, text)| Choice { key, value, text })
            });
            for labels in axes.multi_cartesian_product() {
                beans.push(bean.source(words, &labels)?);
            }
        }
        let default_combine = if self.kind == Kind::Gauge { Combine::Max } else { Combine::Sum };
        let labels = beans.first().map_or(self.labels.clone(), |bean| {
            bean.labels.iter().map(|(key, _)| key.to_string()).collect()
        });
        Ok(CatalogEntry {
            metric: Arc::new(Metric {
                name: fill(&self.name, words).into(),
                kind: self.kind,
                unit: self.unit.as_str().into(),
                help: fill(&self.help, words).into(),
                scope: Scope::of_labels(labels.iter().map(String::as_str)),
                is_private: false,
            }),
            section: section.clone(),
            source: self.source,
            labels,
            needs: self.needs.iter().chain(&self.only_if).cloned().collect(),
            internal: self.internal,
            beans,
            only_if: self.only_if.clone(),
            slow: self.slow,
            fallback: self.fallback,
            on_request: self.on_request,
            skip_zero: self.skip_zero,
            top: self.top,
            combine: self.combine.unwrap_or(default_combine),
            shares: self
                .shares
                .clone()
                .map(|it| SharedFigure { series: fill(&it.series, words), ..it }),
        })
    }
}

impl Bean {
    fn source(&self, words: &[Choice], labels: &[Choice]) -> Result<BeanSource, CatalogError> {
        let filled = |text: &str| fill(&fill(text, words), labels);
        let chosen = labels.iter().map(|choice| Label::parse(choice.key, choice.value));
        let written = self.labels.iter().map(|(key, text)| Label::parse(key, text));
        let pattern = filled(&self.pattern);
        Ok(BeanSource {
            pattern: pattern.parse().map_err(|error| CatalogError::Pattern(pattern, error))?,
            attribute: filled(self.attribute.as_deref().unwrap_or("Value")),
            member: self.member.as_deref().map(filled),
            equals: self.equals.clone(),
            labels: written.chain(chosen).collect::<Result<_, _>>()?,
            conversion: self.conversion,
            on: self.on.clone().unwrap_or(vec![Role::Broker]),
            since: self.since,
            until: self.until,
            lazy: self.lazy,
            blank: self.blank,
            scale: self.scale.unwrap_or(1.0),
            offset: self.offset,
            min: self.min.unwrap_or(f64::MIN),
            max: self.max.unwrap_or(f64::MAX),
        })
    }
}

fn fill(text: &str, choices: &[Choice]) -> String {
    let mut text = text.to_owned();
    for choice in choices {
        text = text.replace(&format!("<{}>", choice.key), choice.text);
    }
    text
}
