//! One bean, with the series that it gave when it was last read.

use std::{collections::HashSet, sync::Arc};

use brokerguard_jmx::{ObjectName, Read, Value};
use itertools::Itertools;

use crate::{
    model::{ExporterFamily, ExporterSeries},
    names::exporter::{BeanRule, Place, Spelling, ValueRule},
    series::Labels,
};

pub(super) struct Bean {
    /// The index of the group that decides when it is read.
    pub group: usize,
    /// It names the beans that are skipped together if some of them block.
    pub part: Arc<str>,
    /// The bean's topic, for the filter of the export.
    pub topic: Labels,
    /// Its values are not missing, and nothing suggests that they have changed.
    pub is_current: bool,
    /// Its last read failed, or a limit left it out.
    pub is_unread: bool,
    /// If only some names are wanted, those that it may give, each with its attribute.
    pub wanted: Option<Vec<(Arc<str>, &'static str)>>,
    /// The attributes that the bean has, once that is known.
    attributes: Option<Vec<&'static str>>,
    series: Vec<Series>,
}

struct Series {
    name: Arc<str>,
    labels: Labels,
    rule: &'static ValueRule,
    attribute: &'static str,
    member: Option<&'static str>,
    value: Option<f64>,
}

/// Thousands of beans have the same few names, keys and topics, so each text is kept once.
#[derive(Default)]
pub(super) struct Texts(HashSet<Arc<str>>);

impl Texts {
    pub(super) fn share(&mut self, text: &str) -> Arc<str> {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let shared = Arc::<str>::from(text);
            self.0.insert(shared.clone());
            shared
        })
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|text| Arc::strong_count(text) > 1);
    }
}

impl Bean {
    pub(super) fn new(name: &ObjectName, group: usize, texts: &mut Texts) -> Self {
        let part = texts.share(&Place::of(name).fill("the {type} part of /metrics"));
        let topic = name.property("topic").map(|topic| (texts.share("topic"), texts.share(&topic)));
        let topic = Labels::new(topic);
        Self {
            group,
            part,
            topic,
            is_current: false,
            is_unread: false,
            wanted: None,
            attributes: None,
            series: Vec::new(),
        }
    }

    /// The attributes that the next read asks for.
    pub(super) fn attributes(&self, name: &ObjectName, rule: &BeanRule) -> Vec<&'static str> {
        self.attributes.clone().unwrap_or_else(|| {
            if let Some(wanted) = &self.wanted {
                return wanted.iter().map(|(_, attribute)| *attribute).unique().collect();
            }
            let all = rule.value_rules(name).flat_map(|rule| &rule.attributes);
            all.map(String::as_str).unique().collect()
        })
    }

    /// Kafka's own kind of bean, which has no `name`, logs a warning if a call for several
    /// attributes has one that it lacks. So its attributes are first tried one by one.
    pub(super) fn reads(&self, name: &ObjectName, attributes: &[&str]) -> Vec<Read> {
        let is_unsafe = self.attributes.is_none() && name.property("name").is_none();
        let size = if is_unsafe { 1 } else { attributes.len().max(1) };
        attributes.chunks(size).map(|chunk| Read::new(name, chunk)).collect()
    }

    /// `values` has the attributes that the bean gave.
    pub(super) fn accept(
        &mut self,
        name: &ObjectName,
        rule: &BeanRule,
        values: &[(&'static str, Value)],
        texts: &mut Texts,
    ) {
        match &self.attributes {
            None => {
                self.series = series(name, rule, values, texts);
                let given = Vec::from_iter(values.iter().map(|(attribute, _)| *attribute));
                self.attributes = (!given.is_empty()).then_some(given);
            }
            // An attribute has gone or its getter threw, so the next read tries them all again.
            Some(known) if known.len() != values.len() => self.attributes = None,
            Some(_) => {}
        }
        for series in &mut self.series {
            let given = values.iter().find(|(attribute, _)| *attribute == series.attribute);
            series.value = given.and_then(|(_, value)| series.number(value));
        }
        self.is_current = self.attributes.is_some();
        self.is_unread = self.series.iter().any(|series| series.value.is_none());
    }

    pub(super) fn forget_values(&mut self) {
        self.is_current = false;
        for series in &mut self.series {
            series.value = None;
        }
    }

    pub(super) fn add_to(&self, all: &mut ExporterSeries) {
        for series in &self.series {
            let Some(value) = series.value else { continue };
            let new = || ExporterFamily { kind: series.rule.kind, values: Vec::new() };
            let family = all.entry(series.name.clone()).or_insert_with(new);
            family.values.push((series.labels.clone(), value));
        }
    }
}

impl Series {
    fn number(&mut self, value: &Value) -> Option<f64> {
        let value = self.member.map_or(Some(value), |member| value.member(member))?;
        let Some(key) = &self.rule.text_label else {
            return Some(value.as_number()? / self.rule.divisor.unwrap_or(1.0));
        };
        let others = self.labels.iter().map(|(key, text)| (&**key, &**text));
        self.labels = Labels::new(others.chain([(key.as_str(), value.as_text()?)]));
        Some(1.0)
    }
}

fn series(
    bean: &ObjectName,
    rule: &BeanRule,
    values: &[(&'static str, Value)],
    texts: &mut Texts,
) -> Vec<Series> {
    let mut all = Vec::<Series>::new();
    for Spelling { name, rule, attribute, member } in rule.spellings(bean) {
        if values.iter().all(|(given, _)| *given != attribute) {
            continue;
        }
        let stem_ends_at = rule.if_name_has.as_deref();
        let place = Place { bean, attribute, member: member.unwrap_or(""), stem_ends_at };
        let labels = labels(rule, &place, texts);
        // Several spellings of one value share their labels.
        let labels =
            all.last().map(|it| &it.labels).filter(|it| **it == labels).cloned().unwrap_or(labels);
        all.push(Series { name: texts.share(&name), labels, rule, attribute, member, value: None });
    }
    all.shrink_to_fit();
    all
}

fn labels(rule: &ValueRule, place: &Place, texts: &mut Texts) -> Labels {
    let mut pairs = Vec::new();
    for (key, text) in place.bean.properties() {
        pairs.extend(rule.label_of(key).map(|key| (texts.share(&key), texts.share(text))));
    }
    for (key, template) in &rule.labels {
        pairs.push((texts.share(key), texts.share(&place.fill(template))));
    }
    Labels::new(pairs)
}
