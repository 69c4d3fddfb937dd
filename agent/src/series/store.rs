//! Every series that the agent holds, with as much history as its policies need.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use super::{
    Coverage, Gap, Kind, Labels, Metric, Point, Reading, Timestamp,
    all_points::AllPoints,
    history::{History, LONGEST_PAUSE},
};

/// A series that may still exist, but has had no value for this long, is forgotten.
const SILENCE_LIMIT: Duration = Duration::from_secs(15 * 60);
/// Of one name. Labels that churn would otherwise pile up for as long as its readings are partial.
pub(super) const MAX_SILENT: usize = 100_000;
/// Ended counters whose totals are remembered, in each of two generations.
const ENDED_COUNTERS: usize = 25_000;

#[derive(Clone, Debug, Default)]
pub struct Store {
    pub(super) families: BTreeMap<Arc<str>, Family>,
    ended: EndedTotals,
    /// The history from before a restart of the agent. Each series takes its own at its next value.
    inherited: BTreeMap<Arc<str>, BTreeMap<Labels, History>>,
    inherited_points: BTreeMap<Arc<str>, AllPoints>,
    inherited_until: Timestamp,
}

/// How much of its past a series keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub thinned: Duration,
    pub every_point: Duration,
}

impl From<Duration> for Retention {
    fn from(thinned: Duration) -> Self {
        Self { thinned, every_point: Duration::ZERO }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Family {
    pub metric: Arc<Metric>,
    pub gap: Option<Gap>,
    /// When it was last recorded. Only a series with a point at that time has a current value.
    pub at: Timestamp,
    last_readable: Option<Timestamp>,
    is_on_request: bool,
    pub series: BTreeMap<Labels, Series>,
    pub all_points: Option<AllPoints>,
    /// The most labels that any of its series has had.
    most_labels: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    pub history: History,
    increase: f64,
}

/// The current value of one series.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub metric: &'a Arc<Metric>,
    pub labels: &'a Labels,
    pub value: f64,
    /// For a counter, what the last round added.
    pub increase: f64,
}

impl Store {
    pub fn record(&mut self, at: Timestamp, reading: &Reading, retention: impl Into<Retention>) {
        let Retention { thinned: retention, every_point } = retention.into();
        let metric = &reading.metric;
        let family = self.families.entry(metric.name.clone()).or_insert_with(|| Family {
            metric: metric.clone(),
            gap: None,
            at,
            last_readable: None,
            is_on_request: false,
            series: BTreeMap::new(),
            all_points: None,
            most_labels: 0,
        });
        family.metric = metric.clone();
        family.gap = reading.gap();
        family.at = at;
        family.is_on_request = reading.answered.is_some();

        let (ended, last_readable) = (&mut self.ended, family.last_readable);
        let mut add = |series: &mut Series, labels: &Labels, mut value: f64| {
            if metric.kind == Kind::Counter {
                let before = series.history.last().map(|last| last.value).unwrap_or_else(|| {
                    let total = ended.take(metric, labels);
                    // So that the first increase of a new counter shows in its rate.
                    if let Some(at) = last_readable {
                        series.history.push(Point { at, value: total }, retention);
                    }
                    total
                });
                series.increase = value;
                value += before;
            }
            series.history.push(Point { at, value }, retention);
        };
        // Most readings are sorted and have the series of the round before, so need no search.
        let mut done = 0;
        for ((known, series), (labels, value)) in family.series.iter_mut().zip(&reading.values) {
            if known != labels {
                break;
            }
            add(series, labels, *value);
            done += 1;
        }
        for (labels, value) in &reading.values[done..] {
            family.most_labels = family.most_labels.max(labels.iter().len());
            add(family.series.entry(labels.clone()).or_default(), labels, *value);
        }

        if let Some(inherited) = self.inherited.get_mut(&metric.name) {
            for (labels, series) in &mut family.series {
                if let Some(earlier) = inherited.remove(labels) {
                    series.history.prepend(earlier, metric.kind, retention);
                }
            }
            if inherited.is_empty() {
                self.inherited.remove(&metric.name);
            }
        }

        let oldest = match reading.coverage {
            Coverage::Complete => at,
            Coverage::Partial if family.series.len() > reading.values.len() + MAX_SILENT => at,
            Coverage::Partial => at - retention.max(SILENCE_LIMIT),
        };
        family.end_series_before(oldest, &mut self.ended);
        if !reading.is_unreadable() {
            family.last_readable = Some(at);
        }
        family.keep_every_point(every_point, self.inherited_points.remove(&metric.name));
    }

    /// Takes the history of an earlier run of the agent. None of its values becomes a current one.
    pub fn inherit(&mut self, earlier: Store, now: Timestamp) {
        self.inherited = earlier.inherited;
        self.inherited_points = earlier.inherited_points;
        self.inherited_until = now + LONGEST_PAUSE;
        for (name, family) in earlier.families.into_iter().filter(|(_, it)| !it.is_on_request) {
            self.inherited_points.extend(family.all_points.map(|all| (name.clone(), all)));
            let histories = family.series.into_iter().map(|(labels, it)| (labels, it.history));
            self.inherited.entry(name).or_default().extend(histories);
        }
    }

    /// Goes on as the store of an agent that has just started again.
    pub fn restart(&mut self, now: Timestamp) {
        let earlier = std::mem::take(self);
        self.inherit(earlier, now);
    }

    /// Forgets every name that was last recorded before `at`.
    pub fn forget_before(&mut self, at: Timestamp) {
        if at > self.inherited_until {
            self.inherited.clear();
            self.inherited_points.clear();
        }
        self.forget(at, |_| true);
    }

    /// An answer to a request holds only for its own round, so it must not pass for a current one.
    pub fn forget_answers_before(&mut self, at: Timestamp) {
        self.forget(at, |family| family.is_on_request);
    }

