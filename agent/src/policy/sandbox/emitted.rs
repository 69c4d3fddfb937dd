//! The values that a plugin emits. What does not fit is cut from the largest series, so that
//! detail never pushes out a figure for the whole broker.

use std::collections::BTreeMap;

use super::{budget::OVERHEAD, text::label_bytes};
use crate::{
    policy::{Output, limits},
    series::{Gap, Labels, Reading},
};

#[derive(Default)]
pub(super) struct EmittedSeries {
    /// These are keyed by the index of their series in the manifest.
    outputs: BTreeMap<usize, SeriesValues>,
    count: usize,
    bytes: usize,
}

#[derive(Default)]
struct SeriesValues {
    by_labels: BTreeMap<Labels, f64>,
    bytes: usize,
    is_cut: bool,
}

impl EmittedSeries {
    pub(super) fn add(&mut self, index: usize, labels: Labels, value: f64) {
        let bytes = OVERHEAD + label_bytes(&labels);
        let own = self.outputs.entry(index).or_default();
        if own.by_labels.insert(labels, value).is_some() {
            return;
        }
        own.bytes += bytes;
        self.bytes += bytes;
        self.count += 1;

        while (self.count > limits::EMITTED_VALUES || self.bytes > limits::EMITTED_BYTES)
            && let Some(largest) = self.outputs.values_mut().max_by_key(|each| each.bytes)
            && let Some((labels, _)) = largest.by_labels.pop_last()
        {
            let bytes = OVERHEAD + label_bytes(&labels);
            largest.is_cut = true;
            largest.bytes -= bytes;
            self.bytes -= bytes;
            self.count -= 1;
        }
    }

    /// A policy that left anything undecided may also have left out values.
    pub(super) fn into_readings(mut self, outputs: &[Output], decided_all: bool) -> Vec<Reading> {
        let readings = outputs.iter().enumerate().map(|(index, output)| {
            let values = self.outputs.remove(&index).unwrap_or_default();
            let mut reading = Reading::complete(&output.metric, values.by_labels);
            if values.is_cut {
                reading.mark_partial(Gap::Cut);
            } else if !decided_all {
                reading.mark_partial(Gap::Unreadable);
            }
            reading
        });
        readings.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::{Kind, Metric};

    #[test]
    fn a_figure_for_the_broker_survives_a_flood_of_detail() {
        let mut emitted = EmittedSeries::default();
        for topic in 0..=limits::EMITTED_VALUES {
            emitted.add(0, Labels::new([("topic", topic.to_string())]), 1.0);
        }
        emitted.add(1, Labels::default(), 1.0);

        let output =
            |name| Output { metric: Metric::own(name, Kind::Gauge, "", ""), labels: vec![] };
        let readings = emitted.into_readings(&[output("detail"), output("total")], true);
        let outline = Vec::from_iter(readings.iter().map(|each| (each.values.len(), each.gap())));
        assert_eq!(outline, [(limits::EMITTED_VALUES - 1, Some(Gap::Cut)), (1, None)]);
    }
}
