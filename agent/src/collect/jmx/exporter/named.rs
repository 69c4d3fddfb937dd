//! The series that policies read by jmx_exporter's names.

use std::{collections::BTreeSet, sync::Arc};

use super::{ALLOWANCE, beans::ReadOutcome, copies};
use crate::{
    collect::{
        Round, WantedSeries,
        catalog::{Catalog, Source},
        jmx::{JmxSource, pending},
    },
    config::Export,
    model::ExporterSeries,
    names::exporter::{self, CopyRule, RULES},
    series::{Gap, Reading},
};

impl JmxSource {
    /// Call it before each round's first scrape.
    pub(in crate::collect) fn plan_named_series(
        &mut self,
        catalog: &Catalog,
        wanted: &mut WantedSeries,
    ) {
        let mut names = wanted.extras.exporter_series.clone();
        for rule in copy_rules(&names) {
            for source in [Some(&rule.from), rule.only_where.as_ref()].into_iter().flatten() {
                if catalog.get(source).is_some() {
                    wanted.add_input_of_policy(catalog, source);
                } else {
                    names.insert(source.as_str().into());
                }
            }
        }
        if *self.named != names {
            self.named = Arc::new(names);
        }
    }

    /// Returns one reading for each name. Call it after every other source, whose readings it copies.
    pub(in crate::collect) fn read_named_series(
        &mut self,
        round: &mut Round,
        has_listener: bool,
    ) -> Vec<Reading> {
        let names = &round.wanted.extras.exporter_series;
        if names.is_empty() {
            return Vec::new();
        }
        let mut outcome = self.read_named_beans(round);
        let mut series =
            outcome.as_mut().map(|it| std::mem::take(&mut it.series)).unwrap_or_default();
        let rules = copy_rules(names);
        copies::add(&mut series, &round.readings, rules.iter().copied(), &Export::default());

        // A node that starts or stops has only some of its beans.
        let has_started = self.connection.as_ref().is_some_and(|it| it.jvm.has_started);
        let is_steady = has_started && (!round.node.broker || round.is_broker_running());
        let gap_of = |name: &str| match (round.catalog.get(name), &outcome) {
            (Some(entry), _) => match round.readings.get(name) {
                Some(reading) => reading.gap(),
                None if round.is_controller_only() => None,
                None if entry.source == Source::Kafka && !has_listener => Some(Gap::NotCollected),
                None => Some(Gap::Unreadable),
            },
            (None, Some(outcome)) if outcome.unread.contains(name) && outcome.is_cut => {
                Some(Gap::Cut)
            }
            (None, Some(outcome)) if is_steady && !outcome.unread.contains(name) => None,
            (None, _) => Some(Gap::Unreadable),
        };
        let readings = names.iter().map(|name| {
            let gap = match rules.iter().find(|rule| *rule.name == **name) {
                Some(rule) => gap_of(&rule.from).or_else(|| gap_of(rule.only_where.as_ref()?)),
                None => gap_of(name),
            };
            reading(name, &mut series, gap)
        });
        readings.collect()
    }

    fn read_named_beans(&mut self, round: &mut Round) -> Option<ReadOutcome> {
        let connection = self.connection.as_mut()?;
        let (beans, session) = (&mut connection.named, &mut connection.session);
        let (reader, stats) = (&mut self.reader, &mut round.stats);
        reader.start_round(ALLOWANCE);
        let (everything, most) = (Export::default(), round.wanted.max_exporter_beans);
        let Ok(outcome) =
            beans.read(round.at, &everything, most, |all| reader.read(session, all, stats))
        else {
            // The next round connects again, and judges the broker's health by that.
            pending::close(self.connection.take()?);
            return None;
        };
        for (name, near_miss) in &beans.lacking {
            let hint = match near_miss {
                Some(near_miss) => format!("did you mean {near_miss}?"),
                None => "check the name, unless Kafka makes that bean only on first use".into(),
            };
            round.warnings.push(format!("a policy reads {name}, but no bean gives it; {hint}"));
        }
        if outcome.late > 0 || outcome.is_cut {
            let names = Vec::from_iter(outcome.unread.iter().map(|name| &**name)).join(", ");
            round.warnings.push(format!(
                "some beans of {names} are not read, because there are too many for a round; use a series that is already summed"
            ));
        }
        Some(outcome)
    }
}

fn copy_rules(names: &BTreeSet<Arc<str>>) -> Vec<&'static CopyRule> {
    names.iter().filter_map(|name| RULES.copy.iter().find(|rule| *rule.name == **name)).collect()
}

/// Kafka gives NaN for a figure that has no value yet, so that is no series.
fn reading(name: &str, series: &mut ExporterSeries, gap: Option<Gap>) -> Reading {
    let mut values = series.remove(name).map(|family| family.values).unwrap_or_default();
    values.retain(|(_, value)| value.is_finite());
    values.sort_by(|(a, _), (b, _)| a.cmp(b));
    values.dedup_by(|(a, _), (b, _)| a == b);
    let mut reading = Reading::complete(&exporter::metric(name), values);
    if let Some(gap) = gap {
        reading.mark_partial(gap);
    }
    reading
}
