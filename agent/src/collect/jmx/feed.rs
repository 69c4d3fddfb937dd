//! The beans behind one series name, and how their values become its reading.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Change, Error, ObjectName, Outcome, Read};

use super::{
    reader::Loss,
    take::{Memory, Taken},
    tap::Tap,
};
use crate::{
    collect::{
        Wanted,
        catalog::{Combine, Entry, Take},
    },
    model::{Node, text::printable},
    series::{Coverage, Labels, Reading, Timestamp},
};

/// A slow series costs about this many reads a round, unless it would then get too old.
const SLOW_READS: usize = 500;
const SLOW_AGE: Duration = Duration::from_secs(60);

pub(super) type Feeds = BTreeMap<Arc<str>, Feed>;

pub(super) struct Feed {
    pub entry: Arc<Entry>,
    /// By bean, and by the place of its source in the entry.
    taps: BTreeMap<(ObjectName, usize), Tap>,
    watching_since: Instant,
    /// Whether the beans have ever been listed for it.
    pub listed: bool,
    kept: Option<Kept>,
}

/// The last reading of a slow series.
struct Kept {
    reading: Reading,
    at: Timestamp,
    /// Of replicas and of leaders here, at that time.
    counts: [Option<f64>; 2],
    rounds_left: usize,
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

impl Feed {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self {
            entry,
            taps: BTreeMap::new(),
            watching_since: Instant::now(),
            listed: false,
            kept: None,
        }
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &ObjectName> {
        self.entry.beans.iter().map(|source| &source.pattern)
    }

    /// The JVM is another, so no count carries over.
    pub(super) fn forget(&mut self) {
        self.taps.clear();
        self.kept = None;
    }

    /// The last reading, if it may stand for this round too.
    pub(super) fn kept(&mut self, now: Timestamp, counts: [Option<f64>; 2]) -> Option<Reading> {
        let kept = self.kept.as_mut()?;
        kept.rounds_left = kept.rounds_left.checked_sub(1)?;
        (kept.counts == counts && now.since(kept.at) < SLOW_AGE).then(|| kept.reading.clone())
    }

    pub(super) fn keep(&mut self, reading: &Reading, at: Timestamp, counts: [Option<f64>; 2]) {
        let rounds_left = self.taps.len().saturating_sub(1) / SLOW_READS;
        self.kept = (self.entry.slow && rounds_left > 0 && reading.coverage == Coverage::Complete)
            .then(|| Kept { reading: reading.clone(), at, counts, rounds_left });
    }

    /// Takes a full listing. Only the beans that were there before we watched have a past to ignore.
    pub(super) fn list(&mut self, beans: &BTreeSet<ObjectName>, jvm_age: Duration) {
        let all_are_news = self.listed || jvm_age < self.watching_since.elapsed();
        let mut before = std::mem::take(&mut self.taps);
        for (place, source) in self.entry.beans.iter().enumerate() {
            for bean in source.pattern.select(beans) {
                let key = (bean.clone(), place);
                let tap = before.remove(&key).unwrap_or_else(|| {
                    let memory = if all_are_news { Memory::from_zero() } else { Memory::default() };
                    Tap::new(source, bean, memory)
                });
                self.taps.insert(key, tap);
            }
        }
        self.listed = true;
    }

    /// `beans` is what exists after all of this round's changes.
    pub(super) fn follow(&mut self, change: &Change, beans: &BTreeSet<ObjectName>) {
        let (Change::Registered(bean) | Change::Unregistered(bean)) = change;
        for place in self.sources_of(bean) {
            let key = (bean.clone(), place);
            // A Yammer metric, which has a `name`, starts again when it is registered again.
            // Kafka's own kind is registered again whenever it gains an attribute, and goes on.
            let starts_again = bean.property("name").is_some();
            if !beans.contains(bean) {
                self.taps.remove(&key);
            } else if starts_again || !self.taps.contains_key(&key) {
                let tap = Tap::new(&self.entry.beans[place], bean, Memory::from_zero());
                self.taps.insert(key, tap);
            }
        }
    }

    fn sources_of(&self, bean: &ObjectName) -> Vec<usize> {
        let sources = self.entry.beans.iter().enumerate();
        sources.filter(|(_, source)| source.pattern.matches(bean)).map(|(place, _)| place).collect()
    }

    pub(super) fn read(
        &mut self,
        node: &Node,
        wanted: &Wanted,
        ask: impl FnOnce(&[(&ObjectName, &Read)]) -> Result<Vec<Result<Outcome, Loss>>, Error>,
    ) -> Result<Yield, Error> {
        let entry = &*self.entry;
        let name = &entry.metric.name;
        let applies: Vec<_> = entry.beans.iter().map(|source| source.applies_to(node)).collect();
        let mut present = vec![false; applies.len()];
        let (mut taken, mut due, mut cut) = (Vec::new(), Vec::new(), 0);
        let limit = wanted.beans(name);
        for ((bean, place), tap) in &mut self.taps {
            present[*place] = true;
            let source = &entry.beans[*place];
            if applies[*place] != Some(true) {
                continue;
            } else if !wanted.admits(name, &tap.labels) {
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

        let requests = due.iter_mut().map(|(bean, source, tap)| (*bean, tap.request(source, bean)));
        let outcomes = ask(&requests.collect::<Vec<_>>())?;
        let (now, mut losses, mut warning) = (Instant::now(), Vec::new(), None);
        for ((bean, source, tap), outcome) in due.into_iter().zip(outcomes) {
            let result = match outcome {
                Ok(Outcome::Values(values)) => {
                    tap.take(source, entry.metric.kind, &values, now).map_err(|_| Loss::Invalid)
                }
                Ok(Outcome::Gone) if source.lazy => Ok(Taken::Nothing),
                Ok(Outcome::Gone) => Ok(Taken::Unknown),
                Ok(_) => Err(Loss::Error),
                Err(loss) => Err(loss),
            };
            if let (Err(Loss::Invalid | Loss::Error), None) = (result, &warning) {
                warning = Some(format!(
                    "{name} is incomplete: {} has no usable number in {}; check the attribute, or narrow the pattern",
                    printable(bean.as_str()),
                    source.attribute
                ));
            }
            losses.extend(result.err());
            taken.push((tap.labels.clone(), result.unwrap_or(Taken::Unknown)));
        }

        let sources = entry.beans.iter().zip(&applies).zip(present);
        let missing: Vec<_> = sources
            .filter(|((source, applies), present)| {
                **applies == Some(true) && !source.lazy && !present
            })
            .map(|((source, _), _)| source.pattern.clone())
            .collect();
        let mut reading = combine(entry, taken);
        if applies.contains(&None) || !missing.is_empty() {
            reading.coverage = Coverage::Partial;
        }
        Ok(Yield { reading, cut, losses, warning, missing })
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
