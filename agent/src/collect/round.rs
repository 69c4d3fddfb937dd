//! What the sources of one round share.

use std::{collections::BTreeMap, sync::Arc};

use super::{Wanted, catalog::Catalog};
use crate::{
    kafka::PartitionId,
    model::Node,
    series::{Coverage, Labels, Reading, Timestamp},
};

/// What a source is asked for.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub at: Timestamp,
    pub catalog: &'a Catalog,
    pub wanted: &'a Wanted,
    pub node: &'a Node,
    /// What earlier sources have read in this round.
    pub readings: &'a Readings,
}

impl Round<'_> {
    pub(super) fn complete(
        &self,
        name: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) -> Reading {
        Reading::complete(self.catalog.metric(name), values)
    }

    pub(super) fn single(&self, name: &str, value: f64) -> Reading {
        Reading::single(self.catalog.metric(name), value)
    }

    pub(super) fn absent(&self, name: &str) -> Reading {
        self.complete(name, [])
    }
}

/// What a source has to show. A wanted series that no source shows is unreadable.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub readings: Vec<Reading>,
    /// Each names a cause and its fix.
    pub warnings: Vec<String>,
}

impl Found {
    pub(super) fn warning(warning: impl ToString) -> Self {
        Self { readings: Vec::new(), warnings: vec![warning.to_string()] }
    }

    pub(super) fn and(mut self, other: Found) -> Self {
        self.readings.extend(other.readings);
        self.warnings.extend(other.warnings);
        self
    }
}

impl FromIterator<Reading> for Found {
    fn from_iter<I: IntoIterator<Item = Reading>>(readings: I) -> Self {
        Self { readings: readings.into_iter().collect(), warnings: Vec::new() }
    }
}

pub(super) fn partition_of(labels: &Labels) -> Option<PartitionId> {
    Some(PartitionId::new(labels.get("topic")?, labels.get("partition")?.parse().ok()?))
}

/// Readings by name.
#[derive(Debug, Default)]
pub(super) struct Readings(BTreeMap<Arc<str>, Reading>);

impl Readings {
    pub(super) fn get(&self, name: &str) -> Option<&Reading> {
        self.0.get(name)
    }

    /// All the series of a name, if none is missing.
    pub(super) fn all(&self, name: &str) -> Option<&[(Labels, f64)]> {
        let complete = self.get(name).filter(|reading| reading.coverage == Coverage::Complete);
        complete.map(|reading| &reading.values[..])
    }

    /// The value of a series without labels.
    pub(super) fn value(&self, name: &str) -> Option<f64> {
        self.get(name)?.values.first().map(|&(_, value)| value)
    }

    /// Of replicas and of leaders here. While they stand, so does most that is known of partitions.
    pub(super) fn replica_counts(&self) -> [Option<f64>; 2] {
        ["kafka.partition.count", "kafka.partition.leader.count"].map(|name| self.value(name))
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Reading> {
        self.0.remove(name)
    }
}

impl Extend<Reading> for Readings {
    fn extend<I: IntoIterator<Item = Reading>>(&mut self, readings: I) {
        self.0.extend(readings.into_iter().map(|reading| (reading.metric.name.clone(), reading)));
    }
}

/// Rounds 10 s apart, for testing one source on given readings.
#[cfg(test)]
pub(super) struct Rehearsal {
    pub readings: Readings,
    at: Timestamp,
    catalog: Catalog,
    found: Readings,
}

#[cfg(test)]
impl Default for Rehearsal {
    fn default() -> Self {
        let (readings, at, found) = Default::default();
        Self { readings, at, catalog: Catalog::built_in(), found }
    }
}

#[cfg(test)]
impl Rehearsal {
    pub(super) fn given<'a, L: IntoIterator<Item = (&'a str, &'a str)>>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = (L, f64)>,
    ) {
        let values = values.into_iter().map(|(labels, value)| (Labels::new(labels), value));
        self.readings.extend([Reading::complete(self.catalog.metric(name), values)]);
    }

    pub(super) fn play(&mut self, source: impl FnOnce(Round) -> Found) {
        self.at = self.at + std::time::Duration::from_secs(10);
        let Self { readings, at, catalog, .. } = &*self;
        let export = toml::from_str("partitions = true").unwrap();
        let (wanted, node) = &(Wanted::new(catalog, &export, &Default::default()), Node::default());
        let found = source(Round { at: *at, catalog, wanted, node, readings });
        self.found = Readings::default();
        self.found.extend(found.readings);
    }

    pub(super) fn values(&self, name: &str) -> &[(Labels, f64)] {
        self.found.get(name).map_or(&[], |reading| &reading.values)
    }

    pub(super) fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let labels = Labels::new(labels.iter().copied());
        self.values(name).iter().find(|(own, _)| own.includes(&labels)).map(|&(_, value)| value)
    }
}
