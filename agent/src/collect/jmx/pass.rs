//! One round's reading of one feed: which beans to ask, and what their answers come to.

use std::time::Instant;

use brokerguard_jmx::ObjectName;

use super::{
    feed::Feed,
    reader::{Answer, Ask, Loss},
    take::{Memory, Taken},
    tap::Tap,
};
use crate::{
    collect::{
        Wanted,
        catalog::{BeanSource, Combine, Entry, Take},
    },
    model::{Node, text::printable},
    series::{Coverage, Labels, Reading},
};

pub(super) struct Pass<'a> {
    entry: &'a Entry,
    due: Vec<(&'a ObjectName, &'a BeanSource, &'a mut Tap)>,
    /// What is known without asking.
    taken: Vec<(Labels, Taken)>,
    cut: usize,
    missing: Vec<ObjectName>,
    /// Too little is known of the node to say which beans it has.
    is_unsure: bool,
}

/// What reading a feed came to.
pub(super) struct Yield {
    pub reading: Reading,
    /// Beans past the limit.
    pub cut: usize,
    pub losses: Vec<Loss>,
    /// About the first bean that gave no number.
    pub warning: Option<String>,
    /// Patterns that this node should have a bean for.
    pub missing: Vec<ObjectName>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(feed: &'a mut Feed, node: &Node, wanted: &Wanted) -> Self {
        let entry = &*feed.entry;
        let name = &entry.metric.name;
        let applies: Vec<_> = entry.beans.iter().map(|source| source.applies_to(node)).collect();
        let mut present = vec![false; applies.len()];
        let (mut taken, mut due, mut cut) = (Vec::new(), Vec::new(), 0);
        let (limit, admits) = (wanted.beans(name), wanted.admission(name));
        for ((bean, place), tap) in &mut feed.taps {
            present[*place] = true;
            let source = &entry.beans[*place];
            if applies[*place] != Some(true) {
                continue;
            } else if !admits(&tap.labels) {
                tap.memory = Memory::default();
            } else if source.take == Take::One {
                taken.push((tap.labels.clone(), Taken::Value(1.0)));
            } else if due.len() < limit {
                due.push((bean, source, tap));
            } else {
                cut += 1;
                tap.memory = Memory::default();
                taken.push((tap.labels.clone(), Taken::Unknown));
            }
        }
        let sources = entry.beans.iter().zip(&applies).zip(present);
        let missing = sources
            .filter(|((source, applies), present)| {
                **applies == Some(true) && !source.lazy && !present
            })
            .map(|((source, _), _)| source.pattern.clone())
            .collect();
        Self { entry, due, taken, cut, missing, is_unsure: applies.contains(&None) }
    }

    pub(super) fn asks(&mut self) -> impl Iterator<Item = Ask<'_>> {
        let series = &self.entry.metric.name;
        let due = self.due.iter_mut();
        due.map(move |(bean, source, tap)| Ask { series, bean, read: tap.request(source, bean) })
    }

    /// Takes one answer for each of its asks.
    pub(super) fn settle(self, answers: &mut impl Iterator<Item = Answer>) -> Yield {
        let Self { entry, due, mut taken, cut, missing, is_unsure } = self;
        let (now, mut losses, mut warning) = (Instant::now(), Vec::new(), None);
        for ((bean, source, tap), answer) in due.into_iter().zip(answers) {
            let result = match answer {
                Answer::Values(values) => {
                    tap.take(source, entry.metric.kind, &values, now).map_err(|_| Loss::Invalid)
                }
                Answer::Gone if source.lazy => Ok(Taken::Nothing),
                Answer::Gone => Ok(Taken::Unknown),
                Answer::Lost(loss) => Err(loss),
            };
            if let (Err(Loss::Invalid | Loss::Error), None) = (result, &warning) {
                warning = Some(format!(
                    "{} is incomplete: {} has no usable number in {}; check the attribute, or narrow the pattern",
                    entry.metric.name,
                    printable(bean.as_str()),
                    source.attribute
                ));
            }
            losses.extend(result.err());
            taken.push((tap.labels.clone(), result.unwrap_or(Taken::Unknown)));
        }
        let mut reading = combine(entry, taken);
        if is_unsure || !missing.is_empty() {
            reading.coverage = Coverage::Partial;
        }
        Yield { reading, cut, losses, warning, missing }
    }
}

/// A label set with any unknown part has no value, since a smaller sum would pass for the truth.
fn combine(entry: &Entry, mut taken: Vec<(Labels, Taken)>) -> Reading {
    let mut reading = Reading::complete(&entry.metric, []);
    taken.retain(|(_, taken)| *taken != Taken::Nothing);
    taken.sort_by(|(a, _), (b, _)| a.cmp(b));
    for parts in taken.chunk_by(|(a, _), (b, _)| a == b) {
        let values = parts.iter().map(|(_, taken)| match taken {
            Taken::Value(value) => Some(*value),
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
