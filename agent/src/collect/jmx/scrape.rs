//! Decides what one round reads from JMX, and in which order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use brokerguard_jmx::{Error, ObjectName};

use super::{
    batch_reader::BatchReader,
    binding::{Bindings, SeriesBinding},
    connection::Connection,
    series_read::SeriesRead,
};
use crate::{
    collect::{
        Readings, Round,
        catalog::{CatalogEntry, Source},
    },
    series::{Reading, Scope},
};

pub(super) struct Scrape<'a, 'round> {
    pub connection: &'a mut Connection,
    pub bindings: &'a mut Bindings,
    pub reader: &'a mut BatchReader,
    pub round: &'a mut Round<'round>,
    /// The node should have a bean for each of these patterns, but has none.
    pub missing: BTreeSet<ObjectName>,
}

fn wanted_entries<'a>(round: &Round<'a>) -> impl Iterator<Item = &'a Arc<CatalogEntry>> + use<'a> {
    let wanted = round.wanted;
    let entries = round.catalog.entries().filter(|entry| entry.source == Source::Jmx);
    entries.filter(move |entry| wanted.contains(&entry.metric.name))
}

/// Every round reads these. The others cost nothing, not even a listing, until they are needed.
pub(super) fn regular_entries<'a>(round: &Round<'a>) -> Vec<&'a Arc<CatalogEntry>> {
    wanted_entries(round).filter(|entry| entry.only_if.is_none() && !entry.fallback).collect()
}

impl Scrape<'_, '_> {
    /// The broker's health is read first, in case time runs out.
    pub(super) fn read_wanted(mut self) -> Result<(), Error> {
        self.connection.identify(self.round)?;
        // An operator's attribute may block or be missing, so it is read apart from built-in ones.
        let is_health =
            |it: &&Arc<CatalogEntry>| it.metric.scope == Scope::Broker && it.is_built_in();
        let (health, mut detail): (Vec<_>, Vec<_>) =
            regular_entries(self.round).into_iter().partition(is_health);
        self.connection.expect_reads();
        self.read_together(&health)?;
        for entry in wanted_entries(self.round).filter(|entry| entry.only_if.is_some()) {
            match reading_if_condition_fails(entry, &self.round.readings) {
                Some(reading) => self.round.readings.insert(reading),
                None => self.read(entry)?,
            }
        }
        detail.sort_by_key(|entry| (entry.on_request, entry.metric.scope));
        for entry in detail {
            self.read(entry)?;
        }

        let is_stopping = self.round.node.broker && !self.round.is_broker_running();
        if self.connection.jvm.has_started && !is_stopping {
            self.round.warnings.extend(missing_beans_warning(&self.missing));
        }
        Ok(())
    }

    /// Reads the series that the Kafka listener has not given.
    pub(super) fn read_fallbacks(mut self) -> Result<(), Error> {
        for entry in wanted_entries(self.round).filter(|entry| entry.fallback) {
            if self.round.readings.get(&entry.metric.name).is_none() {
                self.read(entry)?;
            }
        }
        self.round.warnings.extend(self.reader.quarantine.warnings());
        Ok(())
    }

    /// Uses one exchange, and reads each bean once however many series need it.
    fn read_together(&mut self, entries: &[&Arc<CatalogEntry>]) -> Result<(), Error> {
        let mut bindings = BTreeMap::from_iter(self.bindings.iter_mut());
        let chosen = entries.iter().filter_map(|entry| bindings.remove(&entry.metric.name));
        let mut reads = Vec::from_iter(chosen.map(|binding| SeriesRead::new(binding, self.round)));
        let requests = Vec::from_iter(reads.iter_mut().flat_map(SeriesRead::requests));
        let stats = &mut self.round.stats;
        let mut replies =
            self.reader.read_merged(&mut self.connection.session, &requests, stats)?.into_iter();
        for read in reads {
            let reading = read.finish(&mut replies, self.round, &mut self.missing);
            self.round.readings.insert(reading);
        }
        Ok(())
    }

    fn read(&mut self, entry: &Arc<CatalogEntry>) -> Result<(), Error> {
        let name = &entry.metric.name;
        if !self.bindings.contains_key(name) {
            if self.reader.is_out_of_time(&self.connection.session) {
                return Ok(());
            }
            self.bindings.insert(name.clone(), SeriesBinding::new(entry, self.round.wanted));
            self.connection.refresh(self.bindings)?;
        }
        let Some(binding) = self.bindings.get_mut(name) else { return Ok(()) };
        let counts = self.round.readings.replica_counts();
        if let Some(reading) = binding.cached(self.round.at, counts) {
            self.round.readings.insert(reading);
            return Ok(());
        }
        let mut read = SeriesRead::new(binding, self.round);
        let requests = Vec::from_iter(read.requests());
        let replies =
            self.reader.read(&mut self.connection.session, &requests, &mut self.round.stats)?;
        let reading = read.finish(&mut replies.into_iter(), self.round, &mut self.missing);
        binding.cache(&reading, self.round.at, counts);
        self.round.readings.insert(reading);
        Ok(())
    }
}

/// A series is absent while its `only_if` series is 0, and unreadable while that is unreadable.
fn reading_if_condition_fails(entry: &CatalogEntry, readings: &Readings) -> Option<Reading> {
    match readings.all(entry.only_if.as_ref()?) {
        None => Some(Reading::unreadable(&entry.metric)),
        Some(condition) if condition.iter().any(|&(_, value)| value > 0.0) => None,
        Some(_) => Some(Reading::complete(&entry.metric, [])),
    }
}

fn missing_beans_warning(missing: &BTreeSet<ObjectName>) -> Option<String> {
    let first = missing.first()?.as_str();
    let others = match missing.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "the node lacks the bean {first}{others}, so some series are unreadable; check its metrics.jmx.exclude and metric.reporters"
    ))
}
