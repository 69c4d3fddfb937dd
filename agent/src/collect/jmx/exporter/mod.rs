//! The series of jmx_exporter's usual Kafka rules, and some of kafka_exporter's.
//!
//! They have Kafka's raw values, with none of the catalog's corrections, and are read last in a
//! round. `/metrics` gets all of them if the config asks for that. A policy gets those that it names.

mod bean;
mod beans;
mod copies;
mod named;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub(super) use beans::{ExporterBeans, Names};

use super::{JmxSource, pending};
use crate::{
    collect::{Round, WantedSeries, catalog::Catalog},
    config::Prometheus,
    model::ExporterSeries,
    names::exporter::RULES,
};

/// No read begins after this time, so a slow broker delays the round's alerts only a little.
const ALLOWANCE: Duration = Duration::from_secs(2);

impl JmxSource {
    /// Call it before each round's first scrape.
    pub(in crate::collect) fn plan_exporter_series(
        &mut self,
        config: Option<&Prometheus>,
        catalog: &Catalog,
        wanted: &mut WantedSeries,
    ) {
        let config = config.filter(|config| config.serves_exporter_names());
        let detail = |config: &Prometheus| config.partitions;
        // Listing every replica's beans can take longer than a round, as opening a connection may.
        if config.map(detail) != self.exporter.as_ref().map(detail) {
            self.pending = None;
            if let Some(connection) = self.connection.take() {
                pending::close(connection);
            }
        }
        self.exporter = config.cloned();
        for rule in config.into_iter().flat_map(|config| RULES.copy_rules(config)) {
            wanted.add_input(catalog, &rule.from);
        }
    }

    /// Call it after every other source, whose readings it copies.
    pub(in crate::collect) fn read_exporter_series(
        &mut self,
        round: &mut Round,
    ) -> Option<Arc<ExporterSeries>> {
        let config = self.exporter.clone()?;
        let mut series = self.read_exporter_beans(round).unwrap_or_default();
        let export = &round.wanted.export;
        copies::add(&mut series, &round.readings, RULES.copy_rules(&config), export);
        round.warnings.extend(copies::limit(&mut series, export.max_series));
        Some(Arc::new(series))
    }

    fn read_exporter_beans(&mut self, round: &mut Round) -> Option<ExporterSeries> {
        let connection = self.connection.as_mut()?;
        let (beans, session) = (connection.exporter.as_mut()?, &mut connection.session);
        let (reader, stats) = (&mut self.reader, &mut round.stats);
        reader.start_round(ALLOWANCE);
        let outcome = beans.read(round.at, &round.wanted.export, usize::MAX, |requests| {
            reader.read(session, requests, stats)
        });
        let Ok(outcome) = outcome else {
            // The next round connects again, and judges the broker's health by that.
            pending::close(self.connection.take()?);
            return None;
        };
        if outcome.late > 0 {
            round.warnings.push("/metrics lacks some series, because the round had no time to read their beans; if this continues, lower prometheus.partitions, or filter with export.topics".into());
        }
        Some(outcome.series)
    }
}
