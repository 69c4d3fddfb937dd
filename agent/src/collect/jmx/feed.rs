//! The beans behind one series name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use brokerguard_jmx::{Change, ObjectName};

use super::{take::Memory, tap::Tap};
use crate::{
    collect::catalog::Entry,
    series::{Coverage, Reading, Timestamp},
};

/// A slow series costs about this many reads a round, unless it would then get too old.
const SLOW_READS: usize = 500;
const SLOW_AGE: Duration = Duration::from_secs(60);

pub(super) type Feeds = BTreeMap<Arc<str>, Feed>;

pub(super) struct Feed {
    pub entry: Arc<Entry>,
    /// By bean, and by the place of its source in the entry.
    pub taps: BTreeMap<(ObjectName, usize), Tap>,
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

pub(super) fn watch(feeds: &mut Feeds, entry: &Arc<Entry>) {
    feeds.entry(entry.metric.name.clone()).or_insert_with(|| Feed::new(entry.clone()));
}

impl Feed {
    fn new(entry: Arc<Entry>) -> Self {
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
}
