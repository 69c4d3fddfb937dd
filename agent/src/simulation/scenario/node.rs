//! The simulated node, which takes the place of collection.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    error::{Error, Reason, require, require_known},
    file::{File, Outage, Series},
    signal::{Signal, SignalValue},
    start,
};
use crate::{
    collect::catalog::Catalog,
    config::toml_file::Invalid,
    daemon::own_metrics,
    engine,
    model::{BrokerSettings, Snapshot, TopicSettings},
    names::exporter,
    policy::Manifest,
    series::{Coverage, Gap, Kind, Labels, Metric, Reading},
    simulation::inputs,
};

pub(super) struct SimulatedNode {
    pub warnings: Vec<Invalid>,
    constant_part: Snapshot,
    topics_unreadable: Option<Outage>,
    /// Every series that the policy reads. One that the scenario leaves out is absent.
    metrics: BTreeMap<Arc<str>, SimulatedMetric>,
}

struct SimulatedMetric {
    metric: Arc<Metric>,
    /// It comes from an operator's bean that must exist, so with no value it is unreadable.
    is_required: bool,
    /// Each signal is kept with its last total, if it is a counter.
    signals: BTreeMap<Labels, (Signal, Option<f64>)>,
}

impl SimulatedNode {
    pub(super) fn new(file: &File, catalog: &Catalog, manifest: &Manifest) -> Result<Self, Error> {
        let own = own_metrics().into_iter().filter(|each| !engine::metrics().contains(each));
        let collected = catalog.names().map(|name| catalog.metric(&name).clone());
        let simulated = |metric: Arc<Metric>| {
            let own = catalog.get(&metric.name).filter(|entry| !entry.is_built_in());
            let is_required = own.is_some_and(|entry| entry.beans.iter().any(|bean| !bean.lazy));
            (metric.name.clone(), SimulatedMetric { metric, is_required, signals: BTreeMap::new() })
        };
        let extras = &manifest.extras;
        let named = extras.exporter_series.iter().map(|name| exporter::metric(name));
        let mut metrics: BTreeMap<_, _> =
            collected.chain(own).chain(named).map(simulated).collect();
        let read = inputs(manifest);
        let mut warnings = Vec::new();
        for (index, series) in file.series.iter().enumerate() {
            let (key, name) = (format!("series[{index}]"), &*series.name);
            require_known(&format!("{key}.name"), "series", name, metrics.keys().map(|it| &**it))?;
            let simulated = metrics.get_mut(name).expect("the name is known");
            if !read.contains(name) {
                warnings.push(Invalid::new(&key, format!("the policy does not read {name}")));
            }
            if let Some(entry) = catalog.get(name)
                && let Some(warning) = check_labels(&key, series, &entry.labels)?
            {
                warnings.push(warning);
            }
            let signal = Signal::new(&key, series, &simulated.metric)?;
            let earlier = simulated.signals.insert(series.labels.clone(), (signal, None));
            require(earlier.is_none(), &key, Reason::DuplicateSeries)?;
        }
        metrics.retain(|name, simulated| read.contains(name) || !simulated.signals.is_empty());

        let mut topics = Vec::new();
        for (index, topic) in file.topic.iter().enumerate() {
            let mut settings = BTreeMap::new();
            for (key, value) in topic.settings.iter() {
                if !extras.topic_keys.contains(&**key) {
                    TopicSettings::check_key(key).map_err(|unknown| {
                        Invalid::new(format!("topic[{index}].settings"), unknown)
                    })?;
                }
                settings.insert(key.to_string(), value.to_string());
            }
            topics.push((topic.name.clone(), settings));
        }
        let (node, topics) = ((&file.node).into(), Arc::new(topics.into_iter().collect()));
        let mut broker_settings = BrokerSettings::default();
        for (key, value) in file.node.settings.iter() {
            require_known(
                "node.settings",
                "declared setting",
                key,
                extras.broker_keys.iter().map(String::as_str),
            )?;
            broker_settings.known.insert(key.to_string(), Some(value.to_string()));
        }
        let broker_settings = Arc::new(broker_settings);
        let constant_part = Snapshot { node, topics, broker_settings, ..Snapshot::default() };
        Ok(Self { warnings, constant_part, topics_unreadable: file.topics_unreadable, metrics })
    }

    /// Returns the time at which the last step ends.
    pub(super) fn length(&self) -> Duration {
        let signals = self.metrics.values().flat_map(|simulated| simulated.signals.values());
        signals.map(|(signal, _)| signal.length).max().unwrap_or_default()
    }

    /// `time` must only advance.
    pub(super) fn snapshot(&mut self, time: Duration) -> Snapshot {
        let readings = self.metrics.values_mut().map(|simulated| simulated.read(time)).collect();
        let mut snapshot = Snapshot { at: start() + time, readings, ..self.constant_part.clone() };
        if self.topics_unreadable.is_some_and(|outage| outage.covers(time)) {
            snapshot.topics = Arc::new(TopicSettings::unknown(Gap::Unreadable));
        }
        snapshot
    }
}

impl SimulatedMetric {
    fn read(&mut self, time: Duration) -> Reading {
        let mut reading = Reading::complete(&self.metric, []);
        for (labels, (signal, last)) in &mut self.signals {
            match signal.at(time) {
                SignalValue::Value(total) if self.metric.kind == Kind::Counter => {
                    let increase = total - last.replace(total).unwrap_or(total);
                    reading.values.push((labels.clone(), increase.max(0.0)));
                }
                SignalValue::Value(value) => reading.values.push((labels.clone(), value)),
                SignalValue::Unreadable => reading.coverage = Coverage::Partial,
                SignalValue::Absent => *last = None,
            }
        }
        if self.is_required && reading.values.is_empty() {
            reading.mark_partial(Gap::Unreadable);
        }
        reading
    }
}

/// A label that is left out is only a warning, since not every node gives every label.
fn check_labels(key: &str, series: &Series, known: &[String]) -> Result<Option<Invalid>, Error> {
    let (key, name) = (format!("{key}.labels"), &series.name);
    for (label, _) in series.labels.iter() {
        require_known(&key, "label", label, known.iter().map(String::as_str))?;
    }
    let left_out = known.iter().find(|own| series.labels.get(own).is_none() && !series.unreadable);
    Ok(left_out.map(|own| Invalid::new(key, format!("on a real node, {name} also has {own:?}"))))
}