    fn forget(&mut self, before: Timestamp, chosen: impl Fn(&Family) -> bool) {
        self.families.retain(|_, family| {
            let is_over = family.at < before && chosen(family);
            if is_over {
                family.end_series_before(before, &mut self.ended);
            }
            !is_over
        });
    }

    /// Every series that had a value in its last reading, by name and then by labels.
    pub fn samples(&self) -> impl Iterator<Item = Sample<'_>> {
        self.samples_of(|_| true)
    }

    pub fn samples_of(&self, chosen: impl Fn(&Metric) -> bool) -> impl Iterator<Item = Sample<'_>> {
        let families = self.families.values().filter(move |family| chosen(&family.metric));
        families.flat_map(|family| {
            family.current().map(|(labels, series, value)| Sample {
                metric: &family.metric,
                labels,
                value,
                increase: series.increase,
            })
        })
    }

    /// A copy of [`Self::samples`], with one reading for each name.
    pub fn latest(&self) -> Vec<Reading> {
        let readings = self.families.values().map(|family| {
            let mut values = Vec::with_capacity(family.series.len());
            values.extend(family.current().map(|(labels, _, value)| (labels.clone(), value)));
            Reading { values, ..Reading::complete(&family.metric, []) }
        });
        readings.collect()
    }

    /// Why series of this name are missing from its last reading, if any are.
    pub fn gap(&self, name: &str) -> Option<Gap> {
        self.families.get(name).map_or(Some(Gap::Unreadable), |family| family.gap)
    }

    /// For how much of the window this name was read, if it keeps every point.
    pub fn watched(&self, name: &str, window: Duration) -> Duration {
        let all = self.families.get(name).and_then(|family| family.all_points.as_ref());
        all.map_or(Duration::ZERO, |all| all.watched(window))
    }

    /// Series held in memory, with or without a current value.
    pub fn held(&self) -> usize {
        self.families.values().map(|family| family.series.len()).sum()
    }
}

impl Family {
    fn keep_every_point(&mut self, retention: Duration, inherited: Option<AllPoints>) {
        let earlier = self.all_points.take();
        if retention.is_zero() {
            return;
        }
        let mut all = earlier.unwrap_or(AllPoints::new(self.at));
        if let Some(inherited) = inherited {
            all.prepend(inherited);
        }
        if self.last_readable != Some(self.at) {
            all.note_unreadable(self.at);
        } else if self.gap.is_some() {
            all.note_partial(self.at);
        }
        all.add(self.at, self.current().map(|(labels, _, value)| (labels, value)), retention);
        self.all_points = Some(all);
    }

    pub(super) fn current(&self) -> impl Iterator<Item = (&Labels, &Series, f64)> {
        self.series
            .iter()
            .filter_map(|(labels, series)| Some((labels, series, self.value(series)?)))
    }

    /// The current series that have these labels, and how many were looked at to find them.
    /// Where no series has more labels, only one can match, and it is looked up.
    pub(super) fn matching(&self, wanted: &Labels) -> (Vec<(&Labels, &Series)>, usize) {
        let search = self.series.len().max(1).ilog2() as usize + 1;
        if wanted.iter().len() >= self.most_labels {
            let found = self.series.get_key_value(wanted);
            let current = found.filter(|(_, series)| self.value(series).is_some());
            return (Vec::from_iter(current), search);
        }
        let is_match = |(labels, series): &(&Labels, &Series)| {
            labels.includes(wanted) && self.value(series).is_some()
        };
        let Some(key) = self.first_key().filter(|key| wanted.get(key).is_some()) else {
            return (self.series.iter().filter(is_match).collect(), self.series.len());
        };
        // The series with one value of the first key, such as those of one group, are adjacent.
        let first = wanted.only(&[key]);
        let onwards = self.series.range::<Labels, _>(&first..);
        let mut found = Vec::from_iter(onwards.take_while(|(labels, _)| labels.includes(&first)));
        let looked_at = search + found.len();
        found.retain(is_match);
        (found, looked_at)
    }

    /// The key with which the labels of every series begin, if there is one.
    fn first_key(&self) -> Option<&str> {
        let (lowest, _) = self.series.first_key_value()?.0.iter().next()?;
        let (highest, _) = self.series.last_key_value()?.0.iter().next()?;
        (lowest == highest).then_some(&**lowest)
    }

    fn value(&self, series: &Series) -> Option<f64> {
        series.history.last().filter(|last| last.at == self.at).map(|last| last.value)
    }

    fn end_series_before(&mut self, oldest: Timestamp, ended: &mut EndedTotals) {
        self.series.retain(|labels, series| match series.history.last() {
            Some(last) if last.at < oldest => {
                if self.metric.kind == Kind::Counter {
                    ended.keep(&self.metric, labels, last.value);
                }
                false
            }
            _ => true,
        });
    }
}

/// The totals of counters that ended, so that one which comes back does not fall. A topic's
/// counters end whenever its last leader moves away. Only a hash of the identity is kept.
#[derive(Clone, Debug, Default)]
struct EndedTotals {
    hasher: RandomState,
    newer: HashMap<u64, f64>,
    older: HashMap<u64, f64>,
}

impl EndedTotals {
    fn keep(&mut self, metric: &Metric, labels: &Labels, total: f64) {
        if self.newer.len() >= ENDED_COUNTERS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.hasher.hash_one((&metric.name, labels)), total);
    }

    fn take(&mut self, metric: &Metric, labels: &Labels) -> f64 {
        let key = self.hasher.hash_one((&metric.name, labels));
        self.newer.remove(&key).or_else(|| self.older.remove(&key)).unwrap_or(0.0)
    }
}
