//! Reads one series in one round: picks the beans to request, and combines their values.

use std::{collections::BTreeSet, time::Instant};

use brokerguard_jmx::ObjectName;

use super::{
    batch_reader::{BeanReply, BeanRequest, DropReason},
    bean_reader::BeanReader,
    binding::SeriesBinding,
    conversion::{BeanHistory, Sample},
    idle_topics::IdleTopics,
};
use crate::{
    collect::{
        Round,
        catalog::{BeanSource, CatalogEntry, Combine, Conversion},
    },
    model::text::printable,
    series::{Coverage, Gap, Labels, Reading},
};

pub(super) struct SeriesRead<'a> {
    entry: &'a CatalogEntry,
    to_read: Vec<(&'a ObjectName, &'a BeanSource, &'a mut BeanReader)>,
    /// These are known without a request.
    samples: Vec<(Labels, Sample)>,
    beans_over_limit: usize,
    missing: Vec<ObjectName>,
    /// Too little is known about the node to say which beans it has.
    is_unsure: bool,
}

impl<'a> SeriesRead<'a> {
    pub(super) fn new(binding: &'a mut SeriesBinding, round: &Round) -> Self {
        let entry = &*binding.entry;
        let applies = Vec::from_iter(entry.beans.iter().map(|it| it.applies_to(&round.node)));
        let limit = round.wanted.max_beans(&entry.metric.name);
        let admits = round.wanted.label_filter(&entry.metric.name);
        let idle_topics = IdleTopics::for_series(&entry.metric.name, &round.readings);
        let mut present = vec![false; applies.len()];
        let mut to_read = Vec::new();
        let mut samples = Vec::new();
        let mut unchanged = 0;
        let mut beans_over_limit = 0;
        for ((bean, index), reader) in &mut binding.readers {
            present[*index] = true;
            let source = &entry.beans[*index];
            let was_unchanged = std::mem::take(&mut reader.is_unchanged);
            if applies[*index] != Some(true) {
                continue;
            } else if !admits(&reader.labels) {
                reader.history = BeanHistory::default();
            } else if source.conversion == Conversion::One {
                samples.push((reader.labels.clone(), Sample::Value(1.0)));
            } else if to_read.len() + unchanged < limit {
                reader.is_unchanged = idle_topics.contains(&reader.labels);
                if was_unchanged && reader.is_unchanged {
                    unchanged += 1;
                    samples.push((reader.labels.clone(), Sample::Value(0.0)));
                } else {
                    to_read.push((bean, source, reader));
                }
            } else {
                beans_over_limit += 1;
                reader.history = BeanHistory::default();
                samples.push((reader.labels.clone(), Sample::Unknown));
            }
        }
        let mut missing = Vec::new();
        for (index, source) in entry.beans.iter().enumerate() {
            // A policy may ask for a topic that has no bean here.
            let is_required = !source.lazy && !entry.on_request;
            if applies[index] == Some(true) && is_required && !present[index] {
                missing.push(source.pattern.clone());
            }
        }
        let is_unsure = applies.contains(&None);
        Self { entry, to_read, samples, beans_over_limit, missing, is_unsure }
    }

    pub(super) fn requests(&mut self) -> impl Iterator<Item = BeanRequest<'_>> {
        let series = &self.entry.metric.name;
        self.to_read.iter_mut().map(move |(bean, source, reader)| {
            let read = reader.request(source, bean);
            BeanRequest { series, bean, read }
        })
    }

    /// Takes one reply for each request, and records in `round` whatever went wrong.
    pub(super) fn finish(
        mut self,
        replies: &mut impl Iterator<Item = BeanReply>,
        round: &mut Round,
        missing_built_in: &mut BTreeSet<ObjectName>,
    ) -> Reading {
        let metric = &self.entry.metric;
        let now = Instant::now();
        let mut warning = None;
        for ((bean, source, reader), reply) in self.to_read.into_iter().zip(replies) {
            let result = match reply {
                BeanReply::Values(values) => {
                    reader.sample(source, metric.kind, &values, now).ok_or(DropReason::Invalid)
                }
                BeanReply::Gone if source.lazy => Ok(Sample::Absent),
                BeanReply::Gone => Ok(Sample::Unknown),
                BeanReply::Dropped(reason) => Err(reason),
            };
            reader.is_unchanged &= matches!(result, Ok(Sample::Value(_)));
            if let Err(reason) = result {
                round.stats.dropped.push(reason);
                if warning.is_none() && matches!(reason, DropReason::Invalid | DropReason::Error) {
                    warning = Some(format!(
                        "{} is incomplete: {} has no usable number in {}; check the attribute, or narrow the pattern",
                        metric.name,
                        printable(bean.as_str()),
                        source.attribute
                    ));
                }
            }
            self.samples.push((reader.labels.clone(), result.unwrap_or(Sample::Unknown)));
        }
        let mut reading = combine(self.entry, self.samples);
        if self.is_unsure || !self.missing.is_empty() {
            reading.coverage = Coverage::Partial;
        }
        if self.beans_over_limit > 0 {
            reading.mark_partial(Gap::Cut);
            round.cuts.insert(metric.name.clone(), self.beans_over_limit);
        }
        if self.entry.is_built_in() {
            missing_built_in.extend(self.missing);
        } else if let Some(pattern) = self.missing.first() {
            let fix = if metric.is_private {
                "declare the bean as optional"
            } else {
                "set optional = true in its [[bean]]"
            };
            warning = Some(format!(
                "{} is unreadable: no bean matches {}; check the pattern, or {fix}",
                metric.name,
                printable(pattern.as_str())
            ));
        }
        round.warnings.extend(warning);
        reading
    }
}

/// A label set with any unknown part has no value, because a partial sum would look complete.
fn combine(entry: &CatalogEntry, mut samples: Vec<(Labels, Sample)>) -> Reading {
    let mut reading = Reading::complete(&entry.metric, []);
    samples.retain(|(_, sample)| *sample != Sample::Absent);
    samples.sort_by(|(a, _), (b, _)| a.cmp(b));
    for parts in samples.chunk_by(|(a, _), (b, _)| a == b) {
        let values = parts.iter().map(|(_, sample)| match sample {
            Sample::Value(value) => Some(*value),
            _ => None,
        });
        let value = match entry.combine {
            Combine::Sum => values.sum(),
            Combine::Mean => values.sum::<Option<f64>>().map(|sum| sum / parts.len() as f64),
            Combine::Max => values.into_iter().try_fold(f64::MIN, |max, next| Some(max.max(next?))),
        };
        match value.filter(|value: &f64| value.is_finite()) {
            None => reading.coverage = Coverage::Partial,
            Some(0.0) if entry.skip_zero => {}
            Some(value) => reading.values.push((parts[0].0.clone(), value)),
        }
    }
    if let Some(top) = entry.top {
        reading.values.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        reading.values.truncate(top);
    }
    reading
}
