//! The form of the catalog's files. Fields mean what they do in [`Entry`] and [`BeanSource`].
//!
//! `each` repeats a table and fills in `<placeholders>`. On a series it lists plain words. On a
//! bean it is a label, and maps each of the label's values to the text that it has in JMX.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{BeanSource, Combine, Entry, Label, Role, Source, Take};
use crate::{
    model::Version,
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
    /// Only for a series that has no beans.
    labels: Vec<String>,
    needs: Vec<String>,
    internal: bool,
    bean: Vec<Bean>,
    only_if: Option<String>,
    slow: bool,
    fallback: bool,
    skip_zero: bool,
    top: Option<usize>,
    combine: Option<Combine>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Bean {
    pattern: String,
    /// `Value` unless set.
    attribute: Option<String>,
    member: Option<String>,
    each: BTreeMap<String, BTreeMap<String, String>>,
    labels: BTreeMap<String, String>,
    take: Take,
    /// A broker unless set.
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

pub(super) fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let file: File = toml::from_str(text).map_err(|error| error.to_string())?;
    let mut entries = Vec::new();
    for series in &file.series {
        let axes = series.each.iter().map(|(key, words)| {
            words.iter().map(|word| Choice { key, value: word, text: word }).collect()
        });
        for words in combinations(axes) {
            entries.push(series.entry(&file.title, &words)?);
        }
    }
    Ok(entries)
}

impl Series {
    fn entry(&self, section: &Arc<str>, words: &[Choice]) -> Result<Entry, String> {
        let mut beans = Vec::new();
        for bean in &self.bean {
            let axes = bean.each.iter().map(|(key, texts)| {
                texts.iter().map(|(value, text)| Choice { key, value, text }).collect()
            });
            for labels in combinations(axes) {
                beans.push(bean.source(words, &labels)?);
            }
        }
        let labels = beans.first().map_or(self.labels.clone(), |bean| {
            bean.labels.iter().map(|(key, _)| key.to_string()).collect()
        });
        Ok(Entry {
            metric: Arc::new(Metric {
                name: fill(&self.name, words).into(),
                kind: self.kind,
                unit: self.unit.as_str().into(),
                help: fill(&self.help, words).into(),
                scope: Scope::of_labels(labels.iter().map(String::as_str)),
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
            skip_zero: self.skip_zero,
            top: self.top,
            combine: self.combine.unwrap_or(Combine::usual(self.kind)),
        })
    }
}

impl Bean {
    fn source(&self, words: &[Choice], labels: &[Choice]) -> Result<BeanSource, String> {
        let filled = |text: &str| fill(&fill(text, words), labels);
        let chosen = labels.iter().map(|choice| Label::pair(choice.key, choice.value));
        let written = self.labels.iter().map(|(key, text)| Label::pair(key, text));
        let attribute = filled(self.attribute.as_deref().unwrap_or("Value"));
        let plain = BeanSource::new(&filled(&self.pattern), &attribute)?;
        Ok(BeanSource {
            member: self.member.as_deref().map(filled),
            labels: written.chain(chosen).collect::<Result<_, _>>()?,
            take: self.take,
            on: self.on.clone().unwrap_or(vec![Role::Broker]),
            since: self.since,
            until: self.until,
            lazy: self.lazy,
            blank: self.blank,
            scale: self.scale.unwrap_or(plain.scale),
            offset: self.offset,
            min: self.min.unwrap_or(plain.min),
            max: self.max.unwrap_or(plain.max),
            ..plain
        })
    }
}

/// Every way to take one choice from each axis.
fn combinations<'a>(axes: impl Iterator<Item = Vec<Choice<'a>>>) -> Vec<Vec<Choice<'a>>> {
    axes.fold(vec![Vec::new()], |sofar, axis| {
        let longer = |start: &Vec<Choice<'a>>| -> Vec<Vec<Choice<'a>>> {
            axis.iter().map(|&choice| [start, &[choice][..]].concat()).collect()
        };
        sofar.iter().flat_map(longer).collect()
    })
}

fn fill(text: &str, choices: &[Choice]) -> String {
    let put =
        |text: String, choice: &Choice| text.replace(&format!("<{}>", choice.key), choice.text);
    choices.iter().fold(text.to_owned(), put)
}
