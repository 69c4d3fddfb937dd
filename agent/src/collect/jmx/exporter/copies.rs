//! Adds the series that need no read of their own, and keeps the whole within its limit.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use itertools::Itertools;

use crate::{
    collect::Readings,
    config::Export,
    model::{ExporterFamily, ExporterSeries, PrometheusType},
    names::exporter::CopyRule,
    series::Labels,
};

/// Nothing bounds the number of series that have one of these labels.
const DETAIL: [&str; 3] = ["topic", "consumergroup", "resource"];

pub(super) fn add<'r>(
    series: &mut ExporterSeries,
    readings: &Readings,
    rules: impl Iterator<Item = &'r CopyRule>,
    export: &Export,
) {
    for rule in rules {
        let mut values = copy(rule, series, readings, export);
        if let Some(of_beans) = series.remove(rule.name.as_str()) {
            let is_new = |(labels, _): &(Labels, f64)| values.iter().all(|(own, _)| own != labels);
            let new = Vec::from_iter(of_beans.values.into_iter().filter(is_new));
            values.extend(new);
        }
        if !values.is_empty() {
            let family = ExporterFamily { kind: PrometheusType::Gauge, values };
            series.insert(rule.name.as_str().into(), family);
        }
    }
}

fn copy(
    rule: &CopyRule,
    series: &ExporterSeries,
    readings: &Readings,
    export: &Export,
) -> Vec<(Labels, f64)> {
    let values_of = |name: &str| match readings.get(name) {
        Some(reading) => &reading.values[..],
        None => series.get(name).map_or(&[][..], |family| &family.values),
    };
    let chosen = rule.only_where.as_ref().map(|name| {
        let positive = values_of(name).iter().filter(|(_, value)| *value > 0.0);
        positive.map(|(labels, _)| labels).collect::<HashSet<_>>()
    });
    let new_keys = Vec::from_iter(
        rule.rename.iter().map(|(old, new)| (old.as_str(), Arc::from(new.as_str()))),
    );
    let rename = |labels: &Labels| {
        if new_keys.is_empty() {
            return labels.clone();
        }
        Labels::new(labels.iter().map(|(key, text)| {
            let new = new_keys.iter().find(|(old, _)| *old == &**key).map(|(_, new)| new);
            (Arc::<str>::clone(new.unwrap_or(key)), text.clone())
        }))
    };
    let wanted = values_of(&rule.from).iter().filter(|(labels, _)| {
        export.wants_labels(labels) && chosen.as_ref().is_none_or(|it| it.contains(labels))
    });
    wanted.map(|(labels, value)| (rename(labels), *value)).collect()
}

/// A sum over a part of the partitions would be false, so a name loses all of its detail or none.
/// The largest go first. Returns a warning if any did.
pub(super) fn limit(series: &mut ExporterSeries, most: usize) -> Option<String> {
    if series.values().map(|family| family.values.len()).sum::<usize>() <= most {
        return None;
    }
    let is_detail =
        |(labels, _): &(Labels, f64)| DETAIL.iter().any(|key| labels.get(key).is_some());
    let mut sized = Vec::from_iter(series.iter_mut().map(|(name, family)| {
        (family.values.iter().filter(|value| is_detail(value)).count(), name, family)
    }));
    sized.sort_by_key(|(size, ..)| Reverse(*size));
    let mut total: usize = sized.iter().map(|(size, ..)| size).sum();
    let mut cut = BTreeSet::new();
    for (size, name, family) in sized {
        if total > most {
            total -= size;
            family.values.retain(|value| !is_detail(value));
            cut.insert(name.clone());
        }
    }
    (!cut.is_empty()).then(|| {
        format!(
            "/metrics leaves out {}, because of a limit; raise export.max_series, or filter with export.topics and export.groups",
            cut.iter().join(", ")
        )
    })
}
