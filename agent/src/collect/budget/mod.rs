//! Keeps the pairs of group and topic within their limit, and the export within `export.max_series`.
//!
//! The export limit never takes a series from a policy: that series is only not exported. Each cut
//! keeps the groups that are furthest behind, and then the topics that sort first. So the same
//! series survive from round to round, and a topic that survives has all of its series.

mod pacing;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;
pub(super) use pacing::DetailPacing;

use super::{Round, catalog::Catalog, groups::Urgencies};
use crate::{
    config::Export,
    model::{RequestList, Unexported},
    series::{Gap, Labels, Reading, Scope},
};

/// This series reports the cuts, so it is made after them.
pub(super) const SERIES: &str = "brokerguard.series.cut";

/// The history of these pairs takes most of the memory that groups cost.
const MAX_PAIRS: usize = 20_000;
const OF_GROUPS: &str = "kafka.consumer_group.";

/// How many series of each name were left out.
pub(super) type Cuts = BTreeMap<Arc<str>, usize>;

#[derive(Default)]
pub(super) struct LimitOutcome {
    pub cuts: Cuts,
    pub unexported: Unexported,
    pub warnings: Vec<String>,
}

/// The order in which series get a share of the limit. Broker-wide series are not counted.
#[derive(Clone, Copy, PartialEq)]
enum Priority {
    /// These are read only during a fault, such as which partitions are at their min ISR.
    Faults,
    Topics,
    Partitions,
}

pub(super) fn enforce(readings: &mut [Reading], round: &Round) -> LimitOutcome {
    let unread = &round.cuts;
    let mut outcome = LimitOutcome { cuts: unread.clone(), ..LimitOutcome::default() };
    if !unread.is_empty() {
        outcome.warnings.push(format!(
            "some beans of {} are not read, because of a limit; raise export.max_series, or the max_beans of the policy that reads them",
            unread.keys().join(", ")
        ));
    }
    for reading in readings.iter_mut().filter(|it| unread.contains_key(&it.metric.name)) {
        reading.mark_partial(Gap::Cut);
    }
    outcome.limit_to_requests(readings, round);
    outcome.limit_pairs(readings, MAX_PAIRS);
    outcome.limit_export(readings, round);
    outcome
}

impl LimitOutcome {
    /// A source may read more than was asked for, such as a whole topic for one partition.
    fn limit_to_requests(&mut self, readings: &mut [Reading], round: &Round) {
        for reading in readings {
            if let Some(requests) = round.wanted.requested.get(&reading.metric.name) {
                reading.keep_requested(requests);
            }
        }
        if !round.wanted.cut_requests.is_empty() {
            self.warnings.push(format!(
                "some requests for {} are not read, because the limit for a series is {} for each policy and {} in all; make the policies request less",
                round.wanted.cut_requests.join(", "),
                RequestList::MAX_OF_POLICY,
                RequestList::MAX_IN_ALL,
            ));
        }
    }

    /// A pair keeps all of its series or none, since a policy needs them together.
    fn limit_pairs(&mut self, readings: &mut [Reading], most: usize) {
        let is_of_pairs =
            |it: &Reading| it.metric.name.starts_with(OF_GROUPS) && it.metric.scope == Scope::Topic;
        if readings.iter().filter(|it| is_of_pairs(it)).all(|it| it.values.len() <= most) {
            return;
        }
        let all = readings.iter().filter(|it| is_of_pairs(it)).flat_map(|it| &it.values);
        let all = all.map(|(labels, _)| labels).filter(|labels| labels.get("topic").is_some());
        let dropped = least_urgent(all.unique().collect(), most, &Urgencies::new(readings));
        if dropped.is_empty() {
            return;
        }
        for reading in readings.iter_mut().filter(|it| is_of_pairs(it)) {
            let count = drop_series(reading, &dropped);
            if count > 0 {
                *self.cuts.entry(reading.metric.name.clone()).or_default() += count;
            }
        }
        self.warnings.push(format!(
            "this broker's groups exceed the limit of {most} pairs of group and topic, so policies do not see the pairs that are least behind; delete the groups that are no longer used"
        ));
    }

    /// The names of one tier share what is left evenly.
    fn limit_export(&mut self, readings: &mut [Reading], round: &Round) {
        let export = &round.wanted.export;
        let sizes = Vec::from_iter(readings.iter().map(|it| exported(it, export).count()));
        let mut left = export.max_series;
        let mut urgencies = None;
        let mut cuts = Cuts::new();
        for priority in [Priority::Faults, Priority::Topics, Priority::Partitions] {
            let mut peers = Vec::from_iter(0..readings.len());
            peers.retain(|&index| Priority::of(&readings[index], round.catalog) == Some(priority));
            peers.sort_by_key(|&index| sizes[index]);
            for (served, &index) in peers.iter().enumerate() {
                let share = sizes[index].min(left / (peers.len() - served));
                left -= share;
                if share == sizes[index] {
                    continue;
                }
                let urgencies = urgencies.get_or_insert_with(|| Urgencies::new(readings));
                let reading = &mut readings[index];
                let dropped = least_urgent(exported(reading, export).collect(), share, urgencies);
                let name = reading.metric.name.clone();
                cuts.insert(name.clone(), dropped.len());
                if round.wanted.is_read_by_policy(&name) {
                    self.unexported.insert(name, dropped);
                } else {
                    drop_series(reading, &dropped);
                }
            }
        }
        if !cuts.is_empty() {
            self.warnings.push(format!(
                "some series of {} are not exported, because of a limit; raise export.max_series, or filter with export.topics and export.groups",
                cuts.keys().join(", ")
            ));
        }
        for (name, count) in cuts {
            *self.cuts.entry(name).or_default() += count;
        }
    }
}

impl Priority {
    fn of(reading: &Reading, catalog: &Catalog) -> Option<Self> {
        let entry = catalog.get(&reading.metric.name);
        let is_fault = entry.is_some_and(|it| it.only_if.is_some() || it.on_request);
        match reading.metric.scope {
            Scope::Broker => None,
            _ if is_fault => Some(Self::Faults),
            Scope::Topic => Some(Self::Topics),
            Scope::Partition => Some(Self::Partitions),
        }
    }
}

fn exported<'r>(reading: &'r Reading, export: &Export) -> impl Iterator<Item = &'r Labels> {
    let values = if export.wants_metric(&reading.metric) { &reading.values[..] } else { &[] };
    values.iter().map(|(labels, _)| labels).filter(|labels| export.wants_labels(labels))
}

/// Returns all but the `kept` most urgent series.
fn least_urgent(mut series: Vec<&Labels>, kept: usize, urgencies: &Urgencies) -> HashSet<Labels> {
    series.sort_by_cached_key(|&it| (Reverse(urgencies.of(it)), it.get("topic"), it));
    series.into_iter().skip(kept).cloned().collect()
}

/// Returns how many series it removed.
fn drop_series(reading: &mut Reading, dropped: &HashSet<Labels>) -> usize {
    let before = reading.values.len();
    reading.values.retain(|(labels, _)| !dropped.contains(labels));
    if reading.values.len() < before {
        reading.mark_partial(Gap::Cut);
    }
    before - reading.values.len()
}

pub(super) fn cuts_reading(catalog: &Catalog, cuts: Cuts) -> Reading {
    let values = cuts.into_iter().map(|(name, cut)| (Labels::new([("name", name)]), cut as f64));
    Reading::complete(catalog.metric(SERIES), values)
}

#[cfg(test)]
mod tests;
