//! The made-up node, which stands in for collection.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    file::{File, Series},
    signal::{Shown, Signal},
    start,
};
use crate::{
    collect::catalog::Catalog,
    config::toml_file::{Invalid, require},
    daemon::own_metrics,
    engine,
    model::{Snapshot, text::suggestion},
    policy::Manifest,
    rehearsal::inputs,
    series::{Coverage, Kind, Labels, Metric, Reading},
};

pub(super) struct World {
    facts: Snapshot,
    /// Every series that the policy reads. One that the scenario leaves out is absent.
    families: BTreeMap<Arc<str>, Family>,
}

struct Family {
    metric: Arc<Metric>,
    /// Each with what it showed when it was last read.
    members: BTreeMap<Labels, (Signal, Option<f64>)>,
}

impl World {
    pub(super) fn new(
        file: &File,
        catalog: &Catalog,
        manifest: &Manifest,
        warnings: &mut Vec<Invalid>,
    ) -> Result<Self, Invalid> {
        let own = own_metrics().into_iter().filter(|each| !engine::metrics().contains(each));
        let collected = catalog.names().map(|name| catalog.metric(&name).clone());
        let family = |metric: Arc<Metric>| {
            (metric.name.clone(), Family { metric, members: BTreeMap::new() })
        };
        let mut families: BTreeMap<_, _> = collected.chain(own).map(family).collect();
        let read = inputs(manifest);
        for (index, series) in file.series.iter().enumerate() {
            let (key, name) = (format!("series[{index}]"), &*series.name);
            let Some(family) = families.get_mut(name) else {
                let near_miss = suggestion(name, families.keys().map(|each| &**each));
                let message = format!("there is no series {name:?}{near_miss}");
                return Err(Invalid::new(format!("{key}.name"), message));
            };
            if !read.contains(name) {
                warnings.push(Invalid::new(&key, format!("the policy does not read {name}")));
            }
            if let Some(entry) = catalog.get(name) {
                warnings.extend(check_labels(&key, series, &entry.labels)?);
            }
            let signal = Signal::new(&key, series, &family.metric)?;
            let earlier = family.members.insert(series.labels.clone(), (signal, None));
            require(earlier.is_none(), &key, "an earlier series has this name and these labels")?;
        }
        families.retain(|name, family| read.contains(name) || !family.members.is_empty());

        let topics = file.topic.iter().map(|topic| {
            let settings = topic.settings.iter();
            let settings = settings.map(|(key, value)| (key.to_string(), value.to_string()));
            (topic.name.clone(), settings.collect())
        });
        let (node, topics) = ((&file.node).into(), Arc::new(topics.collect()));
        Ok(Self { facts: Snapshot { node, topics, ..Snapshot::default() }, families })
    }

    /// Until the last step ends.
    pub(super) fn length(&self) -> Duration {
        let members = self.families.values().flat_map(|family| family.members.values());
        members.map(|(signal, _)| signal.length).max().unwrap_or_default()
    }

    /// `time` must only advance.
    pub(super) fn snapshot(&mut self, time: Duration) -> Snapshot {
        let readings = self.families.values_mut().map(|family| family.read(time)).collect();
        Snapshot { at: start() + time, readings, ..self.facts.clone() }
    }
}

impl Family {
    fn read(&mut self, time: Duration) -> Reading {
        let mut reading = Reading::complete(&self.metric, []);
        for (labels, (signal, last)) in &mut self.members {
            match signal.at(time) {
                Shown::Value(total) if self.metric.kind == Kind::Counter => {
                    let increase = total - last.replace(total).unwrap_or(total);
                    reading.values.push((labels.clone(), increase.max(0.0)));
                }
                Shown::Value(value) => reading.values.push((labels.clone(), value)),
                Shown::Unreadable => reading.coverage = Coverage::Partial,
                Shown::Absent => *last = None,
            }
        }
        reading
    }
}

/// A label that is left out is only a warning, since not every node gives every label.
fn check_labels(key: &str, series: &Series, known: &[String]) -> Result<Option<Invalid>, Invalid> {
    let (key, name) = (format!("{key}.labels"), &series.name);
    let known = || known.iter().map(String::as_str);
    if let Some((wrong, _)) = series.labels.iter().find(|(it, _)| !known().any(|own| own == &***it))
    {
        let near_miss = suggestion(wrong, known());
        return Err(Invalid::new(key, format!("{name} has no label {wrong:?}{near_miss}")));
    }
    let left_out = known().find(|own| series.labels.get(own).is_none() && !series.unreadable);
    Ok(left_out.map(|own| Invalid::new(key, format!("on a real node, {name} also has {own:?}"))))
}
