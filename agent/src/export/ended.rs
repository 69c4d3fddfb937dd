//! Finds the series that the last round had and this round lacks.
//!
//! Most rounds have the same series in the same order as the round before. So each point is
//! compared with the one in its place, and series are hashed only after a change.

use std::{collections::HashSet, mem, sync::Arc, time::SystemTime};

use super::batch::Point;
use crate::series::{Labels, Metric};

#[derive(Default)]
pub(super) struct SeriesTracker {
    /// The first `recorded` points are of this round, and the rest of the last round.
    points: Vec<LastPoint>,
    recorded: usize,
    /// The points of the last round whose place another series has taken.
    displaced: Vec<LastPoint>,
}

pub(super) struct LastPoint {
    metric: Arc<Metric>,
    labels: Labels,
    start: SystemTime,
    value: f64,
}

impl SeriesTracker {
    pub(super) fn record(&mut self, &Point { metric, labels, start, value }: &Point) {
        let new = || LastPoint { metric: metric.clone(), labels: labels.clone(), start, value };
        let same_metric =
            |last: &LastPoint| Arc::ptr_eq(&last.metric, metric) || last.metric == *metric;
        match self.points.get_mut(self.recorded) {
            Some(last) if same_metric(last) && last.labels == *labels => {
                last.start = start;
                last.value = value;
            }
            Some(last) => self.displaced.push(mem::replace(last, new())),
            None => self.points.push(new()),
        }
        self.recorded += 1;
    }

    /// Returns the last point of each series that has ended.
    pub(super) fn end_round(&mut self) -> Vec<LastPoint> {
        let mut ended = mem::take(&mut self.displaced);
        ended.extend(self.points.drain(mem::take(&mut self.recorded)..));
        if !ended.is_empty() {
            let current: HashSet<_> = self.points.iter().map(LastPoint::series).collect();
            ended.retain(|last| !current.contains(&last.series()));
        }
        ended
    }
}

impl LastPoint {
    pub(super) fn point(&self) -> Point<'_> {
        Point { metric: &self.metric, labels: &self.labels, start: self.start, value: self.value }
    }

    fn series(&self) -> (&str, &Labels) {
        (&self.metric.name, &self.labels)
    }
}
